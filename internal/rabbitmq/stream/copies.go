package stream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/build"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
	"github.com/wanbridge/wanbridge/loopguard"
)

// maxCopies bounds the fingerprints that a link holds, to 32 MB.
const maxCopies = 4 << 20

var errLeftOut = errors.New("it was left out earlier, and the destination has later messages by now, so it can only be replayed out of order")

// rulesOf is a digest of all that decides which messages a link leaves out, or 0 if that can change by itself.
func rulesOf(link config.Link, from, to streamwire.Broker) uint64 {
	link.From.Cluster, link.To.Cluster = config.Cluster{Name: link.From.Cluster.Name}, config.Cluster{Name: link.To.Cluster.Name}
	link.Name, link.ID, link.RenamedFrom = "", "", ""
	settings, err := json.Marshal(link)
	if err != nil || strings.Contains(link.Filter, "now") {
		return 0
	}
	return digest(string(settings), build.Version(), from.Cluster, to.Cluster, to.Version, strconv.Itoa(to.MaxFrame))
}

// copies is what a destination really holds of a range of ids. It confirms any id up to its last,
// even one that it never got, so that confirm is no proof for a message that was once left out.
type copies struct {
	fingerprint func(*amqp10.Message) uint64
	chunks      []copiedChunk // by rising id
	first, last uint64        // the ids in question
	seenFrom    uint64        // below this id, the destination could not be read
}

// copiedChunk is a chunk of the destination that the link has written to.
type copiedChunk struct {
	lastID       uint64
	fingerprints []uint64 // sorted
}

// readCopies reads the link's chunks at a destination, back to the one that holds an id.
func readCopies(ctx context.Context, e *endpoint, id identity, first, last uint64, fingerprint func(*amqp10.Message) uint64) (*copies, error) {
	h, err := e.history(ctx)
	if err != nil {
		return nil, err
	}
	defer h.close()
	c := &copies{fingerprint: fingerprint, first: first, last: last}
	end, err := h.end(ctx)
	if err != nil {
		return nil, e.explain("read", err)
	}
	producer, oldest, held := id.producer(), last+1, 0
	from, err := h.backwards(ctx, end, segmentBytes, func(chunk streamwire.Chunk) bool {
		for tracked := range chunk.Tracked() {
			if tracked.Producer && tracked.Name == producer && chunk.HasMessages() {
				copied := copiedChunk{tracked.Value, c.fingerprints(chunk, e.chunkLimit)}
				c.chunks, oldest, held = append(c.chunks, copied), min(oldest, copied.lastID), held+len(copied.fingerprints)
			}
		}
		return oldest <= first || held > maxCopies/2
	})
	slices.SortFunc(c.chunks, func(a, b copiedChunk) int { return cmp.Compare(a.lastID, b.lastID) })
	if n := len(c.chunks); err == nil && n > 0 && c.chunks[n-1].lastID < last {
		err = errors.New("the replica that was reached lacks the link's newest messages so far")
	}
	if from > 0 {
		c.seenFrom = oldest
	}
	return c, e.explain("read", err)
}

func (c *copies) fingerprints(chunk streamwire.Chunk, limit int64) (all []uint64) {
	for record := range chunk.Records(0, limit) {
		if content, err := amqp10.Parse(record.Data); err == nil {
			all = append(all, c.fingerprint(&content))
		}
	}
	slices.Sort(all)
	return all
}

// lacks reports whether the destination would confirm a message that it does not have. Of those that
// cannot be checked it suspects only the first, which is the one that held the position back.
func (c *copies) lacks(id uint64, content *amqp10.Message) bool {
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

// bodyOf is a fingerprint that no setting of a link changes.
func bodyOf(m *amqp10.Message) uint64 { return maphash.Bytes(fingerprintSeed, m.Publishing().Body) }

// contentOf returns a fingerprint of all in a message that a link copies unchanged.
func contentOf(link config.Link) func(*amqp10.Message) uint64 {
	return func(m *amqp10.Message) uint64 {
		p := m.Publishing()
		inspect.FreshTrail(&p)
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
