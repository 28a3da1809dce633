package engine

import (
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/qos"
)

// traffic is what a link has measured of its line and its messages. It outlives feeds, so that a
// reconnect forgets neither the round trip nor the age of the backlog.
type traffic struct {
	window   *qos.Window
	lag      *qos.Lag
	throttle throttle
	meanSize float64 // of recent messages
}

func newTraffic(now time.Time, link config.Link) *traffic {
	return &traffic{
		window:   qos.NewWindow(qos.Limits{Fixed: link.Prefetch, Max: link.MaxPrefetch, MaxBytes: link.MaxInflightBytes}),
		lag:      qos.NewLag(now),
		throttle: newThrottle(link.RateLimit),
	}
}

func (t *traffic) onDelivery(now time.Time, size int) {
	t.window.OnDelivery(now, size)
	t.lag.OnDelivery(now)
	t.throttle.arrived++
	if t.meanSize == 0 {
		t.meanSize = float64(size)
	}
	t.meanSize += (float64(size) - t.meanSize) / 256
}
