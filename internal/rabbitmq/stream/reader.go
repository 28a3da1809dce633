package stream

import (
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
	*feed
	inbox     engine.Inbox
	chunkSize float64 // messages in a recent large chunk; 0 before the first
}

func (r *reader) run(ctx context.Context) error {
	if err := r.await(ctx, 0, func() { r.begun = true }); err != nil {
		return err
	}
	if !r.source.mirrored() {
		if err := r.book.store(ctx, r.book.entry(entryReach), unbounded); err != nil {
			return r.source.endpoint.explain("store the link's position in", err)
		}
	}
	for {
		conn, err := r.source.endpoint.open(ctx, consuming)
		if err != nil {
			return err
		}
		before := r.next // which only this goroutine changes once reading has begun
		err = r.follow(ctx, conn)
		if r.next == before || ctx.Err() != nil {
			return r.source.endpoint.explain("read", err)
		}
	}
}

// follow delivers from one subscription until it fails, and closes its connection.
func (r *reader) follow(ctx context.Context, conn *streamwire.Conn) error {
	defer conn.Close()
	chunks, left := make(chan streamwire.Chunk), make(chan struct{})
	defer close(left)
	if err := r.subscribe(ctx, conn, streamwire.Pass(chunks, left)); err != nil {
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
			if err := r.deliver(ctx, chunk); err != nil {
				return err
			}
		case <-r.wake:
			r.reportStops()
		case <-conn.Done():
			return conn.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// subscribe checks the mark afterwards, when a deletion could no longer pass unnoticed.
func (r *reader) subscribe(ctx context.Context, conn *streamwire.Conn, handler func(streamwire.Chunk)) error {
	if err := conn.Subscribe(ctx, r.book.stream, streamwire.AtOffset(r.next), handler); err != nil {
		return err
	}
	now, _, err := shelf{conn, r.book.stream}.load(ctx, markName(ownName(r.source.link)))
	if err == nil && mark(now) != r.book.mark {
		return errors.New("it was deleted and created again")
	}
	return err
}

// credit returns how many chunks hold about as many messages as the link wants.
func (r *reader) credit() int {
	if r.chunkSize == 0 {
		return minCredit
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return min(minCredit+int(float64(r.want)/r.chunkSize), maxCredit)
}

func (r *reader) deliver(ctx context.Context, chunk streamwire.Chunk) error {
	if chunk.First > r.next {
		missing := chunk.First - r.next
		r.source.journal.Gap(fmt.Sprintf("retention removed offsets %d to %d of %s before they were read",
			r.next, chunk.First-1, r.source.endpoint), int64(missing))
		r.change(func() { r.next, r.unsaved = chunk.First, true })
	}
	if chunk.HasMessages() {
		r.chunkSize = max(float64(chunk.End-chunk.First), r.chunkSize*7/8)
	}
	for record := range chunk.Records(r.next, r.source.endpoint.chunkLimit) {
		delivery, err := r.prepare(ctx, record, chunk)
		if err != nil {
			return err
		}
		if err := r.await(ctx, len(record.Data), func() {
			r.unsettled.add(record.Offset, chunk.Time)
			r.next = record.End
			r.held += int64(len(record.Data))
		}); err != nil {
			return err
		}
		r.inbox.Deliver(delivery)
	}
	// Passing the broker's own chunks is not worth saving: each save writes another.
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next = max(r.next, chunk.End)
	return nil
}

func (r *reader) prepare(ctx context.Context, record streamwire.Record, chunk streamwire.Chunk) (delivery engine.Delivery, err error) {
	delivery = newDelivery(r.book.stream, record)
	delivery.Redelivered = record.Offset < r.reach
	m := delivery.Message.(*message)
	m.mark = r.book.mark
	if h := r.homecoming.Load(); h != nil {
		m.replaced, err = h.replaced(ctx, m, chunk)
	}
	return delivery, err
}

// await calls take, with the lock held, once the link has room for a message. One that is larger than
// the link's whole bound goes alone.
func (r *reader) await(ctx context.Context, size int, take func()) error {
	for {
		r.mu.Lock()
		room := r.stops == 0 && r.unsettled.len() < r.want &&
			(r.held == 0 || r.held+int64(size) <= r.source.link.MaxInflightBytes)
		if room {
			take()
		}
		r.mu.Unlock()
		if room {
			return nil
		}
		if r.reportStops() {
			continue
		}
		select {
		case <-r.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *reader) reportStops() bool {
	r.mu.Lock()
	stops := r.stops
	r.stops = 0
	r.mu.Unlock()
	for range stops {
		r.inbox.Stopped()
	}
	return stops > 0
}
