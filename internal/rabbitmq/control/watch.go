package control

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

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
	sampleLoop(ctx, c.sampleNow, c.Link.ReconnectDelay, func() (engine.Sample, error) { return w.look(ctx, probe) }, report)
}

// sampleLoop reports a look in each SamplePeriod, and at once on a signal. After a failure it backs off, up to maxDelay.
func sampleLoop(ctx context.Context, now wake.Signal, maxDelay time.Duration, look func() (engine.Sample, error), report func(engine.Sample)) {
	retry := backoff.Backoff{Ceiling: max(maxDelay, SamplePeriod)}
	for {
		next := time.Now().Add(SamplePeriod)
		sample, err := look()
		if ctx.Err() != nil {
			return
		}
		if sample.Inferred {
			next = wake.Align(next)
		}
		if err == nil {
			retry.Reset()
		} else {
			sample, next = engine.Sample{Err: err}, time.Now().Add(retry.Next())
		}
		report(sample)
		select {
		case <-time.After(time.Until(next)):
		case <-now:
		case <-ctx.Done():
			return
		}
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
	arguments := QueueArguments(c.Link)
	return &watcher{
		queues:       c,
		redialer:     amqp091.Redialer{Connector: c.Connector("watch")},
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

// watchedQueue is the last look at one of the link's own queues.
type watchedQueue struct {
	name             string
	arguments        amqp.Table
	looks            int
	depth, consumers int
	wasMissing       bool
	expires          bool // it has vanished before, as under a policy's `expires`, which only frequent looks hold off
	due              time.Time
}

// look takes one sample. While the link is idle, most looks leave out what the link would hear of anyway.
func (w *watcher) look(ctx context.Context, probe Probe) (sample engine.Sample, err error) {
	conn, err := w.redialer.Conn(ctx)
	if err != nil {
		return sample, err
	}
	c, feed := w.queues, w.feed()
	standby, consumers := c.standby.Load(), c.lease.consumers.Load()
	undisturbed := !c.sampleAsked.Swap(false) && conn == w.lastConn && !w.last.Paused
	full := w.idle.full(c.now(), undisturbed && (standby && consumers > 0 || feed >= FeedQuiet && w.last.Ready == 0))
	w.lastConn = nil

	w.policies.update(ctx, conn.Version())
	// The link's own queues come first, so that the depth is fresh when it is reported, but they are
	// declared only beside a source that exists.
	if w.parked.queue.looks == 0 {
		if _, err = probe(ctx, conn); err != nil {
			return sample, err
		}
	}
	if err = w.lookAtOwnQueues(ctx, conn, full, standby); err != nil {
		return sample, err
	}
	if !full && feed == FeedStarved {
		sample = w.last
		sample.Inferred = true
	} else if sample, err = probe(ctx, conn); err != nil {
		return sample, err
	}
	w.policies.checkDepth(sample.Ready)
	if !full && standby && c.lease.consumers.Load() != consumers {
		c.SampleNow() // the link may have been paused, which this replica must know before it takes over
	}
	sample.Parked, sample.Paused, sample.PauseNote = w.parked.queue.depth, w.pause.paused, w.pause.note.note
	w.last, w.lastConn = sample, conn
	return sample, nil
}

func (w *watcher) lookAtOwnQueues(ctx context.Context, conn *amqp091.Conn, full, standby bool) error {
	c := w.queues
	if err := w.events.sync(ctx, conn); err != nil {
		return err
	}
	if full || w.parked.mayLose() || w.parked.queue.expires {
		if err := w.parked.look(ctx, conn); err != nil {
			return err
		}
	}
	// A pause nudges the holder of the lease, and a standby has nothing to stop. Without a lease, there is nobody to nudge.
	if full || !c.TakesLease() || w.pause.queue.expires {
		if err := w.pause.look(ctx, conn); err != nil {
			return err
		}
	}
	c.lease.paused.Store(w.pause.paused)
	if c.consumesActiveQueue() && (full || standby) {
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

// measure looks at one of the link's own queues if that is due, and declares it if it is missing.
func (c *ControlQueues) measure(ctx context.Context, conn *amqp091.Conn, q *watchedQueue, period time.Duration) (measured bool, err error) {
	if c.now().Before(q.due) {
		return false, nil
	}
	state, err := conn.Queue(ctx, q.name)
	missing := amqp091.IsQueueAbsent(err)
	if missing && c.MayDeclare() {
		if err = Declare(ctx, conn, q.name, q.arguments); amqp091.Code(err) != 0 {
			c.Reporter.Notice(err.Error())
		}
	}
	if err != nil && amqp091.Code(err) == 0 {
		return false, err
	}
	if err != nil {
		period = MissingQueuePeriod // the link can move messages without it
	}
	q.due = c.now().Add(period - SamplePeriod/2)
	if err != nil && !missing && !amqp091.IsAccessRefused(err) {
		q.consumers, q.due = 0, c.now().Add(SamplePeriod) // the queue is unavailable, which says nothing of its depth
		return false, nil
	}
	q.expires = q.expires || missing && q.looks > 0 && c.MayDeclare()
	q.looks++
	q.depth, q.consumers, q.wasMissing = state.Messages, state.Consumers, missing
	return true, nil
}
