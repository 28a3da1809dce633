package stream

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
