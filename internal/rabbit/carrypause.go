package rabbit

import (
	"cmp"
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fault"
)

// carryPause pauses the link under its new name before it lifts the pause of a former one.
func (t *takeover) carryPause(ctx context.Context) (carried bool, err error) {
	for _, name := range t.remains {
		_, paused, err := peek(ctx, t.conn, PauseQueue(name))
		if isMissing(err) || err == nil && !paused {
			continue
		}
		if err == nil {
			err = t.pause(ctx)
		}
		if err == nil {
			_, err = Purge(ctx, t.conn, PauseQueue(name))
		}
		if isRefused(err) {
			if queue, unseen := t.conn.Queue(ctx, PauseQueue(name)); unseen == nil && queue.Messages == 0 {
				continue
			}
		}
		if err != nil {
			return false, fault.With(fmt.Errorf("carry the pause over from queue %q: %w", PauseQueue(name), err),
				cmp.Or(fault.Remedy(advise(err, "read")), "The link does not send until it has."))
		}
		carried = true
	}
	return carried, nil
}

func (t *takeover) pause(ctx context.Context) error {
	name := PauseQueue(t.own())
	queue, err := t.conn.Queue(ctx, name)
	if isMissing(err) {
		err = Declare(ctx, t.conn, name, OwnArguments(t.home.link))
	}
	if err != nil || queue.Messages > 0 {
		return err
	}
	return t.home.store(ctx, name, amqp.Publishing{DeliveryMode: amqp.Persistent})
}

// setPause does what the link's past asks, and has it look at its pause afresh.
func (t *takeover) setPause(ctx context.Context) error {
	err := t.connect(ctx)
	if err == nil && t.past.Pause {
		err = t.pause(ctx)
	} else if err == nil {
		_, err = Purge(ctx, t.conn, PauseQueue(t.own()))
	}
	if err != nil {
		return fmt.Errorf("carry the pause over from the former source: %w", err)
	}
	t.past.Pause, t.past.Resume = false, false
	return errRestage{t.stage}
}
