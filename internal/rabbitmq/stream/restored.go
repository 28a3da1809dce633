package stream

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// checkRestored fails if the source went back in time: it was restored from a backup, or lost its newest
// messages with its power. It uses those offsets again, and the destination would discard them, so it
// gets a new mark, which makes it a new stream to the link.
//
// Its stored position went back with it, so only a destination that is ahead of that needs a look.
func (d *Destination) checkRestored(ctx context.Context, f *feed, h holding) error {
	f.mu.Lock()
	read := f.next
	f.mu.Unlock()
	if h.last <= read {
		return nil
	}
	source := d.source.endpoint
	sign, err := d.signOfRestore(ctx, f.book, h.last-1)
	if err != nil || sign == "" {
		return source.explain("check the last message that was copied from", err)
	}
	restored := fmt.Errorf("%s %s offset %d, which was copied from it, so it counts as a new stream", source, sign, h.last-1)
	d.source.journal.Gap(restored.Error(), 0)
	defer f.end(restored)
	if err = f.book.send(standingName(f.book.mark), disowned); err == nil {
		_, err = f.book.draw(ctx, ownName(d.source.link))
	}
	return cmp.Or(source.explain("store a new mark in", err), restored)
}

// signOfRestore compares the last message that was copied with the source's at its offset.
func (d *Destination) signOfRestore(ctx context.Context, book *bookmark, offset uint64) (string, error) {
	end, err := book.locate(ctx, streamwire.Next, book.link.StallTimeout)
	if err != nil {
		return "", err
	}
	if offset >= end {
		topology, err := book.conn.Topology(ctx, book.stream)
		if err != nil || topology.Leader != book.conn.Broker.Node { // a replica may just be behind
			return "", err
		}
		return "ends before", nil
	}
	var chunk streamwire.Chunk
	if err := (history{book.shelf, d.source.endpoint}).read(ctx, offset, offset+1, func(c streamwire.Chunk) { chunk = c }); err != nil || chunk.End == 0 {
		return "", err // retention has removed it
	}
	next, stop := iter.Pull(chunk.Records(offset, d.endpoint.chunkLimit))
	record, _ := next()
	stop()
	if record.Err != nil {
		return "", nil // a batch that opened under a higher limit
	}
	if content, err := amqp10.Parse(record.Data); err == nil {
		found, err := readCopies(ctx, d.endpoint, book.identity, offset+1, offset+1, bodyOf)
		if err != nil || len(found.chunks) == 0 || !found.lacks(offset+1, &content) {
			return "", err
		}
	}
	return "has another message at", nil
}
