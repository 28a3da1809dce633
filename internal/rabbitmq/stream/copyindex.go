package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
	"github.com/wanbridge/wanbridge/loopguard"
)

// maxFingerprints bounds the memory of a copyIndex, to 32 MB.
const maxFingerprints = 4 << 20

// copyIndex is what a destination stream really holds of a range of publishing ids. The destination confirms
// any id up to its last, even one that it never got, so a confirm proves nothing for a message that was once left out.
type copyIndex struct {
	fingerprint func(*amqp10.Message) uint64
	chunks      []copiedChunk // by rising id
	first, last uint64        // the range of ids
	seenFrom    uint64        // below this id, the destination could not be read
}

// copiedChunk is a chunk of the destination that the link has written to.
type copiedChunk struct {
	lastID       uint64
	fingerprints []uint64 // sorted
}

// readCopyIndex reads the link's chunks at a destination, back to the one that holds the first id.
func readCopyIndex(ctx context.Context, to *endpoint, key positionKey, first, last uint64, fingerprint func(*amqp10.Message) uint64) (*copyIndex, error) {
	c := &copyIndex{fingerprint: fingerprint, first: first, last: last}
	return c, to.search(ctx, "read", func(s searcher) error {
		producer, oldest, held := key.producer(), last+1, 0
		from, err := s.backwards(ctx, func(chunk streamwire.Chunk) bool {
			for tracked := range chunk.Tracking() {
				if tracked.Producer && tracked.Name == producer && chunk.HasMessages() {
					copied := copiedChunk{tracked.Value, c.fingerprints(chunk, to.chunkLimit)}
					c.chunks, oldest, held = append(c.chunks, copied), min(oldest, copied.lastID), held+len(copied.fingerprints)
				}
			}
			return oldest <= first || held > maxFingerprints/2
		})
		slices.SortFunc(c.chunks, func(a, b copiedChunk) int { return cmp.Compare(a.lastID, b.lastID) })
		if n := len(c.chunks); err == nil && n > 0 && c.chunks[n-1].lastID < last {
			err = errors.New("the replica that was reached lacks the link's newest messages so far")
		}
		if from > 0 {
			c.seenFrom = oldest
		}
		return err
	})
}

func (c *copyIndex) fingerprints(chunk streamwire.Chunk, limit int64) (all []uint64) {
	for record := range chunk.Records(0, limit) {
		if content, err := amqp10.Parse(record.Data); err == nil {
			all = append(all, c.fingerprint(&content))
		}
	}
	slices.Sort(all)
	return all
}

// lacks reports whether the destination would confirm a message that it does not have. Among the ids that
// cannot be checked it suspects only the first, which is the one that held the position back. A nil index lacks nothing.
func (c *copyIndex) lacks(id uint64, content *amqp10.Message) bool {
	if c == nil || id < c.first || id > c.last {
		return false
	}
	i, _ := slices.BinarySearchFunc(c.chunks, id, func(chunk copiedChunk, id uint64) int { return cmp.Compare(chunk.lastID, id) })
	if i < len(c.chunks) {
		if _, found := slices.BinarySearch(c.chunks[i].fingerprints, c.fingerprint(content)); found {
			return false
		}
	}
	return id >= c.seenFrom || id == c.first
}

var fingerprintSeed = maphash.MakeSeed()

// bodyFingerprint covers only the body, which no setting of a link changes.
func bodyFingerprint(m *amqp10.Message) uint64 {
	return maphash.Bytes(fingerprintSeed, m.Publishing().Body)
}

// contentFingerprint covers all in a message that a link copies unchanged.
func contentFingerprint(link config.Link) func(*amqp10.Message) uint64 {
	return func(m *amqp10.Message) uint64 {
		p := m.Publishing()
		inspect.FreshTrail(&p, m.Checksum())
		for _, name := range []string{loopguard.Header, publish.ResentHeader, engine.UserIDHeader} {
			delete(p.Headers, name)
		}
		for name := range link.SetHeaders {
			delete(p.Headers, name)
		}
		var h maphash.Hash
		h.SetSeed(fingerprintSeed)
		_, _ = h.Write(p.Body) // a hash cannot fail
		if p.Body = nil; link.SetProperties != (config.Properties{}) {
			p = amqp.Publishing{Headers: p.Headers}
		}
		exchange, key, _ := m.Route()
		_, _ = fmt.Fprintln(&h, exchange, key, p)
		return h.Sum64()
	}
}
