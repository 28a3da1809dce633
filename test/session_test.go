package test

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// sessionSites has a link that works off a backlog through a relay, on a line that keeps messages in flight.
func sessionSites(t *testing.T, runAt string, backlog int, link string) (*sites, *sidecar.Sidecar, *lab.Ledger) {
	s, ledger := newSites(t, runAt), lab.NewLedger()
	s.useRelay()
	s.narrow()
	s.eu.Queue("out", lab.Quorum)
	running := s.run(link)
	s.eu.Publish(ledger, noise("", "out", backlog))
	return s, running, ledger
}

// inTraffic applies each fault once the link has moved further, and fails if the backlog runs out first.
func inTraffic(t *testing.T, running *sidecar.Sidecar, ledger *lab.Ledger, faults ...func()) {
	t.Helper()
	for _, fault := range faults {
		waitForwarded(running, "move", running.Link("move").ForwardedMessages+20)
		fault()
		if running.Link("move").ForwardedMessages >= int64(ledger.Sent()) {
			t.Fatal("the backlog ran out before the fault")
		}
	}
}

func TestRelayedPushResumesAfterResetsSilenceAndAnOutageWithNoDuplicate(t *testing.T) {
	t.Parallel()
	s, running, ledger := sessionSites(t, atSource, 3000, moveLink)
	inTraffic(t, running, ledger, s.line.Reset, s.line.Reset, func() { s.line.Silence(wan.Both...) }, func() {
		s.line.Cut()
		waitReason(t, running, "move", "down", "destination us")
		if health := running.Link("move").Health; health != "failing" {
			t.Errorf("during the cut the link is %s", health)
		}
		lab.Pause(t, 10*time.Second) // past the three heartbeats after which the broker would otherwise hang up
		s.line.Heal()
	})
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
}

func TestRelayedPullResumesAfterResetsWithNoDuplicate(t *testing.T) {
	t.Parallel()
	s, running, ledger := sessionSites(t, atDestination, 2000, moveLink)
	inTraffic(t, running, ledger, s.line.Reset, s.line.Reset, s.line.Reset)
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
}

func TestRelayedPullLeavesItsLeaseToAStandbyInAnOutage(t *testing.T) {
	t.Parallel()
	s, running, ledger := sessionSites(t, atDestination, 1000, moveLink)
	// The standby is on the source's side of the line, so the outage does not touch it.
	standby := sidecar.Start(t, "clusters: {eu: {uri: "+s.eu.URI()+"}, us: {uri: "+s.us.URI()+"}}\nlinks: ["+moveLink+"]")
	inTraffic(t, running, ledger, s.line.Cut)
	standby.WaitState("move", "running")
	s.line.Heal()
	s.drain(standby, "move", ledger)
	ledger.WantInOrder(t)
}

func TestMessageThatExpiresDuringACutIsNotDeliveredOnResuming(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	s.useRelay()
	s.eu.Queue("out", lab.Classic)
	running := s.run(moveLink)

	s.line.Blackhole(wan.Both...)
	lab.Must(t, s.eu.Channel().Publish("", "out", false, false, amqp.Publishing{Expiration: "3000"}))
	waitReason(t, running, "move", "down", "destination us")
	lab.Pause(t, 2*time.Second) // for the link's next look at what it has in flight
	s.line.Reset()
	s.line.Heal()
	running.WaitLink("move", "to expire the message", func(l bridge.LinkStatus) bool { return l.DroppedMessages["expired"] == 1 })

	ledger := lab.NewLedger()
	s.eu.Send(ledger, "out", 1)
	waitForwarded(running, "move", 1)
	if depth := s.us.Depth("in"); depth != 1 {
		t.Errorf("%d messages arrived, want only the live one", depth)
	}
}
