package test

import (
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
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
		ledger := lab.NewLedger()
		s.eu.Publish(ledger, noise("", "out", 3000))
		running := s.run(moveLink)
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

func TestFaultStandbyTakesOverWithin5Seconds(t *testing.T) {
	t.Parallel()
	inEachPlacement(t, func(t *testing.T, s *sites) {
		s.narrow()
		s.eu.Queue("out", lab.Quorum)
		active, ledger := s.run(moveLink), lab.NewLedger()
		standby := s.start(moveLink)
		standby.WaitState("move", "standby")
		stop := s.eu.Flow(ledger, withRate(noise("", "out", lab.Forever), 200))
		waitForwarded(active, "move", 500)
		if link := standby.Link("move"); link.State != "standby" || link.ForwardedMessages > 0 {
			t.Errorf("the standby has not stood by: %+v", link)
		}

		active.Kill()
		killed := time.Now()
		waitForwarded(standby, "move", 1)
		wantWithin(t, "the takeover", killed, 5*time.Second)

		stop()
		s.drain(standby, "move", ledger)
		ledger.WantInOrder(t)
	})
}

func TestFaultLoneReplicaGetsPastItsOwnDeadLease(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atDestination), lab.NewLedger()
	s.narrow()
	s.eu.Queue("out", lab.Quorum)
	s.eu.Publish(ledger, noise("", "out", 2000))
	running := s.run(moveLink)
	waitForwarded(running, "move", 100)

	s.line.Silence(wan.Both...) // the broker does not hear of the death
	running.Restart()
	running.WaitState("move", "standby")
	s.drain(running, "move", ledger)
	ledger.WantInOrder(t)
}

func TestFaultNamesakeIsDownAndTakesNothing(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	running := s.run(moveLink)
	namesake := s.start(`{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, queue: elsewhere}}`)
	waitReason(t, namesake, "move", "down", "name is in use")

	s.eu.Send(ledger, "out", 200)
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
}
