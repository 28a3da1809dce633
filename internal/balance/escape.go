package balance

import "time"

const (
	// strandedPatience lets a connection that was merely reset be made again.
	strandedPatience = 2 * time.Second
	// If no replica reaches the destination, the link comes straight back. It is then offered ever more
	// seldom, since nobody runs it for some seconds each time.
	firstEscapeRest = time.Minute
	maxEscapeRest   = 5 * time.Minute
	// freshStart is how long a link must have been elsewhere for that not to be such a bounce.
	freshStart = 30 * time.Second
)

// escape decides when a replica gives up a link whose destination it cannot reach, in case another can.
type escape struct {
	strandedSince time.Time // zero while the link is not stranded
	heldAt        time.Time
	rest          time.Duration
	restUntil     time.Time
}

// due takes a look at the link, and reports whether to give it up now.
func (e *escape) due(now time.Time, standing Standing) bool {
	if standing == Movable || now.Sub(e.heldAt) > freshStart {
		*e = escape{}
	}
	if standing.held() {
		e.heldAt = now
	}
	switch {
	case standing != Stranded:
		e.strandedSince = time.Time{}
		return false
	case e.strandedSince.IsZero():
		e.strandedSince = now
	}
	if now.Sub(e.strandedSince) < strandedPatience || now.Before(e.restUntil) {
		return false
	}
	e.rest = min(max(2*e.rest, firstEscapeRest), maxEscapeRest)
	e.restUntil = now.Add(e.rest)
	return true
}
