package stream

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const noEnd = math.MaxUint64

func (f *feed) endEntry() string {
	return entryEnd + strconv.FormatInt(f.source.link.From.End.Time.UnixMilli(), 10)
}

// loadEnd sets the offset at which the feed stops, where that is known.
func (f *feed) loadEnd(ctx context.Context) error {
	end := f.source.link.From.End
	f.stopAt.Store(cmp.Or(end.Offset, noEnd))
	if end.Time.IsZero() {
		return nil
	}
	offset, found, err := f.stored.load(ctx, f.endEntry())
	if found {
		f.stopAt.Store(offset)
	}
	return err
}

// findEnd returns the offset at which the feed stops, which for a time is the first chunk from then on. That offset
// is stored, or a link that has ended would report a gap once retention has removed the chunk.
func (f *feed) findEnd(chunk streamwire.Chunk) uint64 {
	if end := f.source.link.From.End.Time; !end.IsZero() && f.stopAt.Load() == noEnd && !chunk.Time.Before(end) {
		f.stopAt.Store(chunk.First)
		f.stored.send(f.endEntry(), chunk.First)
	}
	return f.stopAt.Load()
}

// rest is what a reader does from the end on: it only answers the link's stops.
func (r *reader) rest(ctx context.Context) error {
	r.feed.locked(func() { r.feed.unsaved = true })
	for {
		r.reportStops()
		select {
		case <-r.feed.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// cutAtEnd keeps what lies beyond from.end out of the backlog.
func (w *backlogWatcher) cutAtEnd(ctx context.Context, f *feed, streamEnd uint64) (uint64, error) {
	if end := w.source.link.From.End.Time; !end.IsZero() && w.stopAt == 0 && f.stopAt.Load() == noEnd {
		chunk, _, err := w.conn.Peek(ctx, w.source.endpoint.Name, streamwire.AtTime(end))
		if err != nil {
			return 0, err
		}
		w.stopAt = chunk.First
	}
	return min(streamEnd, f.stopAt.Load(), cmp.Or(w.stopAt, noEnd)), nil
}

// endCondition says that the link has settled all before from.end. A quiet stream has no chunk to show that a time has passed.
func (f *feed) endCondition(sample engine.Sample, now time.Time) engine.Condition {
	end := f.source.link.From.End.Time
	reached := f.position().scan >= f.stopAt.Load()
	if !reached && (end.IsZero() || now.Before(end) || sample.Ready > 0 || !sample.Oldest.IsZero()) {
		return engine.Condition{}
	}
	return engine.Condition{State: engine.Running, Reason: "finished: the link has reached from.end", Remedy: "Remove the link from the file, then run `wanbridge prune`."}
}
