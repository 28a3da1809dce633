package stream

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const (
	// searchBudget is a little more than the default size of a segment. Each segment begins with a snapshot of
	// all that the stream tracks, so no search for names needs more.
	searchBudget = 600 << 20
	// firstStretch is how many offsets a search looks at first. Each further stretch is twice the last.
	firstStretch = 64
	// searchCredit keeps a slow line busy where every chunk is one message.
	searchCredit = 1024
	// searchBurst bounds the credit by time too. A broker reads neither a command nor a heartbeat until it
	// has spent all credit, and a busy one can take many seconds over a thousand chunks.
	searchBurst = 2 * time.Second
)

// searcher reads chunks of a stream for what no command of the protocol tells. Its connection has no other subscription.
type searcher struct {
	conn     *streamwire.Conn
	endpoint *endpoint
}

// search runs a searcher on a connection of its own. The action is for the error, as in explain.
func (e *endpoint) search(ctx context.Context, action string, run func(searcher) error) error {
	conn, err := e.open(ctx, listing)
	if err != nil {
		return err
	}
	defer conn.Close()
	return e.explain(action, run(searcher{conn, e}))
}

// hasMessages asks for the oldest message, since the newest may not be readable yet.
func (e *endpoint) hasMessages(ctx context.Context) (found bool, err error) {
	err = e.search(ctx, "read", func(s searcher) (err error) {
		_, found, err = s.conn.Peek(ctx, e.Name, streamwire.First)
		return err
	})
	return found, err
}

// positionKeys lists the links that have stored a position in a stream, or published to it.
func (e *endpoint) positionKeys(ctx context.Context) ([]positionKey, error) {
	found := map[positionKey]bool{}
	err := e.search(ctx, findLinks, func(s searcher) error {
		_, err := s.backwards(ctx, func(chunk streamwire.Chunk) bool {
			for tracked := range chunk.Tracking() {
				if key, ok := parseKey(tracked.Name); ok {
					found[key] = true
				}
			}
			return chunk.IsSnapshot()
		})
		return err
	})
	return slices.SortedFunc(maps.Keys(found), func(a, b positionKey) int { return cmp.Compare(a.producer(), b.producer()) }), err
}

// end returns an offset above all that was written before the call.
func (s searcher) end(ctx context.Context) (uint64, error) {
	next, err := offsetStore{s.conn, s.endpoint.Name}.locate(ctx, streamwire.Next, s.endpoint.timeout)
	return next + 1, err
}

// tail is end for a search that must not write to the stream. Only a broker before 3.11 needs the write.
func (s searcher) tail(ctx context.Context) (uint64, error) {
	if !s.conn.Broker.Version.AtLeast(3, 11) {
		return s.end(ctx)
	}
	stats, err := s.conn.Stats(ctx, s.endpoint.Name)
	return uint64(stats.Committed + 1), err
}

// messagesEnd returns an end up to which a read visits every chunk of messages. It never writes to the stream.
func (s searcher) messagesEnd(ctx context.Context) (uint64, error) {
	if s.conn.Broker.Version.AtLeast(3, 11) {
		return s.tail(ctx)
	}
	last, _, err := s.conn.Peek(ctx, s.endpoint.Name, streamwire.Last)
	return last.End, err
}

// backwards visits the stream's chunks, in stretches from the newest to the oldest, until visit has found what it
// needs or about searchBudget bytes are read. It returns the lowest offset from which it saw every chunk.
func (s searcher) backwards(ctx context.Context, visit func(streamwire.Chunk) (enough bool)) (from uint64, err error) {
	end, err := s.end(ctx)
	if err != nil {
		return end, err
	}
	return s.backwardsFrom(ctx, end, visit)
}

// backwardsFrom is backwards for the chunks that begin before an offset.
func (s searcher) backwardsFrom(ctx context.Context, end uint64, visit func(streamwire.Chunk) (enough bool)) (from uint64, err error) {
	budget, enough := searchBudget, false
	for stretch := uint64(firstStretch); end > 0 && budget > 0 && !enough; stretch *= 2 {
		wanted, first := end-min(stretch, end), end
		if err := s.read(ctx, wanted, end, func(chunk streamwire.Chunk) {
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
func (s searcher) read(ctx context.Context, from, end uint64, visit func(streamwire.Chunk)) error {
	return s.readWhile(ctx, from, end, func(chunk streamwire.Chunk) bool { visit(chunk); return true })
}

// readWhile is read for a visitor that may stop early.
func (s searcher) readWhile(ctx context.Context, from, end uint64, visit func(streamwire.Chunk) (more bool)) (err error) {
	chunks, done := make(chan streamwire.Chunk), make(chan struct{})
	if err := s.conn.Subscribe(ctx, s.endpoint.Name, streamwire.AtOffset(from), streamwire.SendUntil(chunks, done)); err != nil {
		return err
	}
	defer func() {
		close(done)
		err = cmp.Or(err, s.conn.Unsubscribe(ctx))
	}()
	began := time.Now()
	for granted, wanted, seen := 0, 1, 1; ; granted, seen = granted-1, seen+1 {
		if granted <= wanted/2 {
			if err := s.conn.Credit(wanted - granted); err != nil {
				return err
			}
			granted = wanted
		}
		chunk, err := s.conn.AwaitChunk(ctx, chunks, s.endpoint.timeout)
		if err != nil || chunk.First >= end {
			return err
		}
		if !visit(chunk) || chunk.End >= end {
			return nil
		}
		// Ask for about as many chunks as are left, so that little is read twice.
		wanted = int(min((end-chunk.End)/max(chunk.End-chunk.First, 1)+1, uint64(2*wanted), searchCredit))
		wanted = min(wanted, minCredit+int(searchBurst*time.Duration(seen)/max(time.Since(began), time.Millisecond)))
	}
}
