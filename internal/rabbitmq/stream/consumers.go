package stream

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const (
	// maxConsumers bounds the names that are taken from one stream, since any reader can store an offset under any name.
	maxConsumers = 1000
	// concurrentQueries are in flight on one connection, so that many consumers do not take a round trip each.
	concurrentQueries = 256
)

// consumerList is a link's consumer_offsets.
type consumerList struct {
	names    []string
	patterns []*regexp.Regexp
}

// everyConsumer matches all names.
var everyConsumer = newConsumerList([]string{"^"})

func newConsumerList(items []string) (list consumerList) {
	for _, item := range items {
		if !strings.HasPrefix(item, "^") {
			list.names = append(list.names, item)
		} else if pattern, err := regexp.Compile(item); err == nil { // the loader has refused any other
			list.patterns = append(list.patterns, pattern)
		}
	}
	return list
}

func (l consumerList) has(name string) bool {
	return slices.Contains(l.names, name) || slices.ContainsFunc(l.patterns, func(p *regexp.Regexp) bool { return p.MatchString(name) })
}

// trackedNames collects, from a stream's chunks, the consumers that store offsets in it and the links that write to it.
type trackedNames struct {
	list consumerList

	mu         sync.Mutex
	consumers  map[string]bool
	writers    map[positionKey]bool
	searched   bool // the names from before the first observed chunk are among them
	incomplete bool // there were too many, or the search ended at its budget
}

func newTrackedNames(list consumerList) *trackedNames {
	t := &trackedNames{list: list, consumers: map[string]bool{}, writers: map[positionKey]bool{}}
	for _, name := range list.names {
		t.consumers[name] = true
	}
	return t
}

// observe does nothing on a nil receiver.
func (t *trackedNames) observe(chunk streamwire.Chunk) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for tracked := range chunk.Tracking() {
		switch {
		case tracked.Producer:
			if key, ok := parseKey(tracked.Name); ok && len(t.writers) < maxCached {
				t.writers[key] = true
			}
		case strings.HasPrefix(tracked.Name, namePrefix) || t.consumers[tracked.Name] || !t.list.has(tracked.Name):
		case len(t.consumers) < maxConsumers:
			t.consumers[tracked.Name] = true
		default:
			t.incomplete = true
		}
	}
}

// search reads back to the newest snapshot, which lists all earlier names. It does so only once. The visitors see each chunk too.
func (t *trackedNames) search(ctx context.Context, s searcher, visitors ...func(streamwire.Chunk)) error {
	t.mu.Lock()
	searched := t.searched
	t.mu.Unlock()
	if searched {
		return nil
	}
	tail, err := s.tail(ctx)
	if err != nil {
		return err
	}
	read, snapshot := 0, false
	from, err := s.backwardsFrom(ctx, tail, func(chunk streamwire.Chunk) bool {
		t.observe(chunk)
		for _, visit := range visitors {
			visit(chunk)
		}
		read, snapshot = read+chunk.Size, snapshot || chunk.IsSnapshot()
		return snapshot
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	t.searched, t.incomplete = err == nil, t.incomplete || from > 0 && !snapshot && read >= searchBudget
	return err
}

func (t *trackedNames) consumerNames() (names []string, complete bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.consumers)), !t.incomplete
}

func (t *trackedNames) writerKeys() []positionKey {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.writers))
}

// consumer is a name's stored offsets at both ends of a link. Each number is an offset plus one, or 0 for none.
type consumer struct {
	name                    string
	source, destination     uint64
	carrying, carried, read uint64 // see the entries of these names
}

// moved reports whether the offset at the destination is not the link's. A store cannot compare and set, so the link
// notes each value before and after it stores it.
func (c consumer) moved() bool {
	return c.destination != 0 && c.destination != c.carried && c.destination != c.carrying
}

// position returns a consumer's stored offset plus one, or 0.
func (s offsetStore) position(ctx context.Context, name string) (uint64, error) {
	offset, found, err := s.conn.QueryOffset(ctx, s.stream, name)
	if !found {
		return 0, err
	}
	return min(offset, maxStored-1) + 1, err
}

// loadConsumer fills in what a destination holds. The offset comes between the two notes, in the reverse of the
// order in which they are stored, so that a store that is under way does not look like a move.
func (s offsetStore) loadConsumer(ctx context.Context, key positionKey, c *consumer) (err error) {
	if c.read, _, err = s.load(ctx, key.entry(entryRead+c.name)); err != nil {
		return err
	}
	if c.carried, _, err = s.load(ctx, key.entry(entryCarried+c.name)); err != nil {
		return err
	}
	if c.destination, err = s.position(ctx, c.name); err == nil && c.destination != c.carried {
		c.carrying, _, err = s.load(ctx, key.entry(entryCarrying+c.name))
	}
	return err
}

// consumersAt returns those of some names that have an offset at a source.
func consumersAt(ctx context.Context, source offsetStore, names []string) ([]consumer, error) {
	all := consumersNamed(names)
	err := forEach(all, func(c *consumer) (err error) {
		c.source, err = source.position(ctx, c.name)
		return err
	})
	return slices.DeleteFunc(all, func(c consumer) bool { return c.source == 0 }), err
}

func consumersNamed(names []string) []consumer {
	all := make([]consumer, len(names))
	for i, name := range names {
		all[i].name = name
	}
	return all
}

func forEach(consumers []consumer, do func(*consumer) error) error {
	var group errgroup.Group
	group.SetLimit(concurrentQueries)
	for i := range consumers {
		group.Go(func() error { return do(&consumers[i]) })
	}
	return group.Wait()
}
