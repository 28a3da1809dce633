package test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// distantSites is newSites with a line long enough for the window to matter.
func distantSites(t *testing.T, rtt time.Duration, runAt string) *sites {
	s := newSites(t, runAt)
	s.line.Reshape(wan.Shape{RTT: rtt})
	return s
}

// windowPeak follows a link until done, and returns the most payload that it was seen to hold.
func windowPeak(s *sidecar.Sidecar, what string, done func(bridge.LinkStatus) bool) (peak int64) {
	s.WaitLink("move", what, func(link bridge.LinkStatus) bool {
		peak = max(peak, link.InflightBytes)
		return done(link)
	})
	return peak
}

func TestByteBoundHoldsWhateverThePrefetch(t *testing.T) {
	t.Parallel()
	r, ledger := distantSites(t, 50*time.Millisecond, atSource), lab.NewLedger()
	r.eu.Queue("out", lab.Quorum)
	r.eu.Send(ledger, "out", 500)
	r.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 60, Size: 200 << 10})
	s := r.start(withKeys(moveLink, "prefetch: 1000, max_inflight_bytes: 1MiB"))
	peak := windowPeak(s, "all is forwarded", func(link bridge.LinkStatus) bool { return link.ForwardedMessages == 560 })
	if peak < 200<<10 || peak > 1<<20 {
		t.Errorf("the link held up to %d bytes, want some, and at most 1 MiB", peak)
	}

	r.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 3, Size: 3 << 20})
	peak = windowPeak(s, "the large ones are forwarded", func(link bridge.LinkStatus) bool { return link.ForwardedMessages == 563 })
	if peak > 3<<20 {
		t.Errorf("the link held %d bytes: a message over the bound did not pass alone", peak)
	}
	r.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
}

// windowSizeJump prefetches far more than the link may hold, and then takes the destination away.
func windowSizeJump(t *testing.T, arguments amqp.Table, outage time.Duration) {
	r, ledger := distantSites(t, 20*time.Millisecond, atSource), lab.NewLedger()
	r.eu.Queue("out", arguments)
	s := r.start(withKeys(moveLink, "prefetch: 1000, max_inflight_bytes: 2MiB, reconnect_delay: 1s"))
	r.eu.Send(ledger, "out", 500)
	s.WaitMetric(500, "wanbridge_forwarded_messages_total")
	connection := windowConsumingConnection(t, r.eu.VHost)

	r.line.Cut()
	s.WaitState("move", "down")
	r.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 100, Size: 256 << 10})
	r.eu.Send(ledger, "out", 100)
	s.WaitLink("move", "the excess is shed, and counts as backlog", func(link bridge.LinkStatus) bool { return link.BacklogMessages == 200 })
	lab.Throughout(t, outage, func() error {
		if held := s.Link("move").InflightBytes; held > 2<<20 {
			return fmt.Errorf("the link holds %d bytes", held)
		}
		return nil
	})

	r.line.Heal()
	for _, d := range r.us.Take("in", 700) {
		ledger.Arrived(d.Body, d.Headers[lab.ResentHeader] == true)
	}
	s.WaitIdle("move")
	ledger.WantExactlyOnce(t)
	s.WaitLog("did not fit in max_inflight_bytes")
	if after := windowConsumingConnection(t, r.eu.VHost); after != connection {
		t.Errorf("the lease moved from connection %q to %q", connection, after)
	}
}

// windowConsumingConnection returns the broker's name for the connection that consumes and holds the lease.
func windowConsumingConnection(t *testing.T, source *lab.VHost) (name string) {
	lab.Eventually(t, "the broker shows its consumers", func() bool {
		type consumer struct {
			Queue   struct{ Name string }
			Channel json.RawMessage `json:"channel_details"` // an empty list until the statistics have it
		}
		var consumers []consumer
		source.Node.Get(t, "consumers/"+source.Name, &consumers)
		consumers = slices.DeleteFunc(consumers, func(c consumer) bool { return strings.HasPrefix(c.Queue.Name, "wanbridge.@status") })
		var channel struct {
			Connection string `json:"connection_name"`
		}
		known := len(consumers) > 0 && json.Unmarshal(consumers[0].Channel, &channel) == nil
		name = channel.Connection
		return known && name != ""
	})
	return name
}

func TestSizeJumpInAnOutageKeepsLeaseAndOrder(t *testing.T) {
	t.Parallel()
	for name, arguments := range map[string]amqp.Table{"classic": lab.Classic, "quorum": lab.Quorum} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			windowSizeJump(t, arguments, time.Second)
		})
	}
}
