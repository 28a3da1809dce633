package tcp

import (
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/tcpinfo"
)

// otherSite is the shortest round trip that is taken to leave the site. Within one, loss costs little.
const otherSite = 2 * time.Millisecond

// ChooseCongestion applies a cluster's tcp.congestion to a socket that has just connected.
func (s Socket) ChooseCongestion(choice string) error {
	switch choice {
	case config.CongestionSystem:
	case config.CongestionAuto, "":
		if s.Stats().MinRTT >= otherSite {
			_ = s.setCongestion(tcpinfo.BBR) // where the kernel forbids it, the link says so if loss limits it
		}
	default:
		if err := s.setCongestion(choice); err != nil {
			return fault.With(fmt.Errorf("choose the congestion control %q: %w", choice, err),
				"Add it to the sysctl net.ipv4.tcp_allowed_congestion_control, or remove tcp.congestion from the file.")
		}
	}
	return nil
}
