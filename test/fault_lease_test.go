package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

func TestFaultStandbyTakesOver(t *testing.T) {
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
		waitForwarded(standby, "move", 1)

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

// wantQuietStandby is for a link whose source shows no consumer. Each try at the lease is an error in the broker's log.
func wantQuietStandby(t *testing.T, source *lab.VHost, link, file string) {
	active := sidecar.Start(t, file)
	active.WaitRunning()
	standby := sidecar.Start(t, file)
	standby.WaitState(link, "standby")
	refusals := func() (count int) {
		for line := range strings.Lines(source.Node.Log()) {
			if strings.Contains(line, "resource_locked") && strings.Contains(line, "vhost '"+source.Name+"'") {
				count++
			}
		}
		return count
	}
	lab.Eventually(t, "the first try in the broker's log", func() bool { return refusals() > 0 })
	lab.Eventually(t, "four seconds without a try", func() bool {
		before := refusals()
		lab.Throughout(t, 4*time.Second, func() error { return stateIs(standby.Link(link), "standby") })
		return refusals() == before
	})

	active.Kill()
	standby.WaitState(link, "running")
}

func TestStandbyIsQuietWhereTheSourceShowsNoConsumer(t *testing.T) {
	t.Parallel()
	t.Run("stream", func(t *testing.T) {
		t.Parallel()
		s := newStreamSites(t)
		wantQuietStandby(t, s.eu, "audit", s.mirror("", "", ""))
	})
	for _, workers := range []int{0, 1} {
		t.Run(fmt.Sprint("no demand, and consumers of the source: ", workers), func(t *testing.T) {
			t.Parallel()
			eu, us := demandSites(t, lab.Classic)
			for range workers {
				demandWorker(t, eu)
			}
			wantQuietStandby(t, eu, "eu-us", demandFile(unmanaged(eu), unmanaged(us), "eu-us"))
		})
	}
}
