package queue

import (
	"cmp"
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/internal/fault"
)

// carryPause pauses the link under its new name before it lifts the pause of a former one.
func (t *takeover) carryPause(ctx context.Context) (carried bool, err error) {
	for _, name := range t.remains {
		former := NewPauseSwitch(t.as(name), t.home.network, t.conn)
		paused, err := former.isPaused(ctx)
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
			return false, fault.With(fmt.Errorf("carry the pause over from queue %q: %w", PauseQueue(name), err),
				cmp.Or(fault.Remedy(advise(err, "read")), "The link does not send until it has."))
		}
		carried = true
	}
	return carried, nil
}

func (t *takeover) ownSwitch() PauseSwitch {
	return NewPauseSwitch(t.home.link, t.home.network, t.conn)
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
