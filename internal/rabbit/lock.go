package rabbit

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/broker"
)

// strandedAfter is far longer than an empty queue on a live node takes to answer.
const strandedAfter = 6 * time.Second

var errStranded = errors.New("the queue's node does not answer")

// lock declares an exclusive queue, and returns taken if another connection has it.
func lock(ctx context.Context, conn *broker.Conn, name string, taken error) error {
	err := conn.Call(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, false, false, true, false, markedAsOurs())
		return err
	})
	switch {
	case err == nil:
		return nil
	case broker.Code(err) == amqp.ResourceLocked:
		return taken
	}
	return advise(fmt.Errorf("declare the lease %q: %w", name, err), "configure")
}

func unlock(ctx context.Context, conn *broker.Conn, name string) error {
	return conn.Call(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
}

// lockOrSpare is lock, or takes the queue's spare if its node is dead: from RabbitMQ 4.2 an exclusive
// queue outlives its node, locked, until the node returns.
func lockOrSpare(ctx context.Context, conn *broker.Conn, name string, taken error) (spare bool, err error) {
	err = lock(ctx, conn, name, taken)
	if errors.Is(err, taken) && errors.Is(askAfter(ctx, conn, name), errStranded) {
		return true, lock(ctx, conn, spareOf(name), taken)
	}
	return false, err
}

// spareHeld reports whether whoever has just locked a queue must give way to the holder of its spare.
func spareHeld(ctx context.Context, conn *broker.Conn, name string) bool {
	return broker.Code(askAfter(ctx, conn, spareOf(name))) == amqp.ResourceLocked
}

// askAfter returns the broker's answer to a look at another connection's exclusive queue. A broker
// asks the queue before it refuses, and keeps asking for a minute if the queue's node is down, so
// the call has a channel of its own and is left to end by itself or with the connection.
func askAfter(ctx context.Context, conn *broker.Conn, name string) error {
	var ch *amqp.Channel
	if err := conn.Guard(ctx, func() (err error) {
		ch, err = conn.Channel()
		return err
	}); err != nil {
		return err
	}
	answer := make(chan error, 1)
	go func() {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		answer <- err
		_ = ch.Close()
	}()
	// A line or a broker that is merely slow would hold up another call too.
	for range 2 {
		select {
		case err := <-answer:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(strandedAfter / 2):
		}
		if err := conn.Call(ctx, func(ch *amqp.Channel) error { return ch.Qos(0, 0, false) }); err != nil {
			return err
		}
	}
	if len(answer) > 0 {
		return <-answer
	}
	return errStranded
}
