package test

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// block makes the destination queue "in" refuse every message, until the returned function is called.
func (s *sites) block() (unblock func()) {
	s.us.Put("policies", "full", lab.Object{"pattern": "^in$", "definition": lab.Object{"max-length": 0, "overflow": "reject-publish"}})
	s.us.Queue("in", lab.Classic)
	return func() { s.us.Delete("policies", "full") }
}

// drainWithParked is drain for a link that may have parked messages because of their delivery limit.
func (s *sites) drainWithParked(running *sidecar.Sidecar, ledger *lab.Ledger) (parked int) {
	s.t.Helper()
	running.WaitIdle("move")
	parked = s.eu.Depth("wanbridge.move.parked")
	for _, m := range s.eu.TakeParked("move", ledger, parked) {
		if reason := m.Headers["x-wanbridge-parked-reason"]; reason != "delivery_limit" {
			s.t.Errorf("a message was parked as %v", reason)
		}
	}
	s.drain(running, "move", ledger)
	return parked
}

func TestFaultRestartsInAnOutageNeverUseUpTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	mostParked := 64 // the first prefetch
	if euNode.Version(t).Is(3) {
		mostParked *= 3 // before 4.0 each start takes a whole prefetch, which is parked at every eighth
	}
	stop := func(_ *sites, running *sidecar.Sidecar, _ int) { running.Stop(); running.Restart() }
	kill := func(_ *sites, running *sidecar.Sidecar, _ int) { running.Restart() }
	reload := func(s *sites, running *sidecar.Sidecar, n int) {
		running.Reload(s.file(withKeys(moveLink, fmt.Sprint("max_prefetch: ", 1000+n))))
		running.WaitLink("move", "to have restarted", func(l bridge.LinkStatus) bool { return l.ResentMessages > 0 || n == 0 })
	}
	for name, c := range map[string]struct {
		limit, messages, faults int
		fault                   func(*sites, *sidecar.Sidecar, int)
	}{
		"stops":                     {20, 500, 25, stop},
		"kills with few messages":   {5, 2, 9, kill},
		"reloads":                   {5, 1, 9, reload},
		"stops, with no redelivery": {0, 100, 2, stop},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ledger := newSites(t, atSource), lab.NewLedger()
			s.eu.Queue("out", deliveryLimit(int64(c.limit)))
			unblock := s.block()
			s.eu.Send(ledger, "out", c.messages)
			running := s.start(moveLink)
			for n := range c.faults {
				running.WaitLink("move", "to hold messages back, or to have parked all", func(l bridge.LinkStatus) bool {
					return l.State == "blocked" && l.InflightMessages > 0 || l.ParkedDepth == c.messages
				})
				c.fault(s, running, n)
			}
			unblock()
			if parked := s.drainWithParked(running, ledger); c.limit == 20 && parked > mostParked {
				t.Errorf("%d messages were parked, want at most %d", parked, mostParked)
			}
			ledger.WantAll(t)
		})
	}
}

// wear gives the messages of a queue back so many times.
func wear(t *testing.T, v *lab.VHost, queue string, messages, times int) {
	t.Helper()
	for range times {
		lab.Must(t, v.Do(func(ch *amqp.Channel) error {
			deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
			for i := 0; i < messages && err == nil; i++ {
				<-deliveries
			}
			return err
		}))
		v.WaitDepth(queue, messages)
	}
}

func TestWornMessagesCrossInOrderOnceTheDestinationTakesThem(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", deliveryLimit(20))
	s.eu.Send(ledger, "out", 50)
	wear(t, s.eu.VHost, "out", 50, 10)
	wantNothingSetAside(t, s.drain(s.run(moveLink), "move", ledger))
	ledger.WantExactlyOnce(t)
}

func TestWornMessageIsParkedUnderAnAlarm(t *testing.T) {
	t.Parallel()
	s, ledger := sitesOn(t, atSource, euNode, spares.Take(t, 1)[0]), lab.NewLedger()
	s.eu.Queue("out", deliveryLimit(20))
	s.us.Queue("in", lab.Classic)
	s.eu.Send(ledger, "out", 2)
	wear(t, s.eu.VHost, "out", 2, 8)
	clearAlarm := s.us.Node.Alarm(t, lab.Memory)
	running := s.start(moveLink)
	running.WaitLink("move", "to park what the alarm holds up", func(l bridge.LinkStatus) bool { return l.ParkedMessages["delivery_limit"] > 0 })
	clearAlarm()
	s.drainWithParked(running, ledger)
	ledger.WantAll(t)
}

func TestWornMessageThatCannotBeParkedStillCrosses(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", deliveryLimit(20))
	s.eu.Send(ledger, "out", 3)
	wear(t, s.eu.VHost, "out", 3, 16)
	running := s.start(`{name: move, from: {cluster: eu, queue: out, declare: false}, to: {cluster: us, queue: in}}`)
	waitForwarded(running, "move", 3)
	s.drain(running, "move", ledger)
	ledger.WantAll(t)
}
