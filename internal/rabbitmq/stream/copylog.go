package stream

import (
	"cmp"
	"context"
	"slices"

	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// copyLog reads a link's destination, and tells the link's copies from other messages. A chunk names only its
// named producers, and may hold other writers' messages too, so each message must show the hop as well.
type copyLog struct {
	searcher
	key      positionKey
	source   offsetStore
	arrivals departures           // from the source
	siblings map[positionKey]bool // whether another link's ids are offsets of the same source
}

func newCopyLog(to, from searcher, key positionKey) *copyLog {
	return &copyLog{
		searcher: to, key: key, source: from.offsets(), siblings: map[positionKey]bool{},
		arrivals: departuresFrom(from.endpoint.Endpoint, from.conn.Broker.Cluster),
	}
}

func (s searcher) offsets() offsetStore { return offsetStore{s.conn, s.endpoint.Name} }

func (l *copyLog) summarize(ctx context.Context, chunk streamwire.Chunk) (chunkSummary, error) {
	c := chunkSummary{first: chunk.First, end: chunk.End, size: chunk.Size}
	marks := []uint64{0} // the first release recorded none
	for tracked := range chunk.Tracking() {
		key, ok := parseKey(tracked.Name)
		switch {
		case !tracked.Producer:
		case tracked.Name == l.key.producer():
			c.lastID, marks = tracked.Value, append(marks, uint64(l.key.id))
		case ok && chunk.HasMessages():
			if sibling, err := l.isSibling(ctx, key); err != nil {
				return c, err
			} else if sibling {
				c.siblingID, marks = max(c.siblingID, tracked.Value), append(marks, uint64(key.id))
			}
		}
	}
	if chunk.HasMessages() {
		c.copied = make([]bool, chunk.End-chunk.First)
	}
	if len(marks) > 1 {
		for record := range chunk.Records(0, 0) { // a link writes no batches, so none is worth decompressing
			hop, arrived := l.arrivals.last(record)
			c.copied[record.Offset-chunk.First] = arrived && slices.Contains(marks, hop.Mark)
		}
	}
	return c, nil
}

func (l *copyLog) isSibling(ctx context.Context, key positionKey) (sibling bool, err error) {
	sibling, known := l.siblings[key]
	if !known {
		if sibling, err = l.source.isCurrent(ctx, key); err == nil {
			putBounded(l.siblings, key, sibling)
		}
	}
	return sibling, err
}

func (l *copyLog) chunkAt(ctx context.Context, offset uint64) (chunkSummary, bool, error) {
	chunk, found, err := l.conn.ChunkAt(ctx, l.endpoint.Name, offset)
	if err != nil || !found {
		return chunkSummary{}, false, err
	}
	c, err := l.summarize(ctx, chunk)
	return c, true, err
}

func (l *copyLog) readWhile(ctx context.Context, from, end uint64, visit func(chunkSummary) bool) (failure error) {
	err := l.searcher.readWhile(ctx, from, end, func(chunk streamwire.Chunk) bool {
		var c chunkSummary
		c, failure = l.summarize(ctx, chunk)
		return failure == nil && visit(c)
	})
	return cmp.Or(failure, err)
}

// idBelow returns an id that the link had reached below an offset, or 0.
func (l *copyLog) idBelow(ctx context.Context, end uint64) (uint64, error) {
	tail, err := l.tail(ctx)
	if err != nil {
		return 0, err
	}
	search := idSearch{end: end}
	var failure error
	_, err = l.backwardsFrom(ctx, min(end, tail), func(chunk streamwire.Chunk) bool {
		c, err := l.summarize(ctx, chunk)
		failure = cmp.Or(failure, err)
		return err != nil || search.visit(c) || chunk.IsSnapshot()
	})
	return search.id(), cmp.Or(failure, err)
}
