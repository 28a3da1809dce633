package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

func TestFaultSilentPathFlowsAgainWithin15Seconds(t *testing.T) {
	t.Parallel()
	for name, directions := range map[string][]wan.Direction{"out": {wan.Out}, "back": {wan.Back}, "both": wan.Both} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inEachPlacement(t, func(t *testing.T, s *sites) { surviveSilence(t, s, directions) })
		})
	}
}

func surviveSilence(t *testing.T, s *sites, directions []wan.Direction) {
	s.withoutReports().narrow()
	s.eu.Queue("out", lab.Quorum)
	running, ledger := s.run(moveLink), lab.NewLedger()
	stop := s.eu.Flow(ledger, withRate(noise("", "out", lab.Forever), 100))
	waitForwarded(running, "move", 50)

	dials := s.line.Dials()
	s.line.Silence(directions...)
	lab.Eventually(t, "a new connection", func() bool { return s.line.Dials() > dials })
	waitForwarded(running, "move", running.Link("move").ForwardedMessages+1)

	stop()
	s.drain(running, "move", ledger)
	ledger.WantInOrder(t)
}

func TestFaultSlowLineWithALargeMessageIsNotSilence(t *testing.T) {
	t.Parallel()
	inEachPlacement(t, func(t *testing.T, s *sites) {
		s.eu.Queue("out", lab.Classic)
		running, ledger := s.run(withKeys(moveLink, "stall_timeout: 5s")), lab.NewLedger()

		// The message takes three stall timeouts to cross and, toward the sidecar, one frame takes two
		// heartbeats. The other way the line must be faster: it accepts its first 256 KiB at once,
		// which hides that much progress from the sender.
		bytesPerSecond := map[string]int{atDestination: 20_000, atSource: 150_000}[s.runAt]
		s.line.Reshape(wan.Shape{RTT: 20 * time.Millisecond, Bandwidth: int64(8 * bytesPerSecond)})
		traffic := noise("", "out", 1)
		traffic.Size = 15 * bytesPerSecond
		s.eu.Publish(ledger, traffic)

		link := s.drain(running, "move", ledger)
		ledger.WantExactlyOnce(t)
		if link.Reconnects > 0 {
			t.Errorf("the link gave up on a line that was moving: %+v", link)
		}
	})
}

func TestFaultStallIsReportedAndRecovers(t *testing.T) {
	t.Parallel()
	stall := func(t *testing.T, s *sites, at *site, withheld func(lab.Frame) bool, reason ...string) {
		meddler := at.meddle(t)
		s.eu.Queue("out", lab.Classic)
		running, ledger := s.run(withKeys(moveLink, "stall_timeout: 2s, prefetch: 50")), lab.NewLedger()

		meddler.Edit(func(f lab.Frame) bool { return !withheld(f) })
		s.eu.Send(ledger, "out", 500)
		waitReason(t, running, "move", "stalled", reason...)

		meddler.SpareNew() // only a reconnect helps
		s.drain(running, "move", ledger)
		ledger.WantInOrder(t)
	}
	t.Run("no confirms", func(t *testing.T) {
		t.Parallel()
		s := newSites(t, atSource)
		stall(t, s, s.us, lab.Frame.IsConfirm, "destination us", "no confirm")
	})
	t.Run("no deliveries", func(t *testing.T) {
		t.Parallel()
		s := newSites(t, atDestination)
		stall(t, s, s.eu, lab.Frame.IsDelivery, "source eu", "delivers none")
	})
}

func TestFaultThirtyResets(t *testing.T) {
	t.Parallel()
	// Beside the source, a queue that allows no redelivery shows that none is spent.
	limit := map[string]int64{atSource: 0, atDestination: 1000}
	t.Run("quorum queue", func(t *testing.T) {
		t.Parallel()
		inEachPlacement(t, func(t *testing.T, s *sites) {
			s.eu.Queue("out", deliveryLimit(limit[s.runAt]))
			surviveResets(t, s, moveLink, noise("", "out", 100))
		})
	})
	t.Run("buffer", func(t *testing.T) {
		t.Parallel()
		inEachPlacement(t, func(t *testing.T, s *sites) {
			s.eu.Exchange("events", "topic")
			s.eu.Queue("wanbridge.copy", deliveryLimit(limit[s.runAt]))
			surviveResets(t, s, copyLink, noise("events", "order", 100))
		})
	})
	t.Run("relay", func(t *testing.T) {
		t.Parallel()
		s := newSites(t, atSource)
		s.useRelay()
		s.eu.Queue("out", deliveryLimit(0))
		surviveResets(t, s, moveLink, noise("", "out", 100))
	})
}

func surviveResets(t *testing.T, s *sites, link string, batch lab.Traffic) {
	const resets = 30
	s.withoutReports().narrow()
	running, ledger := s.run(link), lab.NewLedger()
	name := running.Status().Links[0].Name
	goroutines := running.Metric("go_goroutines")

	// Each reset lands in a batch, and the next waits for that batch: a second fault while a quorum
	// queue is still redelivering may reorder.
	stopReading := s.us.Collect("in", ledger)
	for range resets {
		crossed := s.line.Bytes(wan.Out) + s.line.Bytes(wan.Back)
		published := make(chan error)
		go func() { published <- s.eu.TryPublish(t.Context(), ledger, batch) }()
		lab.Eventually(t, "the batch to be on the line", func() bool {
			return s.line.Bytes(wan.Out)+s.line.Bytes(wan.Back) > crossed+int64(20*batch.Size)
		})
		s.line.Reset()
		lab.Must(t, <-published)
		lab.Eventually(t, "the batch to arrive", func() bool { return ledger.Missing() == 0 })
		running.WaitIdle(name)
	}
	stopReading()
	status := s.drain(running, name, ledger)

	t.Log(ledger)
	ledger.WantInOrder(t)
	wantNothingSetAside(t, status)
	if s.relay != "" {
		ledger.WantExactlyOnce(t) // the session outlasts each reset
	} else if got := ledger.Tally(); status.ResentMessages == 0 || got.Duplicated > got.Sent {
		t.Errorf("want only what was unacked to be resent; %d were, with %v", status.ResentMessages, got)
	}
	lab.Until(t, "the goroutines of dead connections to end", func() error {
		if now := running.Metric("go_goroutines"); now >= goroutines+resets/2 {
			return fmt.Errorf("there were %v, and now are %v", goroutines, now)
		}
		return nil
	})
}

func TestFaultOutageLongerThanConsumerTimeout(t *testing.T) {
	t.Parallel()
	source := spares.Take(t, 1)[0]
	const settings = "application:set_env(rabbit, consumer_timeout, %d), application:set_env(rabbit, channel_tick_interval, %d)."
	source.Ctl(t, "eval", fmt.Sprintf(settings, 2000, 500))
	t.Cleanup(func() { source.Ctl(t, "eval", fmt.Sprintf(settings, 1_800_000, 60_000)) })

	s, ledger := sitesOn(t, atSource, source, usNode), lab.NewLedger()
	s.eu.Queue("out", deliveryLimit(1))
	running := s.run(moveLink)
	s.line.Cut()
	logged := len(source.Log())
	s.eu.Send(ledger, "out", 500)
	lab.Eventually(t, "the consumer to time out", func() bool { return strings.Contains(source.Log()[logged:], "timed out") })

	// Several more timeouts pass, and must spend nothing.
	lab.Throughout(t, 7*time.Second, func() error { return stateIs(running.Link("move"), "down") })

	s.line.Heal()
	s.drain(running, "move", ledger)
	ledger.WantInOrder(t)
}

func stateIs(link bridge.LinkStatus, state string) error {
	if link.State != state {
		return fmt.Errorf("want the link %s, got %+v", state, link)
	}
	return nil
}
