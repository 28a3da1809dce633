package stream

import (
	"context"

	"github.com/wanbridge/wanbridge/internal/backoff"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
	"github.com/wanbridge/wanbridge/loopguard"
)

// maxRemembered bounds each cache of a homecoming, since publishers can write any trail. A full one starts again.
const maxRemembered = 1024

// homecoming tells an echo from a message that returns to a stream that has been replaced, and so lacks
// it. The test is the mark under which the message left: only the stream that it left lists that mark.
// The reader uses it, and each connection to the destination brings a new one.
type homecoming struct {
	endpoint *endpoint
	place    loopguard.Place
	source   *endpoint

	departures map[string][]loopguard.Departure // by trail
	ours       map[mark]bool
	// What the first release copied has no mark in its hops.
	readByRelease bool   // the destination has been read by it
	unreadUntil   uint64 // it had not when the source ended here
}

func newHomecoming(e *endpoint, reported string, source *endpoint) *homecoming {
	return &homecoming{
		endpoint: e, source: source, departures: map[string][]loopguard.Departure{}, ours: map[mark]bool{},
		place: loopguard.Place{Cluster: loopguard.Cluster{Name: e.Cluster.Name, Reported: reported}, VHost: e.VHost, Kind: loopguard.Stream, Name: e.Name},
	}
}

// replaced reports whether a message was read from the destination, but only from earlier streams of its name.
func (h *homecoming) replaced(ctx context.Context, m *message, chunk streamwire.Chunk) (bool, error) {
	header, _ := m.Header(loopguard.Header).(string)
	if header == "" {
		return false, nil
	}
	trail, _ := loopguard.CutChecksum(header)
	departures, ok := h.departures[trail]
	if !ok {
		departures = loopguard.Departures(trail, h.place)
		remember(h.departures, trail, departures)
	}
	for _, departure := range departures {
		if echo, err := h.isEcho(ctx, departure, chunk); echo || err != nil {
			return false, h.endpoint.explain("ask whether a message came from", err)
		}
	}
	return len(departures) > 0, nil
}

func remember[K comparable, V any](cache map[K]V, key K, value V) {
	if len(cache) >= maxRemembered {
		clear(cache)
	}
	cache[key] = value
}

func (h *homecoming) isEcho(ctx context.Context, departure loopguard.Departure, chunk streamwire.Chunk) (bool, error) {
	if departure.Mark != 0 {
		return h.lists(ctx, identity{mark: mark(departure.Mark)})
	}
	// The name of the producer that wrote the chunk has the mark, if the message came straight here.
	written := false
	for tracked := range chunk.Tracked() {
		if id, ok := identityIn(tracked); ok && tracked.Producer && departure.Last {
			if ours, err := h.lists(ctx, id); ours || err != nil {
				return true, err
			}
			written = true
		}
	}
	if written || chunk.First < h.unreadUntil {
		return false, nil
	}
	if !h.readByRelease {
		if err := h.lookForRelease(ctx); err != nil {
			return false, err
		}
	}
	return h.readByRelease, nil
}

// lists counts a disowned mark too, as a restored stream has most of what was copied from it.
func (h *homecoming) lists(ctx context.Context, id identity) (bool, error) {
	if ours, ok := h.ours[id.mark]; ok {
		return ours, nil
	}
	conn, err := h.endpoint.connect(ctx, listing)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	standing, err := shelf{conn, h.endpoint.Name}.standing(ctx, id)
	if err == nil {
		remember(h.ours, id.mark, standing != 0)
	}
	return standing != 0, err
}

// lookForRelease asks whether a link that leaves no mark in its hops has read the destination. If none
// has, nothing that is in the source by now can be an echo without a mark.
func (h *homecoming) lookForRelease(ctx context.Context) error {
	end, err := h.source.end(ctx)
	if err != nil {
		return err
	}
	links, err := h.endpoint.identities(ctx)
	if err != nil {
		return err
	}
	conn, err := h.endpoint.connect(ctx, listing)
	if err != nil {
		return err
	}
	defer conn.Close()
	// A link that has only just begun to read stores its first position within this time.
	if len(links) > 0 && !backoff.Sleep(ctx, 4*saveInterval) {
		return ctx.Err()
	}
	stored := shelf{conn, h.endpoint.Name}
	for _, id := range links {
		standing, err := stored.standing(ctx, id)
		if err == nil && standing != 0 && standing != recorded {
			_, h.readByRelease, err = stored.load(ctx, id.entry(entryScan))
		}
		if err != nil || h.readByRelease {
			return err
		}
	}
	h.unreadUntil = end
	return nil
}
