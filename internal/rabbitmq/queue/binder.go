package queue

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/follow"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// rebindPeriod bounds how long a deleted binding stays deleted. AMQP cannot list bindings, but
	// binding again is harmless.
	rebindPeriod = 3 * time.Second
	// rebindLimit bounds what that costs, for each is a write to the broker's metadata. More take turns.
	rebindLimit = 100
	// roundLimit keeps a new binding from waiting behind thousands of others.
	roundLimit = 2000
	// recordPeriod spaces out the attempts at a record that is refused, or discarded as soon as it is written.
	recordPeriod = 15 * time.Second
)

var errOtherBinder = errors.New("another replica binds the buffer")

// binder keeps a buffer's bindings equal to those that are wanted, for as long as one feed runs.
// It works beside the flow of messages, on channels of its own on the watching connection.
type binder struct {
	*buffer
	listed   []amqp091.Binding // in the file
	follower *follow.Follower  // nil unless the link follows
	wake     wake.Signal
	emptied  atomic.Bool // the buffer has been declared anew
	rewrite  atomic.Bool // the record is to be written although it has not changed
	listing  atomic.Pointer[listing]
	status   atomic.Pointer[engine.Condition]
	exchange exchangeWatch

	// Only run's goroutine uses the rest.
	held      holdings
	record    *record
	dirty     bool      // the record lacks something that is held, or has something that is not
	unread    bool      // the record has yet to be read
	recordDue time.Time // of the next look, or of the next attempt if recordErr is set
	recordErr error
	forgotten bool // the record was lost while no replica ran, and no listing has made up for it
	following follow.State
	settled   bool // all that was wanted has once been in place
	lockedOn  *amqp091.Conn
	lockDue   time.Time
	reviewed  time.Time
	rebound   time.Time
	began     time.Time
}

func newBinder(buffer *buffer, reported string, returning func() []string) *binder {
	b := &binder{buffer: buffer, wake: wake.New(), held: holdings{}, record: newRecord(buffer.control, buffer.link.Name), unread: true}
	from := b.link.From
	b.listed = listedBindings(b.link)
	if b.link.Draining {
		b.held.want(b.listed) // to be unbound even if the record does not have them
		b.listed = nil
	} else if from.FollowBindings {
		b.follower = follow.New(b.link, b.network.Dialer, reported, returning)
	}
	return b
}

func listedBindings(link config.Link) (bindings []amqp091.Binding) {
	for _, binding := range link.From.Bindings {
		bindings = append(bindings, amqp091.NewBinding(link.From.Name, binding.Key, amqp091.Table(binding.Arguments)))
	}
	return bindings
}

func (b *binder) run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	b.began = time.Now()
	b.rebound, b.exchange.examined = b.began, b.began
	if b.follower != nil {
		group.Go(func() { b.follower.Run(ctx, func() { b.wake.Send() }) })
	}
	if b.audits() {
		group.Go(func() { b.audit(ctx) })
	}
	for ctx.Err() == nil {
		pause, wake := time.Second, b.wake
		if conn := b.watching.Load(); conn != nil {
			more, err := b.round(ctx, conn)
			switch {
			case err == nil && more:
				pause = 0
			case amqp091.Code(err) != 0, b.exchange.unfit != nil:
				pause, wake = rebindPeriod, nil // each attempt is an error in the broker's log
			}
			b.report(err)
		}
		select {
		case <-time.After(pause):
		case <-wake:
		case <-ctx.Done():
		}
	}
}

func (b *binder) audits() bool { return management.Available(b.link.From.Cluster) && !b.link.Draining }

// round does a bounded amount of work, and reports whether there is more to do at once.
func (b *binder) round(ctx context.Context, conn *amqp091.Conn) (more bool, err error) {
	if err := b.takeTurn(ctx, conn); err != nil {
		return false, err
	}
	if b.emptied.Swap(false) {
		b.held.doubt()
	}
	if err := b.readRecord(ctx, conn); err != nil {
		return false, err
	}
	b.recall()
	wanted := b.listed
	if b.follower != nil {
		wanted, b.following = b.follower.Bindings()
	}
	if fresh := b.held.want(wanted); len(fresh) > 0 {
		b.dirty = true
		b.writeRecord(ctx, conn) // the intent comes first, so that a crash leaves no binding unrecorded
	}
	if more, err = b.bind(ctx, conn); more || err != nil {
		return more, err
	}
	if more, err = b.unbind(ctx, conn); more || err != nil {
		return more, err
	}
	b.writeRecord(ctx, conn)
	return false, nil
}

// takeTurn lets one replica bind for a link that takes no lease. Otherwise, during a rolling change,
// each would undo the other's bindings.
func (b *binder) takeTurn(ctx context.Context, conn *amqp091.Conn) error {
	switch {
	case b.control.TakesLease() || b.lockedOn == conn:
		return nil
	case time.Now().Before(b.lockDue):
		return errOtherBinder
	}
	err := control.TryBindingLease(ctx, conn, b.link.Name, errOtherBinder)
	if err == nil {
		b.lockedOn = conn
	} else if errors.Is(err, errOtherBinder) {
		b.lockDue = time.Now().Add(control.IdleRetry)
	}
	return err
}

func (b *binder) bind(ctx context.Context, conn *amqp091.Conn) (more bool, err error) {
	now, audited := time.Now(), b.review()
	if err := b.reexamine(ctx, conn); err != nil {
		return false, err
	}
	early := b.audits() && b.listing.Load() == nil && now.Sub(b.began) < auditPatience
	due := b.held.due(now, roundLimit, func(h *holding) bool { return h.toBind() && (!early || !h.inherited) })
	if !audited && now.Sub(b.rebound) > rebindPeriod-time.Second/2 {
		due, b.rebound = append(due, b.held.oldest(rebindLimit)...), now
	}
	outcomes, err := conn.Bind(ctx, b.name, due)
	b.note(outcomes, func(binding amqp091.Binding) {
		h := b.held[binding]
		*h = holding{wanted: true, boundAt: time.Now(), lost: h.lost}
	})
	if amqp091.IsNotFound(err) {
		return false, b.missing(ctx, conn, err)
	}
	return len(due) >= roundLimit && b.held.tally().refused == 0, err
}

// missing explains why the broker found nothing to bind.
func (b *binder) missing(ctx context.Context, conn *amqp091.Conn, err error) error {
	b.held.doubt()
	looked := conn.Exchange(ctx, b.link.From.Name)
	if amqp091.IsAccessRefused(looked) && probe.Find(ctx, conn, b.name) == nil {
		looked = err // one of the two is missing, and it is not the buffer
	}
	if !amqp091.IsNotFound(looked) {
		return err // it is the buffer, which the source repairs and reports
	}
	if b.exchange.replaced = true; b.wasBound {
		b.wasBound = false
		b.journal.Gap(fmt.Sprintf("the exchange %q was deleted, and the buffer's bindings with it; "+
			"what is published before they are bound again is not forwarded", b.link.From.Name), 0)
	}
	return fault.With(err, remedyNoExchange)
}

// unbind removes what is no longer wanted, once all that replaces it is in place.
func (b *binder) unbind(ctx context.Context, conn *amqp091.Conn) (more bool, err error) {
	for _, h := range b.held {
		// One refused binding among those that an application makes must not keep all others for ever.
		if h.toBind() && (h.refusal == nil || b.follower == nil) {
			return false, nil
		}
	}
	due := b.held.due(time.Now(), roundLimit, (*holding).toUnbind)
	outcomes, err := conn.Unbind(ctx, b.name, due)
	b.note(outcomes, func(binding amqp091.Binding) {
		delete(b.held, binding)
		b.dirty = true
	})
	return len(due) >= roundLimit && b.held.tally().refused == 0, err
}

func (b *binder) note(outcomes amqp091.Outcomes, done func(amqp091.Binding)) {
	for binding, refusal := range outcomes {
		h := b.held[binding]
		// A binding that was refused does not exist, so it is gone even if unbinding it is refused too.
		if refusal == nil || !h.wanted && h.neverBound {
			done(binding)
			continue
		}
		h.neverBound = h.wanted && (h.neverBound || h.boundAt.IsZero() && !h.inherited)
		h.boundAt, h.refusal, h.refusedAt = time.Time{}, refusal, time.Now()
	}
}
