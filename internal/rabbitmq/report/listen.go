package report

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// The broker refuses what does not fit in the queue, even a single message. So whatever is sent,
	// the listener holds at most prefetch times maxQueueBytes.
	maxQueueBytes  = 2 << 20
	maxQueueLength = 4096
	prefetch       = 16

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

	// Acks go in batches, since a write to the broker costs more than reading a report.
	var delivered, acked uint64
	ackFrom := func(waiting uint64) {
		if delivered-acked >= waiting {
			_ = ch.Ack(delivered, true) // a failure ends the deliveries
			acked = delivered
		}
	}
	for poll, heardAt := time.Tick(alarmPoll), time.Now(); ; {
		select {
		case d, open := <-deliveries:
			if !open {
				return conn.Explain(errors.New("the queue for reports has gone"))
			}
			heardAt, delivered = time.Now(), d.DeliveryTag
			c.Sidecar.Hear(d.RoutingKey, d.Body)
			ackFrom(prefetch)
		case <-poll:
			ackFrom(1)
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
