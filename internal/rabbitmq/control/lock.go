package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// strandedAfter is far longer than an empty queue on a live node takes to answer.
const strandedAfter = 6 * time.Second

var errStranded = errors.New("the queue's node does not answer")

// Unlock gives up a lock before its connection ends.
type Unlock func(context.Context) error

// Lock declares an exclusive queue, and returns taken if another connection has it. Being exclusive is no
// protection from a policy's `expires`, so the connection consumes the queue, and ends if the queue is deleted.
func Lock(ctx context.Context, conn *amqp091.Conn, name string, taken error) (Unlock, error) {
	var queue amqp.Queue
	err := conn.Call(ctx, func(ch *amqp.Channel) (err error) {
		queue, err = ch.QueueDeclare(name, false, false, true, false, ClassicArguments())
		return err
	})
	switch {
	case amqp091.Code(err) == amqp.ResourceLocked:
		return nil, taken
	case err != nil:
		return nil, amqp091.WithPermissionRemedy(fmt.Errorf("declare the lease %q: %w", name, err), "configure")
	case queue.Consumers > 0: // an earlier call on this connection holds it
		return func(context.Context) error { return nil }, nil
	}
	release, err := conn.KeepAlive(ctx, name, fault.With(fmt.Errorf("the lease %q was deleted", name),
		"Leave the link's queues alone; one of the replicas takes the lease again."))
	if err != nil {
		return nil, fmt.Errorf("consume the lease %q: %w", name, err)
	}
	return func(ctx context.Context) error {
		if err := release(ctx); err != nil {
			return err
		}
		return conn.DeleteQueue(ctx, name, false, false)
	}, nil
}

// lockOrSpare is Lock, or takes the queue's spare if its node is dead: from RabbitMQ 4.2 an exclusive
// queue outlives its node, locked, until the node returns.
func lockOrSpare(ctx context.Context, conn *amqp091.Conn, name string, taken error) (undo Unlock, spare bool, err error) {
	undo, err = Lock(ctx, conn, name, taken)
	if spare = errors.Is(err, taken) && errors.Is(lookAtLock(ctx, conn, name), errStranded); spare {
		undo, err = Lock(ctx, conn, SpareOf(name), taken)
	}
	return undo, spare, err
}

// spareHeld reports whether whoever has just locked a queue must give way to the holder of its spare.
func spareHeld(ctx context.Context, conn *amqp091.Conn, name string) bool {
	return amqp091.Code(lookAtLock(ctx, conn, SpareOf(name))) == amqp.ResourceLocked
}

// lookAtLock returns the broker's answer to a look at another connection's exclusive queue. A broker
// asks the queue before it refuses, and keeps asking for a minute if the queue's node is down, so
// the call has a channel of its own and is left to end by itself or with the connection.
func lookAtLock(ctx context.Context, conn *amqp091.Conn, name string) error {
	ch, err := conn.OpenChannel(ctx)
	if err != nil {
		return err
	}
	answer := make(chan error, 1)
	go func() {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		answer <- err
		_ = ch.Close()
	}()
	return awaitAnswer(ctx, answer, func() error {
		return conn.Call(ctx, func(ch *amqp.Channel) error { return ch.Qos(0, 0, false) })
	})
}

// awaitAnswer returns errStranded if there is no answer within strandedAfter although the broker answers
// each ping. A line or a broker that is merely slow holds up the pings too.
func awaitAnswer(ctx context.Context, answer <-chan error, ping func() error) error {
	for range 2 {
		select {
		case err := <-answer:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(strandedAfter / 2):
		}
		if err := ping(); err != nil {
			return err
		}
	}
	if len(answer) > 0 {
		return <-answer
	}
	return errStranded
}
