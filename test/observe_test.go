package test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestLagFollowsAnOutage(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", lab.Quorum)
	// With so small a prefetch, most of the backlog waits in the source queue.
	started := time.Now()
	running := s.run(withKeys(moveLink, "prefetch: 10"))
	caughtUp := func(l bridge.LinkStatus) bool {
		return l.LagKnown && l.BacklogKnown && l.LagSeconds < 1 && l.BacklogMessages == 0
	}
	running.WaitLink("move", "no lag when idle", caughtUp)

	s.line.Cut()
	s.eu.Send(ledger, "out", 500)
	running.WaitMetric(500, "wanbridge_backlog_messages", "link=move")
	wantLagToFollowTheClock(t, running, started)

	s.line.Heal()
	running.WaitLink("move", "lag to fall back", caughtUp)
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
}

func TestLagKeepsRisingWhileTheSourceIsUnseen(t *testing.T) {
	t.Parallel()
	s := newSites(t, atDestination)
	s.eu.Queue("out", lab.Classic)
	started := time.Now()
	running := s.run(moveLink)
	s.line.Cut()
	running.WaitLink("move", "a lag that is not known", func(l bridge.LinkStatus) bool { return l.LagSeconds > 0 && !l.LagKnown })
	wantLagToFollowTheClock(t, running, started)
	if link := running.Link("move"); link.LagKnown || link.BacklogKnown {
		t.Errorf("the lag or the backlog is known while the source is unseen: %+v", link)
	}
}

// wantLagToFollowTheClock is for a link that holds up a message now, and had none before started.
// Both bounds are orders of events, so they hold however slow the machine is.
func wantLagToFollowTheClock(t *testing.T, running *sidecar.Sidecar, started time.Time) {
	t.Helper()
	const tick = 1.0 // seconds between the figures of a link that moves nothing
	seen := time.Now()
	lab.Until(t, "the lag to reach the length of the outage", func() error {
		least := time.Since(seen).Seconds()
		lag := running.Metric("wanbridge_lag_seconds", "link=move")
		if most := time.Since(started).Seconds(); lag > most {
			t.Fatalf("the lag is %.1f s, in a process that is %.1f s old", lag, most)
		}
		if least < 5 || lag < least-tick {
			return fmt.Errorf("the lag is %.1f s, after %.1f s", lag, least)
		}
		return nil
	})
}

func TestSidecarWithNoBrokerIsReadyAndHasEverySeries(t *testing.T) {
	t.Parallel()
	running := sidecar.Start(t, fmt.Sprintf("clusters: {eu: {uri: amqp://%s}, us: {uri: amqp://%s}}\nlinks: [%s]",
		lab.FreeAddress(), lab.FreeAddress(), moveLink), "--log-format", "json")
	waitReason(t, running, "move", "down", "nothing is listening")
	running.Get("/readyz")

	for _, name := range []string{
		"lag_known", "backlog_messages", "forwarded_messages_total", "forwarded_bytes_total", "dropped_messages_total",
		"parked_messages_total", "resent_messages_total", "inflight_messages", "inflight_bytes", "parked_queue_messages",
	} {
		running.WaitMetric(0, "wanbridge_"+name, "link=move")
	}
	running.WaitMetric(1, "wanbridge_link_state", "link=move")
	running.WaitMetric(1, "wanbridge_link_state", "link=move", "state=down")
	running.WaitMetric(1, "wanbridge_link_info", "link=move", "from=eu", "to=us", "kind=queue")
	wantText(t, running.Get("/metrics"), "\nwanbridge_build_info{", "\nwanbridge_lag_seconds{", "\nwanbridge_window_messages{",
		"\nwanbridge_rtt_seconds{", "\nwanbridge_confirm_duration_seconds_count{", "\nwanbridge_reconnects_total{")

	running.Stop()
	for line := range strings.Lines(running.Log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("a log line is not JSON: %s", line)
		}
	}
}
