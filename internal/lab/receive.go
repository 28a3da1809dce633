package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// ResentHeader marks a copy that may have been delivered before.
	ResentHeader = "x-wanbridge-resent"

	readAhead = 2000
)

// Receive reads a queue into the ledgers until none of them misses a message and the queue is
// empty. It fails the T if nothing comes for the time of Patience. A stream is read from its start,
// and only until nothing is missing.
func (v *VHost) Receive(queue string, ledgers ...*Ledger) {
	v.t.Helper()
	if err := v.TryReceive(queue, ledgers...); err != nil {
		v.t.Fatalf("receive from %s at %s: %v; %v", queue, v.Node.Name, err, ledgers)
	}
}

// TryReceive is Receive for a caller that wants the ledger even of a failed run.
func (v *VHost) TryReceive(queue string, ledgers ...*Ledger) error {
	missing := func() bool { return slices.ContainsFunc(ledgers, func(l *Ledger) bool { return l.Missing() > 0 }) }
	for {
		stream, err := v.consume(v.t.Context(), queue, ledgers, missing)
		if err = cmp.Or(err, v.t.Context().Err()); err != nil || stream {
			return err
		}
		if left, err := v.Inspect(queue); err != nil || left.Messages == 0 {
			return err
		}
	}
}

// Collect reads a queue into the ledgers in the background, until stop is called.
func (v *VHost) Collect(queue string, ledgers ...*Ledger) (stop func()) {
	ctx, cancel := context.WithCancel(v.t.Context())
	done := spawn(func() {
		_, err := v.consume(ctx, queue, ledgers, func() bool { return ctx.Err() == nil })
		if err != nil && ctx.Err() == nil {
			v.t.Errorf("collect from %s at %s: %v", queue, v.Node.Name, err)
		}
	})
	stop = func() {
		cancel()
		<-done
	}
	v.t.Cleanup(stop)
	return stop
}

// Take waits for count messages in a queue, which need not exist yet, and removes and returns them.
func (v *VHost) Take(queue string, count int) []amqp.Delivery {
	v.t.Helper()
	var taken []amqp.Delivery
	Until(v.t, fmt.Sprintf("%d messages in %s", count, queue), func() error {
		return v.Do(func(ch *amqp.Channel) error {
			for len(taken) < count {
				delivery, ok, err := ch.Get(queue, true)
				if !ok {
					return errors.Join(err, fmt.Errorf("%d have come", len(taken)))
				}
				taken = append(taken, delivery)
			}
			return nil
		})
	})
	return taken
}

// TakeParked takes count messages from a link's parked queue, and enters them in the ledger.
func (v *VHost) TakeParked(link string, ledger *Ledger, count int) []amqp.Delivery {
	v.t.Helper()
	parked := v.Take("wanbridge."+link+".parked", count)
	for _, delivery := range parked {
		// Headers that could not stay headers are at the start of the body.
		headerBytes, _ := delivery.Headers["x-wanbridge-parked-header-bytes"].(int64)
		if !ledger.Parked(delivery.Body[headerBytes:]) {
			v.t.Fatalf("parked a message that is not in the ledger: %.40q", delivery.Body)
		}
	}
	return parked
}

func recordIn(ledgers []*Ledger) func(amqp.Delivery) error {
	return func(delivery amqp.Delivery) error {
		resent, _ := delivery.Headers[ResentHeader].(bool)
		for _, ledger := range ledgers {
			if ledger.Arrived(delivery.Body, resent) {
				return nil
			}
		}
		return fmt.Errorf("a message in no ledger: %.40q", delivery.Body)
	}
}

// consume hands over deliveries while more is true, and then those already on their way.
func (v *VHost) consume(ctx context.Context, queue string, ledgers []*Ledger, more func() bool) (stream bool, err error) {
	var info struct{ Type string }
	if err := poll(ctx, func() error { return v.Node.Call("GET", v.Path("queues", queue), nil, &info) }); err != nil {
		return false, err
	}
	var arguments amqp.Table
	if stream = info.Type == "stream"; stream {
		arguments = amqp.Table{"x-stream-offset": "first"}
	}
	return stream, v.Do(func(ch *amqp.Channel) error {
		if err := ch.Qos(readAhead, 0, false); err != nil {
			return err
		}
		deliveries, err := ch.Consume(queue, "lab", false, false, false, false, arguments)
		if err != nil {
			return err
		}
		return readAll(ctx, ch, deliveries, recordIn(ledgers), more)
	})
}

func readAll(ctx context.Context, ch *amqp.Channel, deliveries <-chan amqp.Delivery, record func(amqp.Delivery) error, more func() bool) error {
	tick := time.NewTicker(pollInterval)
	defer tick.Stop()
	var read, acked uint64
	ack := func() error {
		if read == acked {
			return nil
		}
		acked = read
		return ch.Ack(read, true)
	}
	var err error
	for cancelled, heard := false, time.Now(); err == nil; {
		select {
		case delivery, open := <-deliveries:
			if !open && cancelled {
				return ack()
			} else if !open {
				return errors.New("the consumer was lost")
			}
			read, heard = delivery.DeliveryTag, time.Now()
			if err = record(delivery); err == nil && read-acked >= readAhead/4 {
				err = ack()
			}
		case <-tick.C:
			switch {
			case !cancelled && (!more() || ctx.Err() != nil):
				cancelled = true
				err = ch.Cancel("lab", false)
			case time.Since(heard) > Patience:
				err = fmt.Errorf("nothing came for %v", Patience)
			default:
				err = ack()
			}
		}
	}
	return err
}
