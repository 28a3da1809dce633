package report

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// The broker refuses what does not fit in the queue, even a single message. So whatever is sent,
	// the listener holds at most prefetch times maxQueueBytes.
	maxQueueBytes  = 2 << 20
	maxQueueLength = 4096
	prefetch       = 16

	// Reading many reports at once costs a third of waking for each. So after a prefetch that took trickleTime to arrive,
	// the listener lets the next ones gather in the queue. Only small reports are left to, or the queue could fill.
	trickleTime, gatherTime = 20 * time.Millisecond, 500 * time.Millisecond
	smallReport             = 4 << 10

	// alarmPoll finds an alarm before the silence that it causes is taken for a failure.
	alarmPoll = Period / 2
)

// listen hands on what arrives until ctx ends or the connection fails. Its connection never publishes, so an
// alarm does not stop it. Only the sender's connection is told of one.
func (c Carrier) listen(ctx context.Context, sender *amqp091.Conn) error {
	conn, err := c.Listener.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.OpenChannel(ctx)
	if err != nil {
		return err
	}
	queue := Exchange + "." + rand.Text()
	var deliveries <-chan amqp.Delivery
	if err := conn.Guard(ctx, func() (err error) {
		deliveries, err = subscribe(ch, queue)
		return err
	}); err != nil {
		return err
	}
	c.Sidecar.Trouble(nil)

	unacked := batch{conn: conn, ch: ch, queue: queue}
	for poll, heardAt := wake.After(alarmPoll), time.Now(); ; {
		select {
		case d, open := <-deliveries:
			if !open {
				return conn.Explain(errors.New("the queue for reports has gone"))
			}
			heardAt = time.Now()
			c.Sidecar.Hear(d.RoutingKey, d.Body)
			unacked.add(ctx, d)
		case <-poll:
			poll = wake.After(alarmPoll)
			unacked.ack()
			if alarm := sender.Blocked(); alarm != "" {
				heardAt = time.Now()
				c.Sidecar.Trouble(fmt.Errorf("the broker has an alarm: %s", alarm))
				continue
			}
			// The sidecar's own reports come back to it, unless the binding has been deleted.
			if time.Since(heardAt) > Period+alarmPoll {
				if err := conn.Guard(ctx, func() error { return ch.QueueBind(queue, "", Exchange, false, nil) }); err != nil {
					return err
				}
			}
			c.Sidecar.Trouble(nil)
		case <-ctx.Done():
			return nil
		}
	}
}

// batch is the deliveries since the last ack.
type batch struct {
	conn  *amqp091.Conn
	ch    *amqp.Channel
	queue string

	began        time.Time
	last         uint64
	count, bytes int
}

func (b *batch) add(ctx context.Context, d amqp.Delivery) {
	if b.count == 0 {
		b.began = time.Now()
	}
	if b.last, b.count, b.bytes = d.DeliveryTag, b.count+1, b.bytes+len(d.Body); b.count < prefetch {
		return
	}
	if time.Since(b.began) > trickleTime && b.bytes < prefetch*smallReport && b.keepsUp(ctx) {
		backoff.Sleep(ctx, gatherTime)
	}
	b.ack()
}

// keepsUp tells a trickle from a listener that is short of CPU, and must not fall further behind.
func (b *batch) keepsUp(ctx context.Context) bool {
	var queue amqp.Queue
	err := b.conn.Guard(ctx, func() (err error) {
		queue, err = b.ch.QueueDeclarePassive(b.queue, false, false, true, false, nil)
		return err
	})
	return err == nil && queue.Messages < prefetch
}

func (b *batch) ack() {
	if b.count > 0 {
		_ = b.ch.Ack(b.last, true) // a failure ends the deliveries
		b.count, b.bytes = 0, 0
	}
}

// subscribe declares a queue that refuses what does not fit, and has no TTL. What a queue drops or
// expires would go to the dead-letter exchange of a catch-all policy.
func subscribe(ch *amqp.Channel, queue string) (<-chan amqp.Delivery, error) {
	_, err := ch.QueueDeclare(queue, false, false, true, false, amqp.Table{
		amqp.QueueTypeArg: amqp091.ClassicQueue, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish,
		amqp.QueueMaxLenArg: maxQueueLength, amqp.QueueMaxLenBytesArg: maxQueueBytes,
	})
	if err == nil {
		err = ch.QueueBind(queue, "", Exchange, false, nil)
	}
	if err == nil {
		err = ch.Qos(prefetch, 0, false)
	}
	if err != nil {
		return nil, err
	}
	return ch.Consume(queue, "", false, true, false, false, nil)
}
