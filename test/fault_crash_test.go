package test

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestFaultKilledSidecarLosesNothing(t *testing.T) {
	t.Parallel()
	inEachPlacement(t, func(t *testing.T, s *sites) {
		s.narrow()
		s.eu.Queue("out", lab.Classic)
		ledger := lab.NewLedger()
		s.eu.Publish(ledger, noise("", "out", 3000))
		running := s.run(moveLink)
		for range 4 {
			waitForwarded(running, "move", 200)
			running.Restart()
		}
		s.drain(running, "move", ledger)
		t.Log(ledger)
		ledger.WantInOrder(t)
	})
}

func TestFaultKilledBrokerLosesNothing(t *testing.T) {
	t.Parallel()
	survive := func(t *testing.T, s *sites, victim *lab.Node) {
		s.narrow()
		s.eu.Queue("out", lab.Quorum)
		s.us.Queue("in", lab.Quorum)
		running := s.run(moveLink)
		victim.SaveQueues(t)
		ledger := lab.NewLedger()
		s.eu.Publish(ledger, noise("", "out", 3000))
		waitForwarded(running, "move", 200)

		victim.Kill(t)
		if link := waitReason(t, running, "move", "down"); link.ForwardedMessages >= 3000 {
			t.Errorf("the broker died too late to show anything: %+v", link)
		}
		victim.Restart(t)
		running.WaitState("move", "running")
		s.drain(running, "move", ledger)
		t.Log(ledger)
		ledger.WantInOrder(t)
	}
	t.Run("source", func(t *testing.T) {
		t.Parallel()
		victim := spares.Take(t, 1)[0]
		survive(t, sitesOn(t, atSource, victim, usNode), victim)
	})
	t.Run("destination", func(t *testing.T) {
		t.Parallel()
		victim := spares.Take(t, 1)[0]
		survive(t, sitesOn(t, atSource, euNode, victim), victim)
	})
}
