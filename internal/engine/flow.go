package engine

import (
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/qos"
)

// flow is what a link knows of its traffic. It outlives feeds, so that a reconnect forgets neither
// the line nor the age of the backlog.
type flow struct {
	link      config.Link
	inspector Inspector
	meter     *Meter
	journal   *Log

	window   *qos.Window
	lag      *qos.Lag
	throttle throttle
	meanSize float64 // of recent messages
}

func newFlow(now time.Time, spec Spec) *flow {
	link := spec.Link
	return &flow{
		link:      link,
		inspector: spec.Inspector,
		meter:     spec.Log.meter,
		journal:   spec.Log,
		window:    qos.NewWindow(qos.Limits{Fixed: link.Prefetch, Max: link.MaxPrefetch, MaxBytes: link.MaxInflightBytes}),
		lag:       qos.NewLag(now),
		throttle:  newThrottle(link.RateLimit),
	}
}

func (f *flow) arrived(now time.Time, size int) {
	f.window.OnDelivery(now, size)
	f.lag.OnDelivery(now)
	f.throttle.arrived++
	if f.meanSize == 0 {
		f.meanSize = float64(size)
	}
	f.meanSize += (float64(size) - f.meanSize) / 256
}

func (f *flow) confirmed(now time.Time, e *entry) {
	f.window.OnConfirm(now, e.ticket, e.size)
	f.meter.forwarded.Add(1)
	f.meter.forwardedBytes.Add(int64(e.size))
	f.meter.onConfirm(now.Sub(e.ticket.SentAt()).Seconds())
}
