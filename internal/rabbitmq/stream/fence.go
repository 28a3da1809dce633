package stream

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/health"
)

// fencePeriod bounds how late a link that is connected notices a promotion, or its end.
const fencePeriod = 2 * time.Second

// fence is what a Mirror has found at a destination that was promoted.
type fence struct {
	promoted time.Time
	lastID   uint64 // the last that the destination has from the link
	cluster  string // the name that the destination reports
}

// promotedAt returns zero if no fence stands.
func promotedAt(stored uint64) time.Time {
	if stored &^= bias; stored == 0 {
		return time.Time{}
	}
	return time.UnixMilli(int64(stored))
}

// lookForFence tells the source's watcher what it finds.
func (m *Mirror) lookForFence(ctx context.Context, destination offsetStore, f *feed, stored uint64) (err error) {
	found := &fence{promoted: promotedAt(stored), cluster: destination.conn.Broker.Cluster}
	if found.promoted.IsZero() {
		found = nil
	} else if found.lastID, err = destination.conn.QuerySequence(ctx, destination.stream, f.stored.key.producer()); err != nil {
		return err
	}
	if before := m.source.fence.Swap(found); (before == nil) != (found == nil) {
		m.source.control.SampleNow()
	}
	return nil
}

// waitWhileFenced keeps a link that connects from writing anything to a promoted destination.
func (m *Mirror) waitWhileFenced(ctx context.Context, destination offsetStore, f *feed) error {
	for {
		stored, _, err := destination.load(ctx, fenceName(m.link.From))
		if err == nil {
			err = m.lookForFence(ctx, destination, f, stored)
		}
		if err != nil || stored == 0 {
			return m.to.explain(readPosition, err)
		}
		if !backoff.Sleep(ctx, fencePeriod) {
			return ctx.Err()
		}
	}
}

// watchFence looks for a fence until a publisher's connection ends. It asks nothing while confirms
// have stopped, since the watchdog would take the bytes for progress.
func (m *Mirror) watchFence(p *publisher, f *feed) {
	ctx := p.conn.Context()
	for before := uint64(0); backoff.Sleep(ctx, fencePeriod); {
		confirmed, waiting := p.progress()
		if waiting && confirmed == before {
			continue
		}
		before = confirmed
		if stored, _, err := p.conn.AwaitOffset(m.to.Name, fenceName(m.link.From)); err == nil {
			_ = m.lookForFence(ctx, offsetStore{p.conn, m.to.Name}, f, stored) // the next look tries again
		}
	}
}

// fenceReport turns a fence into a pause, and counts the messages that it holds back.
type fenceReport struct {
	note    health.PauseNote // zero without a fence
	key     positionKey
	waiting waitingCount
}

func (r *fenceReport) update(ctx context.Context, s searcher, f *feed) error {
	found, to := f.source.fence.Load(), f.source.link.To.Endpoint
	if found == nil {
		*r = fenceReport{}
		return nil
	}
	if from := max(found.lastID, f.position().scan); r.note.By == "" || r.key != f.stored.key || r.waiting.from != from {
		r.key, r.waiting = f.stored.key, waitingCount{from: from, next: from, echoes: new(departuresFrom(to, found.cluster))}
	}
	err := r.waiting.extend(ctx, s, sampleBudget)
	r.note = health.PauseNote{By: "wanbridge promote", Time: found.promoted, Reason: fmt.Sprintf("%s has taken over, and %s never crossed", to.Cluster.Name, r.waiting)}
	return err
}

// apply leaves an operator's own pause as it is.
func (r *fenceReport) apply(sample engine.Sample) engine.Sample {
	if r.note.By != "" && sample.Err == nil && !sample.Paused {
		sample.Paused, sample.PauseNote = true, r.note
	}
	return sample
}
