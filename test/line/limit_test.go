//go:build line

package line

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/packetline"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// A limitCase is a line and a link that are built to have one bottleneck.
type limitCase struct {
	shape         packetline.Shape
	pull          bool
	slowBroker    string // "eu" or "us", or neither
	link, cluster string // more keys of the link, and of the far cluster

	cause, remedy string
}

func (c limitCase) file(s *sites) string {
	uri := func(name string, v *lab.VHost, far bool) string {
		address := v.Node.AMQP
		if name == c.slowBroker {
			address = busyBroker(s.t, address)
		}
		if !far {
			return fmt.Sprintf("uri: %q", v.URIAt(address))
		}
		return fmt.Sprintf("uri: %q, %s", v.URIAt(s.line.Route(address)), c.cluster)
	}
	return fmt.Sprintf(`
clusters:
  eu: {%s}
  us: {%s}
links: [{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}, %s}]
`, uri("eu", s.eu, c.pull), uri("us", s.us, !c.pull), c.link)
}

// busyBroker returns the address of a broker that is slow, and uneven as one short of CPU is.
func busyBroker(t *testing.T, address string) string {
	pace := wan.New(t, wan.Shape{Bandwidth: wan.Mbit})
	var running sync.WaitGroup
	running.Go(func() {
		for chance := rand.New(rand.NewPCG(1, 2)); t.Context().Err() == nil; time.Sleep(300 * time.Millisecond) {
			pace.Reshape(wan.Shape{Bandwidth: wan.Mbit/2 + chance.Int64N(2*wan.Mbit)})
		}
	})
	t.Cleanup(running.Wait)
	return pace.Route(address)
}

func narrow(onlyCubic bool) packetline.Shape {
	s := shape(0, onlyCubic)
	s.Bandwidth, s.Buffer = 2*wan.Mbit, 4*s.RTT
	return s
}

func TestLinkNamesWhatLimitsIt(t *testing.T) {
	t.Parallel()
	clean, lossy := shape(0, true), shape(0.03, true)
	lossyWithBBR := narrow(false)
	lossyWithBBR.Loss = 0.01
	wide := clean
	wide.RTT, wide.Bandwidth = 200*time.Millisecond, 100*wan.Mbit
	for name, c := range map[string]limitCase{
		"a full line":                 {shape: narrow(true), cause: "bandwidth", remedy: "relay"},
		"a full line under BBR":       {shape: narrow(false), cause: "bandwidth", remedy: "relay"},
		"a full line, pulling":        {shape: narrow(true), pull: true, cause: "bandwidth", remedy: "relay"},
		"loss that BBR bears":         {shape: lossyWithBBR, cause: "bandwidth", remedy: "relay"},
		"loss":                        {shape: lossy, cause: "loss", remedy: "net.ipv4.tcp_allowed_congestion_control"},
		"loss, pulling":               {shape: lossy, pull: true, cause: "loss", remedy: "Use the relay"},
		"a slow destination":          {shape: clean, slowBroker: "us", cause: "destination", remedy: "destination's broker"},
		"a slow source":               {shape: clean, slowBroker: "eu", cause: "source", remedy: "source's broker"},
		"a slow destination, pulling": {shape: clean, pull: true, slowBroker: "us", cause: "destination", remedy: "destination's broker"},
		"a slow source, pulling":      {shape: clean, pull: true, slowBroker: "eu", cause: "source", remedy: "source's broker"},
		"a small prefetch":            {shape: clean, link: "prefetch: 2", cause: "window", remedy: "`prefetch`"},
		"a small socket":              {shape: wide, cluster: "tcp: {send_buffer: 8KiB}", cause: "window", remedy: "tcp.send_buffer"},
		"little memory":               {shape: clean, link: "max_inflight_bytes: 32KiB", cause: "memory", remedy: "max_inflight_bytes"},
		"a rate limit":                {shape: clean, link: "rate_limit: {messages: 10}", cause: "rate_limit", remedy: "rate_limit"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSites(t, c.shape)
			s.eu.Publish(lab.NewLedger(), lab.Noise("", "out", 1500, 4000))
			wantLimit(t, sidecar.Start(t, c.file(s)), c.cause, c.remedy)
		})
	}
}

func TestRelayedLinkNamesAFullLine(t *testing.T) {
	t.Parallel()
	s := newSites(t, narrow(true))
	s.eu.Publish(lab.NewLedger(), lab.Noise("", "out", 1500, 4000))
	link, _ := s.startRelayed()
	wantLimit(t, link, "bandwidth", "Filter out")

	_, err := s.eu.Channel().QueuePurge("out", false)
	lab.Must(t, err)
	link.WaitMetric(1, "wanbridge_limited_by", "cause=nothing")
}

// wantLimit waits until the link has named a cause for two seconds' worth of messages, so that
// a verdict on the way to another does not pass.
func wantLimit(t *testing.T, link *sidecar.Sidecar, cause, remedy string) {
	t.Helper()
	var since int64
	link.WaitLink("move", "limited by "+cause, func(l bridge.LinkStatus) bool {
		if l.LimitedBy.Cause != cause || !strings.Contains(l.LimitedBy.Remedy, remedy) {
			since = l.ForwardedMessages
		}
		return l.MessagesPerSecond > 0 && float64(l.ForwardedMessages-since) > 2*l.MessagesPerSecond
	})
	if out := sidecar.Run(t, "status", link.Address).Stdout; !strings.Contains(out, "move is limited by "+cause+": ") || !strings.Contains(out, remedy) {
		t.Errorf("status says:\n%s", out)
	}
	if all := link.Metric("wanbridge_limited_by"); all != 1 {
		t.Errorf("the causes add up to %v, want 1", all)
	}
}
