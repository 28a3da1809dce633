package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// unbound is a buffer's condition until its binder has got through its first work.
var unbound = engine.Condition{State: engine.Connecting, Reason: "updating the buffer's bindings"}

// condition is what the bindings add to the link's condition. There may be no binder.
func (b *binder) condition() engine.Condition {
	if b == nil || b.status.Load() == nil {
		return unbound
	}
	return *b.status.Load()
}

// report publishes the condition after a round, and has the source sampled at once if it is new.
func (b *binder) report(err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	if c := b.assess(err); c != b.condition() {
		b.status.Store(&c)
		b.control.SampleNow()
	}
}

func (b *binder) assess(err error) engine.Condition {
	t, api := b.held.tally(), b.following
	b.wasBound = b.wasBound || t.bound > 0
	trouble := func(state engine.State, what string, err error) engine.Condition {
		return engine.Condition{State: state, Reason: fmt.Sprintf("%s: %v", what, err), Remedy: fault.Remedy(err)}
	}
	// With some bindings in place, messages still flow.
	failing := engine.Blocked
	if t.bound == 0 {
		failing = engine.Down
	}
	where := fmt.Sprintf("source %s: bind %q to exchange %q", b.link.From.Cluster.Name, b.name, b.link.From.Name)
	switch {
	case errors.Is(err, errOtherBinder):
		return engine.Condition{}
	case amqp091.Code(err) != 0, err != nil && errors.Is(err, b.exchange.unfit):
		return trouble(failing, where, err)
	case err != nil:
		return b.condition() // the samples report a connection that fails
	case t.refused > 0:
		return trouble(failing, fmt.Sprintf("%s: %d of %d refused", where, t.refused, len(b.held)),
			amqp091.WithPermissionRemedy(t.refusal, "read (exchange, and topic) and write (queue)"))
	case b.link.Draining && b.link.From.FollowBindings && b.unread:
		return trouble(engine.Blocked, "the buffer cannot be unbound without its record of bindings", b.recordErr)
	case api.Err != nil && len(b.held) == 0 && !api.Listed:
		return trouble(engine.Down, "no bindings to follow yet", api.Err)
	case api.Err != nil && time.Since(api.Since) > b.link.StallTimeout:
		return trouble(engine.Blocked, "keeping the last known bindings", api.Err)
	case api.Err != nil:
		return trouble(engine.Running, "keeping the last known bindings", api.Err)
	}
	if b.settled = b.settled || t.toBind+t.toUnbind == 0 && (b.follower == nil || api.Listed); !b.settled {
		return unbound
	}
	return engine.Condition{}
}
