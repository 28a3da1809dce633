package bindings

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
	"github.com/wanbridge/wanbridge/internal/rabbitmq/eventexchange"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// rebindPeriod bounds how long a deleted binding stays deleted. AMQP cannot list bindings, but
	// binding again is harmless.
	rebindPeriod = 3 * time.Second
	// rebindLimit bounds the bindings that are repeated in one period, since each is a write to the broker's
	// metadata. A buffer with more has them repeated in turns.
	rebindLimit = 100
	// roundLimit keeps a new binding from waiting behind thousands of others.
	roundLimit = 2000
)

var errOtherBinder = errors.New("another replica binds the buffer")

// reconciler makes the buffer's bindings equal to the wanted ones, in rounds, for the length of one Binder.Run.
// It works beside the flow of messages, on channels of its own.
type reconciler struct {
	binder  *Binder
	control *control.ControlQueues
	link    config.Link
	buffer  string

	listed   []amqp091.Binding           // in the file
	follower *follower                   // nil unless the link follows the destination
	events   *eventexchange.Subscription // nil unless it also listens to that cluster's events

	listing atomic.Pointer[listing] // nil until the source's management API has been asked

	// Only run's goroutine uses the rest.
	set       bindingSet
	following followState
	exchange  exchangeState
	inLine    bool // the last round left nothing to do, and nothing has woken the reconciler since
	settled   bool // all the wanted bindings, and no others, have once been in place

	record     *record
	dirty      bool      // the record differs from the set
	unread     bool      // the record has yet to be read
	recordLost bool      // the record vanished while no replica ran, and no listing has replaced it yet
	adopted    bool      // a listing has been searched for bindings that the record lacks
	pipelined  bool      // an event has made a binding ahead of the record
	recordDue  time.Time // of the next read, or of the next attempt if recordErr is set
	recordErr  error

	leaseConn *amqp091.Conn // which holds the binding lease
	leaseDue  time.Time     // of the next try at that lease

	startedAt, reboundAt time.Time
	comparedAt           time.Time // of the last listing that was compared with the set
}

func newReconciler(b *Binder, sourceName string) *reconciler {
	link, now := b.control.Link, time.Now()
	r := &reconciler{
		binder: b, control: b.control, link: link, buffer: control.BufferQueue(link.Name), listed: Listed(link),
		set: bindingSet{}, startedAt: now, reboundAt: now, exchange: exchangeState{checkedAt: now},
		record: newRecord(b.control, link.Name), unread: true, dirty: len(b.unrecorded) > 0,
	}
	if link.Draining {
		r.set.want(r.listed) // to be unbound even if the record does not have them
		r.listed = nil
	} else if link.From.FollowBindings {
		r.follower = newFollower(link, b.control.Network.Dialer, sourceName, b.following.ReturnBuffers)
	}
	r.inherit(b.unrecorded)
	return r
}

func (r *reconciler) run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	if hub := r.binder.following.Events; hub != nil && r.follower != nil {
		r.events = hub.Subscribe(r.control.Network, r.link.To.Endpoint, r.binder.wake)
		group.Go(func() { r.hear(ctx) })
	}
	if r.follower != nil {
		group.Go(func() { r.follower.run(ctx, func() { r.binder.wake.Send() }) })
	}
	if r.canList() {
		group.Go(func() { r.pollListing(ctx) })
	}
	for ctx.Err() == nil {
		pause, woken := time.Second, r.binder.wake
		if conn := r.binder.conn.Load(); conn != nil {
			more, err := r.round(ctx, conn)
			switch {
			case err == nil && more:
				pause = 0
			case amqp091.Code(err) != 0, r.exchange.unsafe != nil:
				pause, woken = rebindPeriod, nil // each attempt is an error in the broker's log
			case err == nil && r.control.Idle():
				pause = rebindPeriod - time.Since(r.reboundAt)%rebindPeriod
			}
			if r.events != nil && ctx.Err() == nil {
				r.prepareForEvents(ctx, conn, err)
			}
			r.updateCondition(err)
		}
		select {
		case <-wake.After(pause):
		case <-woken:
			r.inLine = false
		case <-ctx.Done():
		}
	}
}

// round does a bounded amount of work, and reports whether there is more to do at once.
func (r *reconciler) round(ctx context.Context, conn *amqp091.Conn) (more bool, err error) {
	if err := r.takeBindingLease(ctx, conn); err != nil {
		return false, err
	}
	if r.binder.bufferIsNew.Swap(false) {
		r.set.markAllUnbound()
		r.inLine = false
	}
	known := len(r.set)
	if err := r.readRecord(ctx, conn); err != nil {
		return false, err
	}
	// Going through thousands of bindings is costly, and a listing would show one that has gone.
	if r.inLine = r.inLine && len(r.set) == known && !r.dirty && r.hasListing(); r.inLine {
		return false, r.checkExchange(ctx, conn)
	}
	r.replaceLostRecord()
	r.adoptUnrecorded()
	wanted := r.listed
	if r.follower != nil {
		if r.adoptHinted() {
			r.binder.pipeline.Load().Await(ctx) // or an unbinding could overtake its binding, which would then stay for ever
		}
		wanted, r.following = r.follower.bindings()
	}
	if added := r.set.want(wanted); added {
		r.dirty = true
		r.writeRecord(ctx, conn) // before binding, so that a crash leaves no binding unrecorded
	}
	if more, err = r.bind(ctx, conn); more || err != nil {
		return more, err
	}
	if more, err = r.unbind(ctx, conn); more || err != nil {
		return more, err
	}
	r.writeRecord(ctx, conn)
	return false, nil
}

// takeBindingLease lets only one replica bind for a link that has no lease of its own. Otherwise, while
// a change of the file is rolled out, each replica would undo the other's bindings.
func (r *reconciler) takeBindingLease(ctx context.Context, conn *amqp091.Conn) error {
	switch {
	case r.control.TakesLease() || r.leaseConn == conn:
		return nil
	case time.Now().Before(r.leaseDue):
		return errOtherBinder
	}
	err := control.TryBindingLease(ctx, conn, r.link.Name, errOtherBinder)
	if err == nil {
		r.leaseConn = conn
	} else if errors.Is(err, errOtherBinder) {
		r.leaseDue = time.Now().Add(control.IdleRetry)
	}
	return err
}

// bind makes the bindings that are missing. Where no listing would show a deleted one, it repeats the others too.
func (r *reconciler) bind(ctx context.Context, conn *amqp091.Conn) (more bool, err error) {
	now, listed := time.Now(), r.compareListing()
	if err := r.checkExchange(ctx, conn); err != nil {
		return false, err
	}
	awaitsListing := r.canList() && r.listing.Load() == nil && now.Sub(r.startedAt) < firstListingWait
	due := r.set.due(now, roundLimit, func(s *bindingState) bool { return s.toBind() && (!awaitsListing || !s.inherited) })
	if !listed && now.Sub(r.reboundAt) > rebindPeriod-time.Second/2 {
		due, r.reboundAt = append(due, r.set.oldest(rebindLimit)...), now
	}
	outcomes, err := conn.Bind(ctx, r.buffer, due)
	for _, b := range r.set.noteRefusals(time.Now(), outcomes) {
		r.set[b] = &bindingState{wanted: true, boundAt: time.Now(), unlisted: r.set[b].unlisted}
	}
	if amqp091.IsNotFound(err) {
		r.set.markAllUnbound()
		return false, r.explainNotFound(ctx, conn, err)
	}
	return len(due) >= roundLimit && r.set.count().refused == 0, err
}

// unbind removes the bindings that are no longer wanted, once all that replace them are in place.
func (r *reconciler) unbind(ctx context.Context, conn *amqp091.Conn) (more bool, err error) {
	for _, s := range r.set {
		// Applications make the followed bindings, so one that is refused must not keep the unwanted ones for ever.
		if s.toBind() && (s.refusal == nil || r.follower == nil) {
			return false, nil
		}
	}
	due := r.set.due(time.Now(), roundLimit, (*bindingState).toUnbind)
	outcomes, err := conn.Unbind(ctx, r.buffer, due)
	for _, b := range r.set.noteRefusals(time.Now(), outcomes) {
		delete(r.set, b)
		r.dirty = true
	}
	return len(due) >= roundLimit && r.set.count().refused == 0, err
}

// updating is the condition until the bindings have first been brought in line.
var updating = engine.Condition{State: engine.Connecting, Reason: "updating the buffer's bindings"}

// updateCondition follows a round that ended with err. A change has the source sampled at once, so that it shows.
func (r *reconciler) updateCondition(err error) {
	if r.inLine = r.inLine && err == nil; r.inLine || errors.Is(err, context.Canceled) {
		return
	}
	count := r.set.count()
	c := r.conditionAfter(count, err)
	r.inLine = err == nil && c == engine.Condition{} && count.bound == len(r.set)
	if c != *r.binder.condition.Load() {
		r.binder.condition.Store(&c)
		r.control.SampleNow()
	}
}

func (r *reconciler) conditionAfter(count counts, err error) engine.Condition {
	api := r.following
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
