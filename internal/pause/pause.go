// Package pause pauses and resumes a link in all its replicas. A link is paused while its pause queue
// holds a message.
package pause

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/broker"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbit"
)

// Pause reports whether the link was running before.
func Pause(ctx context.Context, link config.Link, network broker.Network) (changed bool, err error) {
	conn, err := network.Source(link, "pause").Connect(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	name := rabbit.PauseQueue(link.Name)
	queue, err := conn.Queue(ctx, name)
	if broker.Code(err) == amqp.NotFound {
		if link.From.Declare == config.DeclareNothing {
			return false, fault.With(err, "Ask the broker's owner to create it, or stop the sidecar instead.")
		}
		err = rabbit.Declare(ctx, conn, name, rabbit.OwnArguments(link))
	}
	if err != nil || queue.Messages > 0 {
		return false, err
	}
	if err := conn.Call(ctx, func(ch *amqp.Channel) error { return mark(ch, name) }); err != nil {
		if broker.Code(err) == amqp.AccessRefused {
			err = fault.With(err, "Grant the user write permission on amq.default.")
		}
		return false, fmt.Errorf("publish to queue %q: %w", name, err)
	}
	return true, nil
}

// mark publishes a message with no body. A broker with an alarm stops reading after a message's
// header frame, and this one is complete by then.
func mark(ch *amqp.Channel, queue string) error {
	returns := ch.NotifyReturn(make(chan amqp.Return, 1))
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	if err := ch.Confirm(false); err != nil {
		return err
	}
	confirm, err := ch.PublishWithDeferredConfirm("", queue, true, false, amqp.Publishing{DeliveryMode: amqp.Persistent})
	switch {
	case err != nil:
		return err
	case confirm.Wait() && len(returns) == 0:
		return nil
	case ch.IsClosed():
		if reason := <-closed; reason != nil {
			return reason
		}
	}
	return fault.With(errors.New("the broker did not store the message"), "Check the queue and the policies that apply to it.")
}

// Resume reports whether the link was paused before.
func Resume(ctx context.Context, link config.Link, network broker.Network) (changed bool, err error) {
	conn, err := network.Source(link, "resume").Connect(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	marks, err := rabbit.Purge(ctx, conn, rabbit.PauseQueue(link.Name))
	return marks > 0, err
}
