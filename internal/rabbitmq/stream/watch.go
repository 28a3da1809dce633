package stream

import (
	"context"
	"errors"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// Watch adds the stream's backlog to each sample of the link's queues.
func (s *Source) Watch(ctx context.Context, report func(engine.Sample)) {
	w := watcher{source: s}
	defer w.disconnect()
	s.home.Watch(ctx, func(ctx context.Context, _ *amqp091.Conn) (engine.Sample, error) {
		sample, err := w.look(ctx)
		if err != nil {
			w.disconnect()
		}
		return sample, err
	}, report)
}

// watcher measures a backlog in offsets, and its age by the time in the chunk that it starts with. Both
// can take reading a chunk, so it remembers the last that it read for each.
type watcher struct {
	source *Source
	conn   *streamwire.Conn
	seen   streamwire.Stats // at the sample before

	head struct {
		offset  uint64
		written time.Time
	}
	tail struct {
		stats streamwire.Stats
		end   uint64
	}
}

func (w *watcher) disconnect() {
	if w.conn != nil {
		w.conn.Close()
	}
	*w = watcher{source: w.source}
}

func (w *watcher) look(ctx context.Context) (sample engine.Sample, err error) {
	source := w.source.endpoint
	if w.conn == nil {
		if w.conn, err = source.open(ctx, watching); err != nil {
			return sample, err
		}
	}
	began := time.Now()
	now, _, err := shelf{w.conn, source.Name}.load(ctx, markName(ownName(w.source.link)))
	sample.CallTime = time.Since(began)
	switch f := w.source.latest.Load(); {
	case err != nil, w.source.standby.Load():
	case f == nil || f.book.mark != mark(now):
		err = errors.New("the link has no position in it yet")
	default:
		sample.Ready, sample.Oldest, err = w.backlog(ctx, f)
	}
	return sample, source.explain("measure", err)
}

func (w *watcher) backlog(ctx context.Context, f *feed) (ready int, oldest time.Time, err error) {
	first, end, err := w.bounds(ctx)
	if err != nil {
		return 0, oldest, err
	}
	next, oldest := f.front()
	next = max(next, first)
	if next >= end {
		return 0, oldest, nil
	}
	if oldest.IsZero() {
		if oldest, err = w.written(ctx, next); err != nil || oldest.IsZero() {
			return 0, oldest, err // what is left is the broker's own chunks
		}
	}
	return int(end - next), oldest, nil
}

// front returns the first offset that the link does not hold, and when the oldest that it does was written.
func (f *feed) front() (next uint64, oldest time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.life.Err() != nil {
		return f.position().scan, oldest
	}
	_, oldest, _ = f.unsettled.oldest()
	return f.next, oldest
}

// bounds returns the stream's first offset and the one after its last message. A broker says only where
// its newest chunk starts, which will do while the stream is growing. Once it is not, that chunk is read.
func (w *watcher) bounds(ctx context.Context) (first, end uint64, err error) {
	if !w.conn.Broker.AtLeast(3, 11) {
		last, _, err := w.conn.Peek(ctx, w.source.endpoint.Name, streamwire.Last)
		return 0, last.End, err
	}
	stats, err := w.conn.Stats(ctx, w.source.endpoint.Name)
	if err != nil {
		return 0, 0, err
	}
	first, growing := uint64(max(stats.First, 0)), stats != w.seen
	if w.seen = stats; growing {
		return first, uint64(stats.Committed + 1), nil
	}
	if stats != w.tail.stats || w.tail.end == 0 {
		last, _, err := w.conn.Peek(ctx, w.source.endpoint.Name, streamwire.Last)
		if err != nil {
			return 0, 0, err
		}
		w.tail.stats, w.tail.end = stats, last.End
	}
	return first, w.tail.end, nil
}

// written returns the time of the first message from an offset on, or zero if there is none.
func (w *watcher) written(ctx context.Context, offset uint64) (time.Time, error) {
	if w.head.offset != offset || w.head.written.IsZero() {
		chunk, _, err := w.conn.Peek(ctx, w.source.endpoint.Name, streamwire.AtOffset(offset))
		if err != nil {
			return time.Time{}, err
		}
		w.head.offset, w.head.written = offset, chunk.Time
	}
	return w.head.written, nil
}
