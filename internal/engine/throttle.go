package engine

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// slack is the lateness of a timer that the throttle makes up for, and so the largest burst.
const slack = 40 * time.Millisecond

// throttle enforces rate_limit. A message goes first and is paid for afterwards, so any size passes.
type throttle struct {
	messages, bytes *rate.Limiter // nil for no limit
	freeAt          time.Time
}

func newThrottle(limit config.RateLimit) throttle {
	return throttle{messages: newLimiter(limit.Messages), bytes: newLimiter(float64(limit.Bytes))}
}

func newLimiter(perSecond float64) *rate.Limiter {
	if perSecond == 0 {
		return nil
	}
	return rate.NewLimiter(rate.Limit(perSecond), 1+int(perSecond*slack.Seconds()))
}

func (t *throttle) allows(now time.Time) bool { return !now.Before(t.freeAt) }

func (t *throttle) charge(now time.Time, size int) {
	if debt := max(reserve(t.messages, now, 1), reserve(t.bytes, now, size)); debt > 0 {
		t.freeAt = now.Add(debt)
	}
}

// binding reports whether the limit has held a message back lately.
func (t *throttle) binding(now time.Time) bool { return now.Sub(t.freeAt) < time.Second }

func reserve(limiter *rate.Limiter, now time.Time, n int) (debt time.Duration) {
	for ; limiter != nil && n > 0; n -= limiter.Burst() {
		debt = limiter.ReserveN(now, min(n, limiter.Burst())).DelayFrom(now)
	}
	return debt
}
