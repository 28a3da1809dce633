package control

import (
	"context"
	"errors"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// SamplePeriod is the time between looks at a source, and so bounds how late a link that moves messages notices a pause.
	SamplePeriod = time.Second
	// MissingQueuePeriod spaces out the looks for a queue that is missing and cannot be declared.
	MissingQueuePeriod = 30 * time.Second
)

// Probe measures a source. It fills in all of a sample but Parked and Paused.
type Probe func(ctx context.Context, conn *amqp091.Conn) (engine.Sample, error)

// Watch implements engine.Source.Watch around a probe. Its connection neither consumes nor
// publishes, so nothing can pause or block it. Unless feed is nil it is called before each look, and lets an idle link ask the broker less.
func (c *ControlQueues) Watch(ctx context.Context, probe Probe, feed func() FeedState, report func(engine.Sample)) {
	w := newWatcher(c)
	if feed != nil {
		w.feed = feed
	}
	defer w.close(ctx)
	sampleLoop(ctx, c.Link.ReconnectDelay, func() (engine.Sample, error) { return w.look(ctx, probe) }, report, w.await)
}

// errStillHolds is the result of a look that has nothing to add to the last sample.
var errStillHolds = errors.New("the last sample still holds")

// sampleLoop makes a look in each SamplePeriod, unless await has it otherwise. After a failure it backs off, up to maxDelay.
func sampleLoop(ctx context.Context, maxDelay time.Duration, look func() (engine.Sample, error), report func(engine.Sample), await func(context.Context, time.Time)) {
	retry := backoff.Backoff{Ceiling: max(maxDelay, SamplePeriod)}
	for ctx.Err() == nil {
		next := time.Now().Add(SamplePeriod)
		switch sample, err := look(); {
		case ctx.Err() != nil, errors.Is(err, errStillHolds):
		case err != nil:
			next = time.Now().Add(retry.Next())
			report(engine.Sample{Err: err})
		default:
			retry.Reset()
			report(sample)
		}
		await(ctx, next)
	}
}

// watcher looks at a link's source and its control queues.
type watcher struct {
	queues               *ControlQueues
	redialer             amqp091.Redialer
	events               eventRecord
	policies             *policyWatch
	parked               parkedWatch
	pause                pauseWatch
	active, demandMarker watchedQueue

	feed     func() FeedState
	idle     idleSchedule
	last     engine.Sample
	lastConn *amqp091.Conn // of the last look; nil if that failed
}

func newWatcher(c *ControlQueues) *watcher {
	arguments, connector := QueueArguments(c.Link), c.Connector("watch")
	if c.TakesLease() { // otherwise the connection may hold the lease on the bindings
		connector.OnlyCalling()
	}
	return &watcher{
		queues:       c,
		redialer:     amqp091.Redialer{Connector: connector},
		feed:         func() FeedState { return FeedActive },
		idle:         newIdleSchedule(c.Link.StallTimeout),
		policies:     c.watchPolicies(),
		events:       eventRecord{queues: c},
		parked:       parkedWatch{queues: c, queue: watchedQueue{name: ParkedQueue(c.Link.Name), arguments: arguments}},
		pause:        pauseWatch{queues: c, queue: watchedQueue{name: PauseQueue(c.Link.Name), arguments: arguments}, messageOnly: !c.MayDeclare()},
		active:       watchedQueue{name: ActiveQueue(c.Link.Name), arguments: arguments},
		demandMarker: watchedQueue{name: DemandMarkerQueue(c.Link.From.Name), arguments: DemandMarkerArguments()},
	}
}

func (w *watcher) close(ctx context.Context) {
	w.events.close(ctx)
	w.pause.renewal.close()
	w.redialer.Close()
	w.policies.close()
}

// await returns at the time of the next look, or when there is news that cannot wait for it.
func (w *watcher) await(ctx context.Context, next time.Time) {
	var lost, newPolicies, newEvent <-chan struct{}
	if w.lastConn != nil && w.queues.Idle() {
		if w.rests() {
			next = w.idle.nextRoutine()
		}
		next, lost, newPolicies = wake.Align(next), w.lastConn.Done(), w.policies.outdated
		if w.queues.Events != nil {
			newEvent = w.queues.Events.Recorded()
		}
	}
	select {
	case <-time.After(time.Until(next)):
	case <-w.queues.sampleNow:
	case <-lost:
	case <-newPolicies:
	case <-newEvent:
	case <-ctx.Done():
	}
}

// look takes one sample. While the link is idle, most looks leave out what the link would hear of anyway.
func (w *watcher) look(ctx context.Context, probe Probe) (sample engine.Sample, err error) {
	c, lastConn := w.queues, w.lastConn
	w.lastConn = nil
	conn, err := w.redialer.Conn(ctx)
	if err != nil {
		return sample, err
	}
	feed, standby, consumers := w.feed(), c.standby.Load(), c.lease.consumers.Load()
	undisturbed := !c.sampleAsked.Swap(false) && conn == lastConn && !w.last.Paused
	began := c.now()
	depth := w.idle.next(began, undisturbed && (standby && consumers > 0 || feed >= FeedQuiet && w.last.Ready == 0))
	c.idle.Store(w.idle.isIdle(began))

	w.policies.update(ctx, conn.Version())
	// The link's own queues come first, so that the depth is fresh when it is reported, but they are
	// declared only beside a source that exists.
	if w.parked.queue.looks == 0 {
		if _, err = probe(ctx, conn); err != nil {
			return sample, err
		}
	}
	if err = w.lookAtOwnQueues(ctx, conn, depth, standby); err != nil {
		return sample, err
	}
	if depth == glance && w.last.Holds > 0 && w.last.Parked == w.parked.queue.depth && !w.pause.paused {
		w.lastConn = conn
		return w.last, errStillHolds
	}
	if sample, err = probe(ctx, conn); err != nil {
		return sample, err
	}
	w.policies.checkDepth(sample.Ready)
	if depth == glance && standby && c.lease.consumers.Load() != consumers {
		c.SampleNow() // the link may have been paused, which this replica must know before it takes over
	}
	sample.Parked, sample.Paused, sample.PauseNote = w.parked.queue.depth, w.pause.paused, w.pause.note.note
	switch {
	case !c.Idle() || feed != FeedStarved || sample.Ready > 0 || sample.Paused:
	case w.feed() == FeedStarved: // and whatever it does from now on stirs the link
		sample.Holds = max(w.idle.nextRoutine().Sub(began), SamplePeriod)
	default:
		c.Stir()
	}
	w.last, w.lastConn = sample, conn
	return sample, nil
}

// rests reports whether a glance would have nothing to look at.
func (w *watcher) rests() bool {
	return w.last.Holds > 0 && !w.watchesParked() && !w.watchesPause() && !w.queues.Link.OnDemand && len(w.events.stored) == 0
}

func (w *watcher) watchesParked() bool { return w.parked.mayLose() || w.parked.queue.expires }

// A pause nudges the consumer of the lease, and a standby has nothing to stop. Any other replica must look.
func (w *watcher) watchesPause() bool {
	return !w.queues.TakesLease() || w.queues.missesNudges.Load() || w.pause.queue.expires
}

func (w *watcher) lookAtOwnQueues(ctx context.Context, conn *amqp091.Conn, depth lookDepth, standby bool) error {
	c := w.queues
	if err := w.events.sync(ctx, conn); err != nil {
		return err
	}
	othersPark := standby || !c.TakesLease()
	if depth == thorough || depth == routine && othersPark || w.watchesParked() {
		if err := w.parked.look(ctx, conn); err != nil {
			return err
		}
	}
	if depth >= routine || w.watchesPause() {
		if err := w.pause.look(ctx, conn, depth == routine && !standby && !w.watchesPause()); err != nil {
			return err
		}
	}
	c.lease.paused.Store(w.pause.paused)
	if c.consumesActiveQueue() && (depth >= routine || standby) {
		if _, err := c.measure(ctx, conn, &w.active, 0); err != nil {
			return err
		}
		c.lease.consumers.Store(int64(w.active.consumers))
	}
	if c.Link.OnDemand && c.MayDeclare() {
		// The look keeps an unconsumed marker from a policy's `expires`. Other links seldom look again for a missing one.
		if _, err := c.measure(ctx, conn, &w.demandMarker, 0); err != nil {
			return err
		}
	}
	return nil
}
