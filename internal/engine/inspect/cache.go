package inspect

import (
	"maps"
	"slices"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/message"
)

const (
	cacheBytes    = 256 << 10 // a few hundred routing keys, at a quarter of what an idle link may cost
	entryOverhead = 320       // bytes of an edit and its slot in the map
	fieldOverhead = 64        // bytes of a field in a table
)

// history is all that a verdict depends on besides the link, its brokers and the filter.
type history struct {
	key      historyKey
	received []any // x-received-from
}

type historyKey struct {
	trail      string // without its checksum, which differs for each message
	changed    bool   // the checksum is not this message's
	route      engine.Route
	hasUserID  bool // in engine.UserIDHeader
	streamMark uint64
	replaced   bool
}

// cache holds verdicts, so that most messages cost no allocation. When full, it starts again.
type cache struct {
	entries map[historyKey]cached
	bytes   int
}

type cached struct {
	received []any
	verdict  engine.Verdict
}

func (c *cache) get(h history) (engine.Verdict, bool) {
	entry, ok := c.entries[h.key]
	return entry.verdict, ok && slices.EqualFunc(entry.received, h.received, sameEntry)
}

func (c *cache) put(h history, verdict engine.Verdict) {
	size, ok := sizeOf(h)
	if !ok || size > cacheBytes {
		return
	}
	if c.bytes+size > cacheBytes {
		c.reset()
	}
	if c.entries == nil {
		c.entries = map[historyKey]cached{}
	}
	c.entries[h.key] = cached{h.received, verdict}
	c.bytes += size
}

func (c *cache) reset() {
	clear(c.entries)
	c.bytes = 0
}

// sizeOf estimates what an entry holds on to. It fails unless x-received-from is a list of flat tables,
// as the plugin writes it: only those are sure to be small and comparable.
func sizeOf(h history) (size int, ok bool) {
	size = entryOverhead + 2*(len(h.key.trail)+len(h.key.route.Exchange)+len(h.key.route.Key))
	for _, entry := range h.received {
		table, ok := entry.(message.Table)
		if !ok {
			return 0, false
		}
		size += fieldOverhead
		for name, value := range table {
			size += fieldOverhead + len(name)
			switch value := value.(type) {
			case string:
				size += len(value)
			case bool, int64:
			default:
				return 0, false
			}
		}
	}
	return size, true
}

// sameEntry cannot panic, because the values of a cached entry are of comparable types.
func sameEntry(cached, other any) bool {
	a, _ := cached.(message.Table)
	b, ok := other.(message.Table)
	return ok && maps.Equal(a, b)
}
