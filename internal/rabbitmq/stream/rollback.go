package stream

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// checkRollback fails if the source went back in time: it was restored from a backup, or lost its newest
// messages in a power cut. It then uses those offsets again, and the destination would discard the new
// messages. So the source gets a new id, which makes it a new stream to the link.
//
// The stored position went back with the source, so only a destination that is ahead of it needs a look.
func (m *Mirror) checkRollback(ctx context.Context, f *feed, lastID uint64) error {
	if lastID <= f.nextOffset() {
		return nil
	}
	offsets := f.stored.offsets
	evidence, err := m.rollbackEvidence(ctx, offsets, f.stored.key, lastID-1)
	if err != nil || evidence == "" {
		return m.from.explain("check the last message that was copied from", err)
	}
	rolledBack := fmt.Errorf("%s %s offset %d, which was copied from it, so it counts as a new stream", m.from, evidence, lastID-1)
	m.reporter.Gap(rolledBack.Error(), 0)
	defer f.end(rolledBack)
	offsets.send(idStatusName(f.stored.key.id), idRevoked)
	_, err = offsets.createKey(ctx, ownName(m.link))
	return cmp.Or(m.from.explain("store a new mark in", err), rolledBack)
}

// rollbackEvidence compares the last message that was copied with the source's message at that offset.
// It returns how the source differs, or "" if it does not or that cannot be told.
func (m *Mirror) rollbackEvidence(ctx context.Context, offsets offsetStore, key positionKey, offset uint64) (string, error) {
	end, err := offsets.locate(ctx, streamwire.Next, m.from.timeout)
	if err != nil {
		return "", err
	}
	if offset >= end {
		topology, err := offsets.conn.Topology(ctx, offsets.stream)
		if err != nil || topology.Leader != offsets.conn.Broker.Node { // a replica may just be behind
			return "", err
		}
		return "ends before", nil
	}
	var chunk streamwire.Chunk
	if err := (searcher{offsets.conn, m.from}).read(ctx, offset, offset+1, func(c streamwire.Chunk) { chunk = c }); err != nil || chunk.End == 0 {
		return "", err // retention has removed it
	}
	next, stop := iter.Pull(chunk.Records(offset, m.to.chunkLimit))
	record, _ := next()
	stop()
	if record.Err != nil {
		return "", nil // a batch that was copied under a higher chunk limit
	}
	if content, err := amqp10.Parse(record.Data); err == nil {
		copies, err := readCopyIndex(ctx, m.to, key, offset+1, offset+1, bodyFingerprint)
		if err != nil || len(copies.chunks) == 0 || !copies.lacks(offset+1, &content) {
			return "", err
		}
	}
	return "has another message at", nil
}
