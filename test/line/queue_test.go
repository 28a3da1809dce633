//go:build line

package line

import (
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/packetline"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// On any other line the window is above two round trips' worth of messages.
func TestFullLineGetsAWindowOfUnderTwoRoundTrips(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*sites) *sidecar.Sidecar{
		"direct":  func(s *sites) *sidecar.Sidecar { return sidecar.Start(s.t, s.file("")) },
		"relayed": func(s *sites) *sidecar.Sidecar { link, _ := s.startRelayed(); return link },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSites(t, packetline.Shape{RTT: 200 * time.Millisecond, Bandwidth: 2 * wan.Mbit, Buffer: time.Second, OnlyCubic: true})
			s.eu.Publish(lab.NewLedger(), lab.Noise("", "out", 4000, 2000))
			start(s).WaitLink("move", "a short queue on a full line", func(l bridge.LinkStatus) bool {
				return l.LimitedBy.Cause == "bandwidth" && float64(l.WindowMessages) < 2*l.MessagesPerSecond*l.RTTSeconds
			})
		})
	}
}
