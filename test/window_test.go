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

// wantPrefetchGrown waits until the broker shows a consumer whose prefetch is well past the first.
func (r *sites) wantPrefetchGrown(t *testing.T, most int) {
	lab.Until(t, "the broker shows a prefetch that has grown", func() error {
		type consumer struct {
			Prefetch int `json:"prefetch_count"`
		}
		var consumers []consumer
		r.eu.Node.Get(t, "consumers/"+r.eu.Name, &consumers)
		if !slices.ContainsFunc(consumers, func(c consumer) bool { return c.Prefetch > 100 && c.Prefetch <= most }) {
			return fmt.Errorf("the consumers are %+v", consumers)
		}
		return nil
	})
}

func singleActive(kind string) amqp.Table {
	return amqp.Table{"x-queue-type": kind, "x-single-active-consumer": true}
}

// ranksWaitingConsumers reports whether quorum queues choose their single active consumer by priority.
func ranksWaitingConsumers(t *testing.T) bool { return !strings.HasPrefix(euNode.Version(t), "3.") }

func TestResizingLosesNothingAndSpendsNoDelivery(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		runAt     string
		arguments amqp.Table
	}{
		"classic":               {atSource, lab.Classic},
		"quorum":                {atSource, lab.Quorum},
		"quorum, pulled":        {atDestination, lab.Quorum},
		"single active classic": {atSource, singleActive("classic")},
		"single active quorum":  {atSource, singleActive("quorum")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ledger := distantSites(t, 100*time.Millisecond, c.runAt), lab.NewLedger()
			r.eu.Queue("out", c.arguments)
			r.eu.Send(ledger, "out", 4000)
			s := r.start(withKeys(moveLink, "max_prefetch: 300"))
			s.WaitMetric(4000, "wanbridge_forwarded_messages_total")
			r.us.Receive("in", ledger)
			ledger.WantExactlyOnce(t)
			if link := s.WaitIdle("move"); link.ResentMessages != 0 || link.Reconnects != 0 {
				t.Errorf("%d messages were resent, with %d reconnects", link.ResentMessages, link.Reconnects)
			}
			if name == "single active quorum" && !ranksWaitingConsumers(t) {
				s.WaitLog("single active one")
			} else {
				r.wantPrefetchGrown(t, 300)
			}
		})
	}
}

func TestResizingKeepsAnAutoDeleteSource(t *testing.T) {
	t.Parallel()
	r, ledger := distantSites(t, 100*time.Millisecond, atSource), lab.NewLedger()
	lab.Must(t, r.eu.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare("out", true, true, false, false, lab.Classic)
		return err
	}))
	r.eu.Send(ledger, "out", 4000)
	r.start(moveLink).WaitMetric(4000, "wanbridge_forwarded_messages_total")
	r.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	r.wantPrefetchGrown(t, 30000)
}

func TestResizingNeverHandsTheQueueToAWaitingConsumer(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r, ledger := distantSites(t, 50*time.Millisecond, atSource), lab.NewLedger()
			r.eu.Queue("out", singleActive(kind))
			s := r.start(moveLink)
			r.eu.Send(ledger, "out", 1)
			s.WaitMetric(1, "wanbridge_forwarded_messages_total")
			waiting, err := r.eu.Channel().Consume("out", "", true, false, false, false, nil)
			lab.Must(t, err)

			r.eu.Send(ledger, "out", 3000)
			if kind == "quorum" && ranksWaitingConsumers(t) {
				r.wantPrefetchGrown(t, 30000)
			} else {
				s.WaitLog("single active one")
			}
			r.us.Receive("in", ledger)
			ledger.WantExactlyOnce(t)
			select {
			case <-waiting:
				t.Error("the waiting consumer was given a message")
			default:
			}
		})
	}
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
	lab.Eventually(t, "the broker shows the consumer", func() bool {
		var consumers []struct {
			Channel json.RawMessage `json:"channel_details"` // an empty list until the statistics have it
		}
		source.Node.Get(t, "consumers/"+source.Name, &consumers)
		var channel struct {
			Connection string `json:"connection_name"`
		}
		known := len(consumers) == 1 && json.Unmarshal(consumers[0].Channel, &channel) == nil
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
