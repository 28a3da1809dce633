package control

import (
	"cmp"
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// ErrNameInUse says that the holder of the lease is no replica of this link.
var ErrNameInUse = fault.With(
	errors.New("the link's name is in use by a link with another destination"),
	"Rename one of the two links: a name must be unique in its source vhost, across all files.")

// TryLease takes a link's lease. It returns engine.ErrStandby if a replica has it, and ErrNameInUse if another link has.
func TryLease(ctx context.Context, conn *amqp091.Conn, link config.Link) error {
	identity, name := identityQueue(link), LeaseQueue(link.Name)
	unlockIdentity, spare, err := lockOrSpare(ctx, conn, identity, engine.ErrStandby)
	if err != nil {
		return err
	}
	if spare {
		identity, name = SpareOf(identity), SpareOf(name)
	}
	unlockName, err := Lock(ctx, conn, name, ErrNameInUse)
	giveWay := func(reason error) error { return cmp.Or(unlockName(ctx), unlockIdentity(ctx), reason) }
	switch {
	case errors.Is(err, ErrNameInUse):
		return errors.Join(err, unlockIdentity(ctx))
	case err != nil || spare:
		return err
	case spareHeld(ctx, conn, identity):
		return giveWay(engine.ErrStandby)
	case spareHeld(ctx, conn, name):
		return giveWay(ErrNameInUse)
	}
	return ctx.Err()
}

// TryBindingLease takes the lease by which one replica of an unordered link binds the buffer, or returns taken.
func TryBindingLease(ctx context.Context, conn *amqp091.Conn, link string, taken error) error {
	name := BindingLeaseQueue(link)
	unlock, spare, err := lockOrSpare(ctx, conn, name, taken)
	if err == nil && !spare && spareHeld(ctx, conn, name) {
		err = cmp.Or(unlock(ctx), taken)
	}
	return err
}

// IsRunning reports whether some replica, of whatever file, is running the link with this name.
func IsRunning(ctx context.Context, conn *amqp091.Conn, link string) (bool, error) {
	// The spare comes first, as a stranded lease does not answer.
	for _, name := range []string{SpareOf(LeaseQueue(link)), LeaseQueue(link), SpareOf(BindingLeaseQueue(link)), BindingLeaseQueue(link)} {
		switch _, err := conn.Queue(ctx, name); {
		case amqp091.Code(err) == amqp.ResourceLocked:
			return true, nil
		case err != nil && !amqp091.IsNotFound(err):
			return false, err
		}
	}
	active, err := conn.Queue(ctx, ActiveQueue(link)) // all that shows of a queue link with no lease
	if amqp091.IsNotFound(err) || amqp091.IsAccessRefused(err) {
		return false, nil
	}
	return active.Consumers > 0, err
}

// ReportMissingLease asks for attention if the link wants a lease and may not declare one. A source with a
// single active consumer does the lease's work, and `ordered: false` says that none is wanted.
func (c *ControlQueues) ReportMissingLease(singleActiveConsumer bool) {
	const topic = "lease"
	if !c.Link.Ordered || c.MayDeclare() || singleActiveConsumer {
		c.Reporter.Clear(topic)
		return
	}
	concern := health.Concern{
		Cause:  health.Unprotected,
		Reason: "with `declare: false` the link takes no lease, so a second replica would consume too, and break the order",
		Remedy: "Set `ordered: false` if only one replica runs, or the queue has a single active consumer. " +
			"Otherwise remove `declare: false` under `from`, and have the user allowed to declare the link's own queues.",
	}
	if c.Layout.FromStream {
		concern.Reason = "with `declare: false` the link takes no lease, so a second replica would read the whole stream too"
		concern.Remedy = "Remove `declare: false` under `from`, and have the user allowed to declare the link's own queues."
	}
	c.Reporter.Raise(topic, concern)
}
