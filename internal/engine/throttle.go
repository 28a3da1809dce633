package engine

import (
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// timerSlack is the lateness of a timer that the throttle makes up for, and so the largest burst.
const timerSlack = 40 * time.Millisecond

// throttle enforces rate_limit. A message goes first and is paid for afterwards, so any size passes.
type throttle struct {
	messages, bytes *rate.Limiter // nil for no limit
	freeAt          time.Time

	// Recent messages. Those that are dropped or parked arrive, but are not charged for.
	arrived, charged int
	prefetch         int
}

func newThrottle(limit config.RateLimit) throttle {
	return throttle{messages: newLimiter(limit.Messages), bytes: newLimiter(float64(limit.Bytes))}
}

func newLimiter(perSecond float64) *rate.Limiter {
	if perSecond == 0 {
		return nil
	}
	return rate.NewLimiter(rate.Limit(perSecond), 1+int(perSecond*timerSlack.Seconds()))
}

func (t *throttle) allows(now time.Time) bool { return !now.Before(t.freeAt) }

func (t *throttle) charge(now time.Time, size int) {
	t.charged++
	if debt := max(reserve(t.messages, now, 1), reserve(t.bytes, now, size)); debt > 0 {
		t.freeAt = now.Add(debt)
	}
}

// neededPrefetch returns a prefetch that keeps the limit reached: what it lets pass in a second and two round
// trips. Any more would only wait in memory, where no other consumer can take it and a crash
// counts toward its delivery limit.
func (t *throttle) neededPrefetch(held int, meanSize float64, rtt time.Duration) int {
	perSecond := math.Inf(1)
	if t.messages != nil {
		perSecond = float64(t.messages.Limit())
	}
	if t.bytes != nil && meanSize > 0 {
		perSecond = min(perSecond, float64(t.bytes.Limit())/meanSize)
	}
	if math.IsInf(perSecond, 1) {
		return math.MaxUint16
	}
	const recent = 64
	left := max(0, t.arrived-held)
	if t.charged >= recent {
		left, t.charged = left/2, t.charged/2
		t.arrived = held + left
	}
	perCharge := max(1, float64(left)/float64(max(1, t.charged)))
	need := int(math.Ceil(min(perSecond*perCharge*(time.Second+2*rtt).Seconds(), math.MaxUint16)))
	// Each change of prefetch costs a new consumer, so the next comes only when the need has doubled or halved.
	if need > t.prefetch || 4*need <= t.prefetch {
		t.prefetch = 2 * need
	}
	return t.prefetch
}

// limiting reports whether the limit has held a message back lately.
func (t *throttle) limiting(now time.Time) bool { return now.Sub(t.freeAt) < time.Second }

func reserve(limiter *rate.Limiter, now time.Time, n int) (debt time.Duration) {
	for ; limiter != nil && n > 0; n -= limiter.Burst() {
		debt = limiter.ReserveN(now, min(n, limiter.Burst())).DelayFrom(now)
	}
	return debt
}
