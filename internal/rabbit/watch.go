package rabbit

import (
	"context"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/broker"
	"github.com/wanbridge/wanbridge/internal/engine"
)

const (
	samplePeriod = time.Second
	// absentPeriod spaces out the looks for a queue that is missing and cannot be declared.
	absentPeriod = 30 * time.Second
)

// Probe measures a source. It fills in all of a sample but Parked and Paused.
type Probe func(ctx context.Context, conn *broker.Conn) (engine.Sample, error)

// Watch implements engine.Source.Watch around a probe. Its connection neither consumes nor
// publishes, so nothing can pause or block it.
func (h *Home) Watch(ctx context.Context, probe Probe, report func(engine.Sample)) {
	w := watcher{
		home:      h,
		connector: h.Connector("watch"),
		events:    eventRecord{home: h},
		parked:    ownQueue{name: ParkedQueue(h.link.Name)},
		pause:     ownQueue{name: PauseQueue(h.link.Name)},
		active:    ownQueue{name: activeQueue(h.link.Name)},
	}
	defer w.disconnect()
	defer w.events.close(ctx)
	retry := backoff.Backoff{Ceiling: max(h.link.ReconnectDelay, samplePeriod)}
	for {
		next := time.Now().Add(samplePeriod)
		sample, err := w.look(ctx, probe)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			retry.Reset()
		} else {
			sample, next = engine.Sample{Err: err}, time.Now().Add(retry.Next())
		}
		report(sample)
		select {
		case <-time.After(time.Until(next)):
		case <-h.opened:
		case <-ctx.Done():
			return
		}
	}
}

type watcher struct {
	home                  *Home
	connector             *broker.Connector
	conn                  *broker.Conn
	events                eventRecord
	parked, pause, active ownQueue
	unpaused              int // looks in a row that found the pause queue empty
}

// ownQueue is the last look at one of the link's own queues.
type ownQueue struct {
	name             string
	depth, consumers int
	due              time.Time
}

func (w *watcher) look(ctx context.Context, probe Probe) (sample engine.Sample, err error) {
	if w.conn != nil {
		select {
		case <-w.conn.Done():
			w.disconnect()
		default:
		}
	}
	if w.conn == nil {
		if w.conn, err = w.connector.Connect(ctx); err != nil {
			return sample, err
		}
	}
	// The link's own queues come first, so that the depth is fresh when it is reported, but they are
	// declared only beside a source that exists.
	if w.pause.due.IsZero() {
		if _, err = probe(ctx, w.conn); err != nil {
			return sample, err
		}
	}
	if err = w.events.sync(ctx, w.conn); err != nil {
		return sample, err
	}
	if err = w.measure(ctx, &w.parked, 2*samplePeriod); err != nil {
		return sample, err
	}
	if err = w.measure(ctx, &w.pause, 0); err != nil {
		return sample, err
	}
	if w.home.announces() {
		if err = w.measure(ctx, &w.active, 0); err != nil {
			return sample, err
		}
		w.home.consumers.Store(int64(w.active.consumers))
	}
	// One empty look does not end a pause: a quorum queue looks empty while it elects a leader.
	if w.unpaused++; w.pause.depth > 0 {
		w.unpaused = 0
	}
	w.home.paused.Store(w.unpaused == 0 || w.unpaused == 1 && w.home.paused.Load())

	sample, err = probe(ctx, w.conn)
	sample.Parked, sample.Paused = w.parked.depth, w.home.paused.Load()
	return sample, err
}

// measure looks at one of the link's own queues if that is due, and declares it if it is missing.
func (w *watcher) measure(ctx context.Context, q *ownQueue, period time.Duration) error {
	if time.Now().Before(q.due) {
		return nil
	}
	state, err := w.conn.Queue(ctx, q.name)
	if isMissing(err) && w.home.mayDeclare() {
		err = Declare(ctx, w.conn, q.name, OwnArguments(w.home.link))
		if broker.Code(err) != 0 {
			w.home.journal.Notice(err.Error())
		}
	}
	switch {
	case err == nil:
		q.depth, q.consumers, q.due = state.Messages, state.Consumers, time.Now().Add(period-samplePeriod/2)
	case broker.Code(err) != 0: // the link can move messages without it
		q.consumers, q.due = 0, time.Now().Add(absentPeriod)
	default:
		return err
	}
	return nil
}

func (w *watcher) disconnect() {
	if w.conn != nil {
		w.conn.Close()
		w.conn = nil
	}
}
