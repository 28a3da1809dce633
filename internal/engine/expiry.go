package engine

import (
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// ttlStep is what a wait is rounded down to. A healthy link so changes no expiration, and lets one of 0 cross.
const ttlStep = 100 * time.Millisecond

// remaining returns what is left of a message's time to live, or 0 if that is unchanged. Only the time
// in the link counts: a broker does not tell how long a message waited, and a guess could discard a live one.
func (e *entry) remaining(now time.Time) (ttl time.Duration, expired bool) {
	if e.ttl == nil || e.parkedAs != "" {
		return 0, false
	}
	waited := now.Sub(e.arrived).Truncate(ttlStep)
	if waited == 0 {
		return 0, false
	}
	return *e.ttl - waited, waited >= *e.ttl
}

// expire rejects a message, so that the source dead-letters it like those that expired in its queue.
func (p *pipeline) expire(now time.Time, e *entry) {
	p.log.logFirstDrop(ReasonExpired, "its expiration passed before it could be sent; `expiration: keep` sends such messages")
	p.divert(now, e, Verdict{Action: config.Reject, Reason: ReasonExpired})
}
