package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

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
