package inspect

import (
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
)

const (
	cacheBytes    = 256 << 10 // a few hundred routing keys, at a quarter of what an idle link may cost
	entryOverhead = 320       // bytes of an edit and its slot in the map
	fieldOverhead = 64        // bytes of a field in a table
)

// past is all that a verdict depends on besides the link, its brokers and the filter.
type past struct {
	pastKey
	received []any // x-received-from
}

type pastKey struct {
	trail      string // without its checksum, which is another for each message
	changed    bool   // the checksum is not this message's
	route      engine.Route
	hasUserID  bool // as a header
	streamMark uint64
	replaced   bool
}

// cache holds verdicts, so that most messages cost no allocation. When full, it starts again.
type cache struct {
	entries map[pastKey]cached
	bytes   int
}

type cached struct {
	received []any
	verdict  engine.Verdict
}

func (c *cache) get(p past) (engine.Verdict, bool) {
	entry, ok := c.entries[p.pastKey]
	return entry.verdict, ok && slices.EqualFunc(entry.received, p.received, sameEntry)
}

func (c *cache) put(p past, verdict engine.Verdict) {
	size, ok := sizeOf(p)
	if !ok || size > cacheBytes {
		return
	}
	if c.bytes+size > cacheBytes {
		c.reset()
	}
	if c.entries == nil {
		c.entries = map[pastKey]cached{}
	}
	c.entries[p.pastKey] = cached{p.received, verdict}
	c.bytes += size
}

func (c *cache) reset() {
	clear(c.entries)
	c.bytes = 0
}

// sizeOf estimates what an entry holds on to. It fails unless x-received-from is a list of flat tables,
// as the plugin writes it: only those are sure to be small and comparable.
func sizeOf(p past) (size int, ok bool) {
	size = entryOverhead + 2*(len(p.trail)+len(p.route.Exchange)+len(p.route.Key))
	for _, entry := range p.received {
		table, ok := entry.(amqp.Table)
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
	a, _ := cached.(amqp.Table)
	b, ok := other.(amqp.Table)
	return ok && maps.Equal(a, b)
}
