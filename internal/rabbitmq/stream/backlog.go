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
func (s *source) Watch(ctx context.Context, report func(engine.Sample)) {
	w := backlogWatcher{source: s}
	defer w.disconnect()
	s.control.Watch(ctx, func(ctx context.Context, _ *amqp091.Conn) (engine.Sample, error) {
		sample, err := w.sample(ctx)
		if err != nil {
			w.disconnect()
		}
		return sample, err
	}, nil, func(sample engine.Sample) { report(w.fenced.apply(sample)) })
}

// backlogWatcher measures the backlog in offsets, and its age by the time in its first chunk. Either can
// take reading a chunk, so the watcher remembers what it last read at the head and at the tail.
type backlogWatcher struct {
	source *source
	conn   *streamwire.Conn
	seen   streamwire.Stats // at the sample before

	stopAt uint64 // the time in from.end as an offset, or 0 until a chunk shows it
	fenced fenceReport

	head struct {
		offset  uint64
		written time.Time
	}
	tail struct {
		stats streamwire.Stats
		end   uint64
	}
}

func (w *backlogWatcher) disconnect() {
	if w.conn != nil {
		w.conn.Close()
	}
	*w = backlogWatcher{source: w.source, fenced: w.fenced}
}

func (w *backlogWatcher) sample(ctx context.Context) (sample engine.Sample, err error) {
	from := w.source.endpoint
	if w.conn == nil {
		if w.conn, err = from.open(ctx, watching); err != nil {
			return sample, err
		}
	}
	began := time.Now()
	now, _, err := offsetStore{w.conn, from.Name}.streamID(ctx, ownName(w.source.link))
	sample.CallTime = time.Since(began)
	switch f := w.source.latest.Load(); {
	case err != nil:
	case w.source.standby.Load():
		w.fenced = fenceReport{} // only the active replica looks for a fence
	case f == nil || f.stored.key.id != now:
		err = errors.New("the link has no position in it yet")
	default:
		if sample.Ready, sample.Oldest, err = w.backlog(ctx, f); err == nil {
			sample.Condition = f.endCondition(sample, time.Now())
			err = w.fenced.update(ctx, searcher{w.conn, from}, f)
		}
	}
	return sample, from.explain("measure", err)
}

func (w *backlogWatcher) backlog(ctx context.Context, f *feed) (ready int, oldest time.Time, err error) {
	first, end, err := w.bounds(ctx)
	if err == nil {
		end, err = w.cutAtEnd(ctx, f, end)
	}
	if err != nil {
		return 0, oldest, err
	}
	next, oldest := f.backlogStart()
	next = max(next, first)
	if next >= end {
		return 0, oldest, nil
	}
	if oldest.IsZero() {
		if oldest, err = w.writtenAt(ctx, next); err != nil || oldest.IsZero() {
			return 0, oldest, err // only chunks of stored offsets are left
		}
	}
	return int(end - next), oldest, nil
}

// bounds returns the stream's first offset and the one after its last message. A broker says only where
// its newest chunk starts, which will do while the stream is growing. Once it is not, that chunk is read.
func (w *backlogWatcher) bounds(ctx context.Context) (first, end uint64, err error) {
	if !w.conn.Broker.Version.AtLeast(3, 11) {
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

// writtenAt returns the time of the first message from an offset on, or zero if there is none.
func (w *backlogWatcher) writtenAt(ctx context.Context, offset uint64) (time.Time, error) {
	if w.head.offset != offset || w.head.written.IsZero() {
		chunk, _, err := w.conn.Peek(ctx, w.source.endpoint.Name, streamwire.AtOffset(offset))
		if err != nil {
			return time.Time{}, err
		}
		w.head.offset, w.head.written = offset, chunk.Time
	}
	return w.head.written, nil
}
