package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
)

const (
	// Forever is a Count of traffic that only its context ends.
	Forever = math.MaxInt

	unconfirmed = 1000 // publishes in flight: enough to keep a broker on loopback busy
)

// Traffic is a run of numbered, persistent messages.
type Traffic struct {
	Exchange string
	Key      string
	Count    int
	Size     int                             // of each body; as small as can be by default
	Rate     float64                         // messages a second; unlimited by default
	Edit     func(n int, m *amqp.Publishing) // may change anything but the start of the body
}

// Send publishes count numbered messages to a queue, and waits for their confirms.
func (v *VHost) Send(ledger *Ledger, queue string, count int) {
	v.t.Helper()
	v.Publish(ledger, Traffic{Key: queue, Count: count})
}

// Publish publishes traffic and waits for its confirms.
func (v *VHost) Publish(ledger *Ledger, traffic Traffic) {
	v.t.Helper()
	Must(v.t, v.TryPublish(v.t.Context(), ledger, traffic))
}

// Flow publishes traffic in the background until stop is called, which waits for the last confirms.
// It dials again after a failure, so the node may be restarted meanwhile.
func (v *VHost) Flow(ledger *Ledger, traffic Traffic) (stop func()) {
	ctx, cancel := context.WithCancel(v.t.Context())
	left, before := cmp.Or(traffic.Count, Forever), ledger.Sent()
	done := spawn(func() {
		for ctx.Err() == nil {
			traffic.Count = left - (ledger.Sent() - before)
			if v.TryPublish(ctx, ledger, traffic) == nil {
				return
			}
			time.Sleep(pollInterval)
		}
	})
	return func() {
		cancel()
		<-done
	}
}

// TryPublish publishes until the traffic is done or ctx ends, and waits for the confirms. Only what
// the broker confirms counts as sent.
func (v *VHost) TryPublish(ctx context.Context, ledger *Ledger, traffic Traffic) error {
	conn, ch, err := v.confirmChannel()
	if err != nil {
		return err
	}
	defer hangUp(conn)

	type pending struct {
		n       int
		confirm *amqp.DeferredConfirmation
	}
	inFlight := make(chan pending, unconfirmed)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(inFlight)
		pace := rate.NewLimiter(cmp.Or(rate.Limit(traffic.Rate), rate.Inf), 1+int(traffic.Rate/20))
		for i := 0; i < traffic.Count && pace.Wait(ctx) == nil; i++ {
			n, body := ledger.Next(traffic.Size)
			message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body}
			if traffic.Edit != nil {
				traffic.Edit(n, &message)
			}
			confirm, err := ch.PublishWithDeferredConfirm(traffic.Exchange, traffic.Key, false, false, message)
			if err != nil {
				return fmt.Errorf("publish message %d: %w", n, err)
			}
			inFlight <- pending{n, confirm}
		}
		return nil
	})
	group.Go(func() (err error) {
		for p := range inFlight {
			if acked, _ := p.confirm.WaitContext(v.t.Context()); acked {
				ledger.Confirmed(p.n)
			} else if err == nil {
				err = fmt.Errorf("message %d was not confirmed by %s", p.n, v.Node.Name)
			}
		}
		return err
	})
	return group.Wait()
}

// Post publishes messages as they are, and waits for each one's confirm.
func (v *VHost) Post(exchange, key string, messages ...amqp.Publishing) {
	v.t.Helper()
	conn, ch, err := v.confirmChannel()
	Must(v.t, err)
	defer hangUp(conn)
	for _, message := range messages {
		confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, message)
		Must(v.t, err)
		if !confirm.Wait() {
			v.t.Fatalf("%s did not confirm a message to %q with key %q", v.Node.Name, exchange, key)
		}
	}
}

func (v *VHost) confirmChannel() (*amqp.Connection, *amqp.Channel, error) {
	conn, err := v.dial()
	if err != nil {
		return nil, nil, err
	}
	ch, err := conn.Channel()
	if err == nil {
		err = ch.Confirm(false)
	}
	if err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return conn, ch, nil
}

// Noise is traffic that no relay can compress.
func Noise(exchange, key string, count, size int) Traffic {
	return Traffic{Exchange: exchange, Key: key, Count: count, Size: size, Edit: func(n int, m *amqp.Publishing) {
		const label = 32
		_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(m.Body[label:])
	}}
}
