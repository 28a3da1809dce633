package qos

import (
	"slices"
	"time"
)

const (
	// maxSpans bounds a curve to 256 KiB. Past it, spans are merged, and times within them are
	// right to a thousandth of the backlog's age.
	maxSpans = 4096
	// spanGrain is how close arrivals must be to share a span.
	spanGrain = 100 * time.Millisecond
)

// A span is a run of messages that arrived between two times, evenly for all that is known.
type span struct {
	from, to time.Time
	count    int
	guessed  bool // they arrived while nobody watched
}

// arrivals is the arrival curve of the messages not yet settled, oldest first.
type arrivals struct {
	spans []span
	gone  int // messages of the first span that are settled
	total int
}

// add appends messages.
func (a *arrivals) add(s span) {
	a.total += s.count
	if n := len(a.spans); n > 0 {
		last := &a.spans[n-1]
		if last.guessed == s.guessed && s.from.Sub(last.from) < spanGrain {
			last.to, last.count = s.to, last.count+s.count
			return
		}
	}
	if len(a.spans) == maxSpans {
		a.coarsen()
	}
	a.spans = append(a.spans, s)
}

// coarsen at least halves the number of spans. The first stays as it is, since it gives the lag.
func (a *arrivals) coarsen() {
	width := a.spans[len(a.spans)-1].to.Sub(a.spans[1].from) / (maxSpans / 4)
	kept := a.spans[:2]
	for _, s := range a.spans[2:] {
		last := &kept[len(kept)-1]
		if s.to.Sub(last.from) > width {
			kept = append(kept, s)
			continue
		}
		last.to, last.count, last.guessed = s.to, last.count+s.count, last.guessed || s.guessed
	}
	a.spans = kept
}

// settle removes the oldest message.
func (a *arrivals) settle() {
	a.total--
	if a.gone++; a.gone < a.spans[0].count {
		return
	}
	a.gone = 0
	if len(a.spans) == 1 {
		a.spans = a.spans[:0] // keeps the array, so that a link that keeps up allocates nothing
	} else {
		a.spans = a.spans[1:]
	}
}

// remove takes out the n messages that follow the oldest skip.
func (a *arrivals) remove(skip, n int) {
	a.total -= n
	if len(a.spans) > 0 {
		a.spans[0].from, a.spans[0].count = a.spans[0].at(a.gone), a.spans[0].count-a.gone
		a.gone = 0
	}
	for i := range a.spans {
		s := &a.spans[i]
		kept := min(skip, s.count)
		cut := min(n, s.count-kept)
		if kept == 0 {
			s.from = s.at(cut)
		}
		s.count, skip, n = s.count-cut, skip-kept, n-cut
	}
	a.spans = slices.DeleteFunc(a.spans, func(s span) bool { return s.count == 0 })
}

// oldest returns when the oldest message arrived, and whether that is a guess.
func (a *arrivals) oldest() (time.Time, bool) { return a.spans[0].at(a.gone), a.spans[0].guessed }

// at returns when the span's message i arrived.
func (s span) at(i int) time.Time {
	return s.from.Add(time.Duration(float64(s.to.Sub(s.from)) * float64(i) / float64(s.count)))
}
