package parking

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	liftLimitRemedy = "Lift the queue's delivery limit, with `management` in the file to show it"
	writeRemedy     = "the command with write permission on amq.default, and no alarm."
)

// prepare comes before a command that may give messages back, which a quorum queue counts against its delivery
// limit. Once the oldest message has used half of that, all are written afresh, which resets their counts.
func (r *Reader) prepare(ctx context.Context) error {
	budget, seen, err := r.deliveryBudget(ctx)
	if err != nil {
		return err
	}
	crashed, err := r.rewriteCrashed(ctx)
	if err != nil || budget.Max == 0 && !crashed && !r.Scans() {
		return err
	}

	// A message shows its count only once it is taken, and then it is too late to find that it cannot be written.
	switch err := r.checkWrite(ctx); {
	case err == nil:
	case r.Scans():
		return fault.With(fmt.Errorf("nothing was taken: to get past the first %d messages of queue %q, all must be written afresh: %w", r.Prefetch, r.queue, err),
			"Run "+writeRemedy)
	case budget.Max == 0, errors.Is(err, probe.ErrDenied) && !seen && r.link.ControlEnd().Declare != config.DeclareNothing:
		return nil // no limit; or a user who may only read, and a queue that the link declared with none
	default:
		return fault.With(fmt.Errorf("nothing was taken: queue %q may have a delivery limit, and its messages could not be written afresh: %w", r.queue, err),
			liftLimitRemedy+"; or run "+writeRemedy)
	}

	if crashed {
		if err := r.finishCrashedRewrite(ctx); err != nil {
			return err
		}
	}
	switch {
	case r.Scans():
		if r.scan, err = r.startRewrite(ctx); err == nil {
			r.scan.free = true
		}
		return err
	case budget.Max == 0:
		return nil
	}
	oldest, err := r.receive(ctx)
	if err != nil {
		return err
	}
	r.buffered = append([]*amqp091.Delivery{oldest}, r.buffered...)
	count, _ := oldest.Headers["x-delivery-count"].(int64)
	if budget.Used = int(count); !oldest.Redelivered || !budget.HalfUsed() {
		return nil
	}
	return r.rewriteAll(ctx)
}

// deliveryBudget is zero for a queue with no limit. Only the management API shows a policy's limit, so
// unless the policies were seen, the limit is taken to be 1.
func (r *Reader) deliveryBudget(ctx context.Context) (budget engine.DeliveryBudget, seen bool, err error) {
	queue := probe.Queue(ctx, r.conn, r.network.Dialer, r.link.ControlEnd(), r.queue)
	seen = queue.Detail == probe.WithPolicies
	switch limit := queue.DeliveryLimit; {
	case queue.Unlimited && (seen || queue.Type != amqp.QueueTypeQuorum):
	case limit != nil && *limit == 0:
		err = fault.With(fmt.Errorf("queue %q discards whatever is given back to it, so nothing was taken", r.queue), liftLimitRemedy+".")
	case limit != nil && seen:
		budget.Max = max(2, int(*limit)+1)
	default:
		budget.Max = 2
	}
	return budget, seen, err
}

func (r *Reader) rewriteCrashed(ctx context.Context) (bool, error) {
	if r.link.ControlEnd().Declare == config.DeclareNothing {
		return false, nil
	}
	return control.HasMarker(ctx, r.conn, control.RewriteMarker(r.link.Name))
}

func (r *Reader) checkWrite(ctx context.Context) error {
	alarm, err := probe.CheckWrite(ctx, r.network.Source(r.link, "renew"), "")
	if alarm != "" {
		return fmt.Errorf("the broker has an alarm: %s", alarm)
	}
	return err
}
