package stream

import (
	"cmp"
	"context"
	"maps"
	"slices"

	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const (
	// segmentBytes is a little more than the default size of a segment. Each begins with a snapshot of
	// all that the stream tracks, so no search for names needs more.
	segmentBytes = 600 << 20
	// firstStretch is how many offsets a search looks at first. Each further stretch is twice the last.
	firstStretch = 64
	// searchCredit keeps a slow line busy where every chunk is one message.
	searchCredit = 1024
)

// history reads a stream back from its end, on a connection of its own.
type history struct {
	shelf
	endpoint *endpoint
}

func (e *endpoint) history(ctx context.Context) (history, error) {
	conn, err := e.open(ctx, listing)
	return history{shelf{conn, e.Name}, e}, err
}

func (h history) close() { h.conn.Close() }

// end returns an offset above all that was written before the call.
func (h history) end(ctx context.Context) (uint64, error) {
	next, err := h.locate(ctx, streamwire.Next, h.endpoint.patience)
	return next + 1, err
}

func (e *endpoint) end(ctx context.Context) (uint64, error) {
	h, err := e.history(ctx)
	if err != nil {
		return 0, err
	}
	defer h.close()
	end, err := h.end(ctx)
	return end, e.explain("find the end of", err)
}

// hasMessages asks for the oldest, since the newest may not be readable yet.
func (e *endpoint) hasMessages(ctx context.Context) (bool, error) {
	h, err := e.history(ctx)
	if err != nil {
		return false, err
	}
	defer h.close()
	_, found, err := h.conn.Peek(ctx, h.stream, streamwire.First)
	return found, e.explain("read", err)
}

// backwards visits the chunks below an offset, in stretches from the newest to the oldest, until visit has
// found what it needs or about budget bytes are read. It returns the lowest offset from which it saw all.
func (h history) backwards(ctx context.Context, end uint64, budget int, visit func(streamwire.Chunk) (enough bool)) (from uint64, err error) {
	enough := false
	for stretch := uint64(firstStretch); end > 0 && budget > 0 && !enough; stretch *= 2 {
		wanted, first := end-min(stretch, end), end
		if err := h.read(ctx, wanted, end, func(chunk streamwire.Chunk) {
			first, budget = min(first, chunk.First), budget-chunk.Size
			enough = visit(chunk) || enough
		}); err != nil {
			return end, err
		}
		if end = first; first > wanted { // retention has removed the rest
			break
		}
	}
	return end, nil
}

// read visits the chunks that hold the offsets from one to before another, which must have been written.
func (h history) read(ctx context.Context, from, end uint64, visit func(streamwire.Chunk)) (err error) {
	chunks, left := make(chan streamwire.Chunk), make(chan struct{})
	if err := h.conn.Subscribe(ctx, h.stream, streamwire.AtOffset(from), streamwire.Pass(chunks, left)); err != nil {
		return err
	}
	defer func() {
		close(left)
		err = cmp.Or(err, h.conn.Unsubscribe(ctx))
	}()
	for granted, wanted := 0, 1; ; granted-- {
		if granted <= wanted/2 {
			if err := h.conn.Credit(wanted - granted); err != nil {
				return err
			}
			granted = wanted
		}
		chunk, err := h.conn.Await(ctx, chunks, h.endpoint.patience)
		if err != nil || chunk.First >= end {
			return err
		}
		if visit(chunk); chunk.End >= end {
			return nil
		}
		// About as many chunks as are left, so that little is read twice.
		wanted = int(min((end-chunk.End)/max(chunk.End-chunk.First, 1)+1, uint64(2*wanted), searchCredit))
	}
}

// identities lists the links that have stored a position in a stream, or published to it.
func (e *endpoint) identities(ctx context.Context) ([]identity, error) {
	h, err := e.history(ctx)
	if err != nil {
		return nil, err
	}
	defer h.close()
	found := map[identity]bool{}
	end, err := h.end(ctx)
	if err == nil {
		_, err = h.backwards(ctx, end, segmentBytes, func(chunk streamwire.Chunk) bool {
			for tracked := range chunk.Tracked() {
				if id, ok := identityIn(tracked); ok {
					found[id] = true
				}
			}
			return chunk.IsSnapshot()
		})
	}
	byName := func(a, b identity) int { return cmp.Compare(a.producer(), b.producer()) }
	return slices.SortedFunc(maps.Keys(found), byName), e.explain("look for other links in", err)
}
