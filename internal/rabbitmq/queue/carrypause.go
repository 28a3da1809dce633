package queue

import (
	"cmp"
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// carryPause pauses the link under its new name before it lifts the pause of a former one.
func (t *takeover) carryPause(ctx context.Context) (carried bool, err error) {
	for _, name := range t.remains {
		former := control.NewPauseSwitch(t.as(name), t.control.Network, t.conn)
		paused, err := former.IsPaused(ctx)
		if err == nil && !paused {
			continue
		}
		if err == nil {
			_, err = t.ownSwitch().Pause(ctx)
		}
		if err == nil {
			_, err = former.Resume(ctx)
		}
		if err != nil {
			return false, fault.With(fmt.Errorf("carry the pause over from queue %q: %w", control.PauseQueue(name), err),
				cmp.Or(fault.Remedy(amqp091.WithPermissionRemedy(err, "read")), "The link does not send until it has."))
		}
		carried = true
	}
	return carried, nil
}

func (t *takeover) ownSwitch() control.PauseSwitch {
	return control.NewPauseSwitch(t.control.Link, t.control.Network, t.conn)
}

// setPause does what the link's past asks, and has it look at its pause afresh.
func (t *takeover) setPause(ctx context.Context) error {
	err := t.connect(ctx)
	if err == nil && t.past.Pause {
		_, err = t.ownSwitch().Pause(ctx)
	} else if err == nil {
		_, err = t.ownSwitch().Resume(ctx)
	}
	if err != nil {
		return fmt.Errorf("carry the pause over from the former source: %w", err)
	}
	t.past.Pause, t.past.Resume = false, false
	return errRestage{t.stage}
}
