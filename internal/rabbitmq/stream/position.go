package stream

import (
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// position is how far a link has got. A message's publishing id is its offset plus one, so the last
// id that a destination holds is also the first offset that it lacks.
type position struct {
	start     uint64 // from.start as an offset
	scan      uint64 // the first offset that is not settled
	scanned   bool   // the link has read the stream, so the scan is more than a copy of the start
	confirmed uint64 // the highest id that the destination has confirmed
	rules     uint64 // see entryRules
}

// destinationState is what a destination stream says that it has from a link.
type destinationState struct {
	lastID       uint64 // the highest publishing id, or 0
	copyID       uint64 // see entryCopy; 0 if it has none yet
	knowsSource  bool   // it keeps the source's present stream id
	originStored bool   // and keeps it under the link's present name
	switched     bool   // the link has had another destination since it last wrote to this one
}

// isNew says that the destination shows no trace of the link.
func (d destinationState) isNew() bool { return d.lastID == 0 && !d.knowsSource }

// discrepancy is how a destination differs from what it confirmed.
type discrepancy int

const (
	intact         discrepancy = iota
	emptied                    // it is a new stream
	truncated                  // it lost its newest messages
	forgotProducer             // it is the same stream, but no longer knows the link's last id
)

// resume returns the position to read from. That is the scan, though the destination is often ahead of
// it: a message in between may still have to be parked, and the destination discards the others.
func (p position) resume(d destinationState) (position, discrepancy) {
	found := intact
	switch {
	case d.isNew():
		if p.confirmed > 0 {
			found = emptied
		}
		p.scan, p.confirmed = p.start, 0
	case d.switched && d.lastID == 0:
		p.scan, p.confirmed = p.start, 0
	case d.switched:
		if d.copyID == 0 && d.lastID < p.confirmed { // it is the same destination, and lost entryCopy with its tail
			found = truncated
		}
		p.scan, p.confirmed = min(p.scan, d.lastID), d.lastID
	case d.lastID == 0 && p.confirmed > 0:
		p.confirmed, found = 0, forgotProducer
	case d.lastID < p.confirmed:
		p.scan, p.confirmed, found = min(p.scan, d.lastID), d.lastID, truncated
	case d.lastID > 0 && !p.scanned:
		p.scan = min(p.start, d.lastID) // from.start may have been moved on since
	}
	return p, found
}

// positionStore is the entries that one link keeps in its source stream.
type positionStore struct {
	offsets offsetStore
	key     positionKey
	link    config.Link

	target, started uint64 // entryTarget and entryStarted, as they are stored; only the destination's Open uses them
}

func (p *positionStore) load(ctx context.Context, entry string) (n uint64, found bool, err error) {
	return p.offsets.load(ctx, p.key.entry(entry))
}

func (p *positionStore) send(entry string, n uint64) { p.offsets.send(p.key.entry(entry), n) }

func (p *positionStore) store(ctx context.Context, entry string, n uint64) error {
	return p.offsets.store(ctx, p.key.entry(entry), n)
}

// sync returns once the stream has taken all that was sent, since a broker answers a query only after that.
func (p *positionStore) sync(ctx context.Context) error {
	_, _, err := p.load(ctx, entryScan)
	return err
}

// startDigest changes when from.start does.
func startDigest(link config.Link) uint64 {
	start := link.From.Start
	return digest(fmt.Sprint(start.Offset, start.Next, start.Time.UnixMilli()))
}

// setTarget records which destination the position belongs to, and under which from.start.
func (p *positionStore) setTarget(ctx context.Context, target uint64) error {
	started := startDigest(p.link)
	if p.target == target && p.started == started {
		return nil
	}
	p.send(entryTarget, target)
	p.target, p.started = target, started
	return p.store(ctx, entryStarted, started)
}

// startEntry returns the entry that keeps from.start as an offset, and how a broker finds that place.
func (p *positionStore) startEntry() (entry string, from streamwire.OffsetSpec) {
	switch start := p.link.From.Start; {
	case start.Next:
		return entryStart + "next", streamwire.Next
	case !start.Time.IsZero():
		return entryStart + fmt.Sprint(start.Time.UnixMilli()), streamwire.AtTime(start.Time)
	}
	return entryStart + "first", streamwire.First
}

// knownStart returns from.start as an offset, unless the link has yet to resolve it.
func (p *positionStore) knownStart(ctx context.Context) (offset uint64, known bool, err error) {
	if offset = p.link.From.Start.Offset; offset > 0 {
		return min(offset, maxStored), true, nil
	}
	entry, _ := p.startEntry()
	return p.load(ctx, entry)
}

// start resolves from.start once and keeps the result, so that "next" does not move on with each restart.
func (p *positionStore) start(ctx context.Context) (uint64, error) {
	offset, known, err := p.knownStart(ctx)
	if err != nil || known {
		return offset, err
	}
	entry, from := p.startEntry()
	if offset, err = p.offsets.locate(ctx, from, p.link.StallTimeout); err != nil {
		return 0, err
	}
	return offset, p.store(ctx, entry, offset)
}

// read returns where the link stood when it last stored its position.
func (p *positionStore) read(ctx context.Context) (at position, err error) {
	if at.start, err = p.start(ctx); err != nil {
		return at, err
	}
	if at.scan, at.scanned, err = p.load(ctx, entryScan); err != nil {
		return at, err
	}
	if !at.scanned {
		at.scan = at.start
	}
	for entry, n := range map[string]*uint64{entryConfirmed: &at.confirmed, entryRules: &at.rules, entryTarget: &p.target, entryStarted: &p.started} {
		if *n, _, err = p.load(ctx, entry); err != nil {
			return at, err
		}
	}
	return at, nil
}

// advance stores a later position. The confirmed id goes first: it has to cover every message below the scan.
func (p *positionStore) advance(at position) {
	if at.confirmed > 0 {
		p.send(entryConfirmed, at.confirmed)
	}
	p.send(entryScan, at.scan)
}

// rewind stores an earlier position. For the same reason, the scan goes first.
func (p *positionStore) rewind(ctx context.Context, at position) error {
	p.send(entryScan, at.scan)
	return p.store(ctx, entryConfirmed, at.confirmed)
}

// sentBelow returns the offset below which an earlier run of a link may have sent messages. A run that crashed
// left maxStored there, and may have got to the end of the stream.
func (p *positionStore) sentBelow(ctx context.Context, key positionKey) (uint64, error) {
	offset, _, err := p.offsets.load(ctx, key.entry(entrySentBelow))
	if err != nil || offset != maxStored {
		return offset, err
	}
	return p.offsets.locate(ctx, streamwire.Next, p.link.StallTimeout)
}
