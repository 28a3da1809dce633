package bindings

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// updating is the condition until the bindings have first been brought in line.
var updating = engine.Condition{State: engine.Connecting, Reason: "updating the buffer's bindings"}

// updateCondition follows a round that ended with err. A change has the source sampled at once, so that it shows.
func (r *reconciler) updateCondition(err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	if c := r.conditionAfter(err); c != *r.binder.condition.Load() {
		r.binder.condition.Store(&c)
		r.control.SampleNow()
	}
}

func (r *reconciler) conditionAfter(err error) engine.Condition {
	count, api := r.set.count(), r.following
	r.binder.wasBound = r.binder.wasBound || count.bound > 0
	trouble := func(state engine.State, what string, err error) engine.Condition {
		return engine.Condition{State: state, Reason: fmt.Sprintf("%s: %v", what, err), Remedy: fault.Remedy(err)}
	}
	failing := engine.Blocked // with some bindings in place, messages still flow
	if count.bound == 0 {
		failing = engine.Down
	}
	where := fmt.Sprintf("source %s: bind %q to exchange %q", r.link.From.Cluster.Name, r.buffer, r.link.From.Name)
	switch {
	case errors.Is(err, errOtherBinder):
		return engine.Condition{}
	case amqp091.Code(err) != 0, err != nil && errors.Is(err, r.exchange.unsafe):
		return trouble(failing, where, err)
	case err != nil:
		return *r.binder.condition.Load() // the source's samples report a connection that fails
	case count.refused > 0:
		return trouble(failing, fmt.Sprintf("%s: %d of %d refused", where, count.refused, len(r.set)),
			amqp091.WithPermissionRemedy(count.refusal, "read (exchange, and topic) and write (queue)"))
	case r.link.Draining && r.link.From.FollowBindings && r.unread:
		return trouble(engine.Blocked, "the buffer cannot be unbound without its record of bindings", r.recordErr)
	case api.err != nil && len(r.set) == 0 && !api.listed:
		return trouble(engine.Down, "no bindings to follow yet", api.err)
	case api.err != nil && time.Since(api.failingSince) > r.link.StallTimeout:
		return trouble(engine.Blocked, "keeping the last known bindings", api.err)
	case api.err != nil:
		return trouble(engine.Running, "keeping the last known bindings", api.err)
	}
	if r.settled = r.settled || count.pending == 0 && (r.follower == nil || api.listed); !r.settled {
		return updating
	}
	return engine.Condition{}
}
