package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/wanbridge/wanbridge/internal/engine"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const (
	// minCredit keeps a chunk on its way while another is being delivered.
	minCredit = 2
	// maxCredit is the most that one frame can grant.
	maxCredit = 1<<15 - 1
)

// reader turns a stream's chunks into a feed's deliveries. While the link has no room it stops reading
// its connection, so it holds two chunks at most whatever their size and the credit. That connection
// serves nothing else, and losing it costs nothing: the reader subscribes again where it was.
type reader struct {
	feed      *feed // once reading has begun only the reader changes feed.next, so it reads that without the lock
	inbox     engine.Inbox
	chunkSize float64 // messages in a recent large chunk; 0 before the first
}

func (r *reader) run(ctx context.Context) error {
	f, from := r.feed, r.feed.source.endpoint
	if err := r.awaitRoom(ctx, 0, func() { f.begun = true }); err != nil {
		return err
	}
	if !f.source.deduplicated { // after a crash, any message may have been sent
		if err := f.stored.store(ctx, entrySentBelow, maxStored); err != nil {
			return from.explain(storePosition, err)
		}
	}
	for f.next < f.stopAt.Load() {
		conn, err := from.open(ctx, consuming)
		if err != nil {
			return err
		}
		before := f.next
		err = r.consume(ctx, conn)
		if err != nil && f.next == before || ctx.Err() != nil {
			return from.explain("read", cmp.Or(err, ctx.Err()))
		}
	}
	return r.rest(ctx)
}

// consume delivers from one subscription until it fails or reaches from.end, and closes its connection.
func (r *reader) consume(ctx context.Context, conn *streamwire.Conn) error {
	defer conn.Close()
	r.feed.reading.Store(conn)
	defer r.feed.reading.Store(nil)
	chunks, done := make(chan streamwire.Chunk), make(chan struct{})
	defer close(done)
	if err := r.subscribe(ctx, conn, streamwire.SendUntil(chunks, done)); err != nil {
		return err
	}
	for granted := 0; ; {
		// Credit goes out in steps, or a stream of one-message chunks would take a frame back for each.
		if target := r.credit(); target-granted > target/8 {
			if err := conn.Credit(target - granted); err != nil {
				return err
			}
			granted = target
		}
		select {
		case chunk := <-chunks:
			granted--
			if err := r.deliver(ctx, chunk); err != nil || r.feed.next >= r.feed.stopAt.Load() {
				return err
			}
		case <-r.feed.wake:
			r.reportStops()
		case <-conn.Done():
			return conn.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// subscribe checks the stream's id only after subscribing, since from then on a deletion ends the connection.
func (r *reader) subscribe(ctx context.Context, conn *streamwire.Conn, handler func(streamwire.Chunk)) error {
	s := r.feed.source
	if err := conn.Subscribe(ctx, s.endpoint.Name, streamwire.AtOffset(r.feed.next), handler); err != nil {
		return err
	}
	id, _, err := offsetStore{conn, s.endpoint.Name}.streamID(ctx, ownName(s.link))
	if err == nil && id != r.feed.stored.key.id {
		return errors.New("it was deleted and created again")
	}
	return err
}

// credit returns how many chunks hold about as many messages as the link wants.
func (r *reader) credit() (chunks int) {
	if r.chunkSize > 0 {
		r.feed.locked(func() { chunks = int(float64(r.feed.want) / r.chunkSize) })
	}
	return min(minCredit+chunks, maxCredit)
}

func (r *reader) deliver(ctx context.Context, chunk streamwire.Chunk) (err error) {
	f, from := r.feed, r.feed.source.endpoint
	f.tracked.observe(chunk)
	stopAt := f.findEnd(chunk)
	if first := min(chunk.First, stopAt); first > f.next {
		f.source.reporter.Gap(fmt.Sprintf("retention removed offsets %d to %d of %s before they were read", f.next, first-1, from), int64(first-f.next))
		f.change(func() { f.next, f.unsaved = first, true })
	}
	if chunk.HasMessages() {
		r.chunkSize = max(float64(chunk.End-chunk.First), r.chunkSize*7/8)
	}
	for record := range chunk.Records(f.next, from.chunkLimit) {
		if record.Offset >= stopAt {
			break
		}
		m, undecodable := newMessage(from.Name, f.stored.key.id, record)
		if echoes := f.echoes.Load(); echoes != nil {
			if m.fromReplaced, err = echoes.fromReplaced(ctx, m, chunk); err != nil {
				return err
			}
		}
		d := engine.Delivery{Message: m, Overhead: m.overhead(), Tag: m.id, Undecodable: undecodable, Redelivered: record.Offset < f.sentBelow}
		if err := r.awaitRoom(ctx, d.Cost(), func() {
			f.unsettled.add(record.Offset, chunk.Time)
			f.next = record.End
		}); err != nil {
			return err
		}
		r.inbox.Deliver(d)
	}
	// Passing a chunk of stored offsets is not worth a save, which would write another such chunk.
	f.locked(func() { f.next = max(f.next, min(chunk.End, stopAt)) })
	return nil
}

// awaitRoom calls take, with the feed locked, once the link has room for a message of that cost.
func (r *reader) awaitRoom(ctx context.Context, cost int, take func()) error {
	for f := r.feed; ; {
		f.mu.Lock()
		room := f.stops == 0 && f.unsettled.len() < f.want && f.share.Take(cost)
		if room {
			take()
		}
		f.mu.Unlock()
		if room {
			return nil
		}
		if r.reportStops() {
			continue
		}
		select {
		case <-f.wake:
		case <-f.share.Changed():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// reportStops tells the inbox of each Want(0) since the last call, and reports whether there was one.
func (r *reader) reportStops() bool {
	var stops int
	r.feed.locked(func() { stops, r.feed.stops = r.feed.stops, 0 })
	for range stops {
		r.inbox.Stopped()
	}
	return stops > 0
}
