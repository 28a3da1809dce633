package stream

import (
	"context"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
	"github.com/wanbridge/wanbridge/loopguard"
)

// maxCached bounds each cache of an echoDetector, since publishers can write any trail. A full cache is emptied.
const maxCached = 1024

// echoDetector looks at a message whose trail says that it has been in the destination. It is an echo unless the
// destination has been created again since, and so lacks it. The hop records the id of the stream that the message
// left, and only that very stream lists the id. The reader uses the detector, and each connection to the
// destination brings a new one.
type echoDetector struct {
	from, to *endpoint

	departures departures        // from the destination
	listed     map[streamID]bool // by the destination
	// The first release recorded no id in its hops.
	readByFirstRelease bool   // it has read the destination
	unreadUntil        uint64 // it had not read the destination when the source ended at this offset
}

func newEchoDetector(from, to *endpoint, reportedCluster string) *echoDetector {
	return &echoDetector{
		from: from, to: to, departures: departuresFrom(to.Endpoint, reportedCluster), listed: map[streamID]bool{},
	}
}

// departures finds the hops by which messages left a stream.
type departures struct {
	place   loopguard.Place
	byTrail map[string][]loopguard.Departure
}

func departuresFrom(stream config.Endpoint, reportedCluster string) departures {
	cluster := loopguard.Cluster{Name: stream.Cluster.Name, Reported: reportedCluster}
	return departures{loopguard.Place{Cluster: cluster, VHost: stream.VHost, Kind: loopguard.Stream, Name: stream.Name}, map[string][]loopguard.Departure{}}
}

func (d departures) of(m *amqp10.Message) []loopguard.Departure {
	header, _ := m.Header(loopguard.Header).(string)
	if header == "" {
		return nil
	}
	trail, _ := loopguard.CutChecksum(header)
	found, ok := d.byTrail[trail]
	if !ok {
		found = loopguard.Departures(trail, d.place)
		putBounded(d.byTrail, trail, found)
	}
	return found
}

// last returns the hop by which a stored message came straight from the stream, if it did.
func (d departures) last(record streamwire.Record) (hop loopguard.Departure, ok bool) {
	if m, err := amqp10.Parse(record.Data); err == nil && record.Err == nil {
		if hops := d.of(&m); len(hops) > 0 {
			hop = hops[len(hops)-1]
		}
	}
	return hop, hop.Last
}

// fromReplaced reports whether a message was read from the destination, but only from earlier streams of its name.
func (d *echoDetector) fromReplaced(ctx context.Context, m *streamMessage, chunk streamwire.Chunk) (bool, error) {
	departures := d.departures.of(&m.content)
	for _, departure := range departures {
		if echo, err := d.isEcho(ctx, departure, chunk); echo || err != nil {
			return false, d.to.explain("ask whether a message came from", err)
		}
	}
	return len(departures) > 0, nil
}

func putBounded[K comparable, V any](cache map[K]V, key K, value V) {
	if len(cache) >= maxCached {
		clear(cache)
	}
	cache[key] = value
}

func (d *echoDetector) isEcho(ctx context.Context, departure loopguard.Departure, chunk streamwire.Chunk) (bool, error) {
	if departure.Mark != 0 {
		return d.destinationLists(ctx, positionKey{id: streamID(departure.Mark)})
	}
	// If the message came straight here, the id is in the name of the producer that wrote the chunk.
	writtenByLink := false
	for tracked := range chunk.Tracking() {
		if key, ok := parseKey(tracked.Name); ok && tracked.Producer && departure.Last {
			if listed, err := d.destinationLists(ctx, key); listed || err != nil {
				return true, err
			}
			writtenByLink = true
		}
	}
	if writtenByLink || chunk.First < d.unreadUntil {
		return false, nil
	}
	if !d.readByFirstRelease {
		if err := d.lookForFirstRelease(ctx); err != nil {
			return false, err
		}
	}
	return d.readByFirstRelease, nil
}

// destinationLists counts a revoked id too, since a restored stream has most of what was copied from it.
func (d *echoDetector) destinationLists(ctx context.Context, key positionKey) (bool, error) {
	if listed, ok := d.listed[key.id]; ok {
		return listed, nil
	}
	conn, err := d.to.connect(ctx, listing)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	status, err := offsetStore{conn, d.to.Name}.idStatus(ctx, key)
	if err == nil {
		putBounded(d.listed, key.id, status != idUnknown)
	}
	return status != idUnknown, err
}

// lookForFirstRelease asks whether a link that records no id in its hops has read the destination. If none
// has, no message that is in the source by now can be an echo without an id.
func (d *echoDetector) lookForFirstRelease(ctx context.Context) error {
	var end uint64
	if err := d.from.search(ctx, "find the end of", func(s searcher) (err error) {
		end, err = s.end(ctx)
		return err
	}); err != nil {
		return err
	}
	keys, err := d.to.positionKeys(ctx)
	if err != nil {
		return err
	}
	conn, err := d.to.connect(ctx, listing)
	if err != nil {
		return err
	}
	defer conn.Close()
	// A link that has only just begun to read stores its first position within this time.
	if len(keys) > 0 && !backoff.Sleep(ctx, 4*saveInterval) {
		return ctx.Err()
	}
	offsets := offsetStore{conn, d.to.Name}
	for _, key := range keys {
		status, err := offsets.idStatus(ctx, key)
		if err == nil && status != idUnknown && status != idInHops {
			_, d.readByFirstRelease, err = offsets.load(ctx, key.entry(entryScan))
		}
		if err != nil || d.readByFirstRelease {
			return err
		}
	}
	d.unreadUntil = end
	return nil
}
