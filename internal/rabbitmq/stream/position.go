package stream

// position is how far a link has got. A message's publishing id is its offset plus one, so the last
// id that a destination holds is also the first offset that it lacks.
type position struct {
	start     uint64 // from.start as an offset
	scan      uint64 // the first offset that is not settled
	scanned   bool   // the scan is more than a copy of the start
	confirmed uint64 // the highest id that the destination has confirmed
	rules     uint64 // see entryRules
}

// holding is what a destination stream says that it has from a link.
type holding struct {
	known  bool   // it keeps the mark of this incarnation of the source
	last   uint64 // the highest id, or 0
	copy   uint64 // see entryCopy; 0 if it has none yet
	listed bool   // it keeps the mark under the link's present name
	other  bool   // the link has had another destination since it was last here
}

// discrepancy is how a destination differs from what it confirmed.
type discrepancy int

const (
	intact    discrepancy = iota
	emptied               // it is a new stream
	truncated             // it lost its newest messages
	forgetful             // it is the same stream, but no longer knows the producer
)

// resume returns the position to read from. That is the scan, though the destination is often ahead of
// it: a message in between may still have to be parked, and the destination discards the others.
func (p position) resume(h holding) (position, discrepancy) {
	found := intact
	switch {
	case h.last == 0 && !h.known:
		if p.confirmed > 0 {
			found = emptied
		}
		p.scan, p.confirmed = p.start, 0
	case h.other && h.last == 0:
		p.scan, p.confirmed = p.start, 0
	case h.other:
		if h.copy == 0 && h.last < p.confirmed { // the link's entry there is lost too
			found = truncated
		}
		p.scan, p.confirmed = min(p.scan, h.last), h.last
	case h.last == 0 && p.confirmed > 0:
		p.confirmed, found = 0, forgetful
	case h.last < p.confirmed:
		p.scan, p.confirmed, found = min(p.scan, h.last), h.last, truncated
	case h.last > 0 && !p.scanned:
		p.scan = min(p.start, h.last) // from.start may have been moved on since
	}
	return p, found
}
