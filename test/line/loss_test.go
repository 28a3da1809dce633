//go:build line

package line

import (
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestCongestionControlIsWhatTheFileAndTheHostAllow(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys      string
		onlyCubic bool
		want      string
	}{
		"by default":                  {"", false, "bbr"},
		"where only Cubic is allowed": {"", true, "cubic"},
		"system":                      {"tcp: {congestion: system}", false, "reno"},
		"by name":                     {"tcp: {congestion: cubic}", false, "cubic"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSites(t, shape(0, c.onlyCubic))
			sidecar.Start(t, s.file(c.keys)).WaitRunning()
			_, port, _ := net.SplitHostPort(usNode.AMQP)
			host, _, _ := net.SplitHostPort(s.line.Route(usNode.AMQP))
			sockets, err := exec.Command("ss", "-tniH", "dst", host, "dport", port).Output()
			if err != nil || !strings.Contains(string(sockets), " "+c.want+" ") {
				t.Errorf("want %s on the link's socket, got %v:\n%s", c.want, err, sockets)
			}
		})
	}
}

func TestForbiddenCongestionControlIsNamed(t *testing.T) {
	t.Parallel()
	s := newSites(t, shape(0, true))
	link := sidecar.Start(t, s.file("tcp: {congestion: bbr}")).WaitState("move", "down")
	if !strings.Contains(link.Reason, `"bbr"`) || !strings.Contains(link.Remedy, "tcp_allowed_congestion_control") {
		t.Errorf("the link says %q and %q", link.Reason, link.Remedy)
	}
}

func TestSessionSpreadsOverConnectionsAgainstLossAndKeepsOrder(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, shape(0.03, true)), lab.NewLedger()
	s.eu.Publish(ledger, lab.Noise("", "out", 800, 8000))
	_, relay := s.startRelayed()
	lab.Eventually(t, "further connections", func() bool { return relay.Metric("wanbridge_relay_extra_connections") >= 3 })
	s.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	relay.WaitMetric(0, "wanbridge_relay_extra_connections")
}
