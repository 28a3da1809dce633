package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// Copy is a stream that a mirror writes to. It is what an operator has left when the source is lost, so none of
// its methods reaches the source.
type Copy struct {
	link Link
	to   *endpoint
}

// Copies returns the destination of a link between streams, or each partition of it.
func Copies(ctx context.Context, l Link, network amqp091.Network) (copies []Copy, err error) {
	at, names := l.Config.To.Endpoint, []string{l.Config.To.Name}
	if l.Partitioned {
		to := newEndpoint(l.Config, network, at)
		conn, err := to.connect(ctx, listing)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		if names, err = to.partitions(ctx, conn); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		at.Kind, at.Name = config.Stream, name
		copies = append(copies, Copy{l, newEndpoint(l.Config, network, at)})
	}
	return copies, nil
}

func (c Copy) String() string { return c.to.String() }

func (s offsetStore) promoted(ctx context.Context, from config.Source) (time.Time, error) {
	stored, _, err := s.load(ctx, fenceName(from))
	return promotedAt(stored), err
}

// Promote stores a fence, and reports whether there was none.
func (c Copy) Promote(ctx context.Context, now time.Time) (changed bool, err error) {
	return c.setFence(ctx, "promote", uint64(now.UnixMilli()))
}

// LiftFence reports whether there was a fence.
func (c Copy) LiftFence(ctx context.Context) (changed bool, err error) {
	if changed, err = c.setFence(ctx, "lift the fence of", 0); errors.Is(err, streamwire.ErrNoStream) {
		return false, nil
	}
	return changed, err
}

func (c Copy) setFence(ctx context.Context, action string, fence uint64) (changed bool, err error) {
	err = c.to.search(ctx, action, func(s searcher) error {
		name := fenceName(c.link.Config.From)
		was, _, err := s.offsets().load(ctx, name)
		if changed = (was == 0) != (fence == 0); err != nil || !changed {
			return err
		}
		return s.offsets().store(ctx, name, fence)
	})
	return changed && err == nil, err
}

// CopyState is what a Copy holds.
type CopyState struct {
	Stream     string         `json:"stream"`
	LastCopied *CopiedMessage `json:"last_copied"` // nil if the link has copied nothing
	Promoted   time.Time      `json:"promoted,omitzero"`
	Consumers  []CopyConsumer `json:"consumers"`
	Incomplete bool           `json:"incomplete,omitempty"` // there may be more consumers
}

// CopiedMessage is the last message that a link has copied.
type CopiedMessage struct {
	SourceOffset uint64    `json:"source_offset"`
	Time         time.Time `json:"time,omitzero"` // at which it arrived; zero if it is gone, or too far back to find
}

// CopyConsumer is a consumer at the destination.
type CopyConsumer struct {
	Name         string        `json:"name"`
	State        ConsumerState `json:"state"`
	Offset       *uint64       `json:"offset"`        // nil if it has none
	SourceOffset *uint64       `json:"source_offset"` // the last that was carried in full, if any
	Left         uint64        `json:"left"`          // offsets from there to the last message
	TakenOver    bool          `json:"taken_over,omitempty"`
}

// Read returns the state of the copy. First it takes over the offsets of the listed consumers for which takeOver is
// true, so that the link treats them as its own again. takeOver may be nil.
func (c Copy) Read(ctx context.Context, takeOver func(name string) bool) (state CopyState, err error) {
	state.Stream, state.Consumers = c.to.Name, []CopyConsumer{}
	err = c.to.search(ctx, "read", func(s searcher) error {
		tracked := newTrackedNames(everyConsumer)
		key, err := c.findKey(ctx, s, tracked)
		if err != nil {
			return err
		}
		if key.id == 0 && takeOver != nil {
			return fault.With(errors.New("the link has never reached it"), "Start the link, and run this again once it is running.")
		}
		if state.Promoted, err = s.offsets().promoted(ctx, c.link.Config.From); err != nil {
			return err
		}
		if state.LastCopied, err = lastCopied(ctx, s, key); err != nil {
			return err
		}
		names, complete := tracked.consumerNames()
		state.Incomplete = !complete
		state.Consumers, err = c.consumers(ctx, s, key, names, takeOver)
		return err
	})
	return state, err
}

// findKey returns the link's key, or zero. The stream keeps the id under the names of the link and of its source,
// which for a partition only the source could tell, so it is looked for among all that the stream keeps.
func (c Copy) findKey(ctx context.Context, s searcher, tracked *trackedNames) (positionKey, error) {
	link := c.link.Config
	var partitionOrigin string
	keys := map[streamID]positionKey{}
	if err := tracked.search(ctx, s, func(chunk streamwire.Chunk) {
		for entry := range chunk.Tracking() {
			if key, ok := parseKey(entry.Name); ok && strings.HasSuffix(entry.Name, "."+entryCopy) {
				keys[key.id] = key
			} else if c.link.Partitioned && c.isOrigin(entry.Name) && (partitionOrigin == "" || c.link.isCalled(linkIn(entry.Name))) {
				partitionOrigin = entry.Name
			}
		}
	}); err != nil {
		return positionKey{}, err
	}
	origin, _, err := s.offsets().origin(ctx, link)
	if err == nil && partitionOrigin != "" {
		var id uint64
		id, _, err = s.offsets().load(ctx, partitionOrigin)
		origin = positionKey{linkIn(partitionOrigin), streamID(id)}
	}
	if key, ok := keys[origin.id]; ok { // a rename leaves the first name in the key
		return key, err
	}
	return origin, err
}

// linkIn returns the link that a stored name begins with.
func linkIn(stored string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(stored, namePrefix), ".")
	return name
}

// isOrigin reports whether a stored name is the originName of one of the link's partitions, under its name or its former one.
func (c Copy) isOrigin(stored string) bool {
	name, former, from := linkIn(stored), c.link, c.link.Config.From
	former.Config.Name, from.Name = former.Config.RenamedFrom, ""
	return (c.link.isCalled(name) || former.isCalled(name)) && strings.HasPrefix(stored, strings.TrimSuffix(originName(name, from), `"`))
}

func lastCopied(ctx context.Context, s searcher, key positionKey) (*CopiedMessage, error) {
	id, err := s.conn.QuerySequence(ctx, s.endpoint.Name, key.producer())
	if err != nil || id == 0 {
		return nil, err
	}
	end, err := s.messagesEnd(ctx)
	if err != nil {
		return nil, err
	}
	last, newest := &CopiedMessage{SourceOffset: id - 1}, uint64(0)
	_, err = s.backwardsFrom(ctx, end, func(chunk streamwire.Chunk) bool {
		for tracked := range chunk.Tracking() {
			if tracked.Producer && tracked.Name == key.producer() && chunk.HasMessages() && tracked.Value > newest {
				newest, *last = tracked.Value, CopiedMessage{tracked.Value - 1, chunk.Time}
			}
		}
		return newest > 0
	})
	return last, err
}

func (c Copy) consumers(ctx context.Context, s searcher, key positionKey, names []string, takeOver func(string) bool) ([]CopyConsumer, error) {
	list, destination := newConsumerList(c.link.Config.ConsumerOffsets), s.offsets()
	found := consumersNamed(slices.Compact(slices.Sorted(slices.Values(append(names, list.names...)))))
	if err := forEach(found, func(each *consumer) error { return destination.loadConsumer(ctx, key, each) }); err != nil {
		return nil, err
	}
	last, _, err := s.conn.Peek(ctx, c.to.Name, streamwire.Last)
	if err != nil {
		return nil, err
	}
	all := []CopyConsumer{}
	for _, each := range found {
		shown := CopyConsumer{Name: each.name, State: Carried, Offset: offsetIn(each.destination), SourceOffset: offsetIn(each.read)}
		switch listed := list.has(each.name); {
		case each.destination == 0 && !listed:
			continue
		case each.destination == 0:
			shown.State = Behind
		case !listed:
			shown.State = Unlisted
		case each.moved() && takeOver != nil && takeOver(each.name):
			destination.send(key.entry(entryRead+each.name), 0)
			if err := destination.store(ctx, key.entry(entryCarried+each.name), each.destination); err != nil {
				return nil, fmt.Errorf("take over consumer %q: %w", each.name, err)
			}
			shown.State, shown.SourceOffset, shown.TakenOver = Behind, nil, true
		case each.moved():
			shown.State, shown.SourceOffset = Moved, nil
		case each.read == 0:
			shown.State = Behind
		}
		if each.destination > 0 {
			shown.Left = last.End - min(last.End, each.destination)
		}
		all = append(all, shown)
	}
	return all, nil
}

// offsetIn undoes the plus one of a consumer's numbers.
func offsetIn(position uint64) *uint64 {
	if position == 0 {
		return nil
	}
	return new(position - 1)
}
