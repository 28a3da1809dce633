package qos

import "time"

// shrinkDelay, with the few round trips that a step takes, is how long a prefetch stays too large.
const shrinkDelay = 2 * time.Second

// prefetchSteps moves the source's prefetch, which costs a new consumer each time. A step goes to
// twice the need, and the next comes only when the need has doubled or halved.
type prefetchSteps struct {
	count    int
	neededAt time.Time // when the count was last not too large
}

// trim is follow for a prefetch that stands in the queue of a full line. It steps to the need itself.
func (p *prefetchSteps) trim(now time.Time, need, most, fits int) {
	want := min(need, most, fits-fits/8)
	switch {
	case p.count > fits || 2*want <= p.count || want >= 2*p.count:
		p.count = want
	case 8*want <= 7*p.count || 4*want >= 5*p.count:
		if now.Sub(p.neededAt) < shrinkDelay {
			return
		}
		p.count = want
	}
	p.neededAt = now
}

// follow takes the number of messages needed, the most allowed, and how many fit in the byte bound.
func (p *prefetchSteps) follow(now time.Time, need, most, fits int, rtt time.Duration) {
	// Stopping short of the byte bound lets sizes wander without forcing a step.
	want := min(max(2*need, firstWindow), most, fits-fits/8)
	switch {
	case p.count > fits:
		p.count = want
	case need > p.count && want > p.count && (want == most || 2*want >= 3*p.count):
		p.count = want
	case 2*want <= p.count:
		if now.Sub(p.neededAt) < shrinkDelay+4*rtt {
			return
		}
		p.count = want
	}
	p.neededAt = now
}
