package engine

import (
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func TestARateLimitedLinkHoldsNoMoreThanItNeeds(t *testing.T) {
	slow := config.RateLimit{Messages: 1}
	onFakeClock(t, &ends{ready: 1_000_000}, func(link *config.Link) { link.RateLimit, link.Prefetch = slow, 0 }, func(r rig) {
		r.after(30*time.Second, Throttled, "rate_limit")
		r.expect("sends", &r.sends, 29, 31)
		r.expect("unacked", &r.unacked, 1, 4)

		r.SetRateLimit(config.RateLimit{Messages: 100})
		r.after(10*time.Second, Throttled, "rate_limit")
		r.expect("sends", &r.sends, 900, 1040)

		r.SetRateLimit(slow)
		r.after(5*time.Minute, Throttled, "rate_limit")
		r.expect("unacked", &r.unacked, 1, 4)
	})
}

func TestMessagesThatAreNotSentDoNotStarveARateLimit(t *testing.T) {
	limit := newThrottle(config.RateLimit{Messages: 1})
	limit.arrived, limit.charged = 10_000, 10
	if got := limit.neededPrefetch(0, 100, 0); got < 1000 {
		t.Errorf("a prefetch of %d, where one message in 1,000 is sent", got)
	}
}
