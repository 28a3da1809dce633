package rename

import (
	"cmp"
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// carryPause pauses the link under its new name before it lifts the pause of a former one.
func (a *attempt) carryPause(ctx context.Context) (carried bool, err error) {
	for _, name := range a.withQueues {
		former := a.pauseSwitch(a.linkNamed(name))
		paused, err := former.IsPaused(ctx)
		if err == nil && !paused {
			continue
		}
		if err == nil {
			_, err = a.pauseSwitch(a.control.Link).Pause(ctx)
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

// carryPauseFromFormerSource does what Options.Pause or Options.Resume asks, and restarts the link so that it sees the result.
func (a *attempt) carryPauseFromFormerSource(ctx context.Context) error {
	err := a.connect(ctx)
	if own := a.pauseSwitch(a.control.Link); err == nil && a.options.Pause {
		_, err = own.Pause(ctx)
	} else if err == nil {
		_, err = own.Resume(ctx)
	}
	if err != nil {
		return fmt.Errorf("carry the pause over from the former source: %w", err)
	}
	a.takeover.options.Pause, a.takeover.options.Resume = false, false
	return a.restartIn(a.phase)
}

func (a *attempt) pauseSwitch(link config.Link) control.PauseSwitch {
	return control.NewPauseSwitch(link, a.control.Network, a.conn)
}
