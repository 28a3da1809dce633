package test

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func waitGap(t *testing.T, running *sidecar.Sidecar, link string, words ...string) {
	t.Helper()
	wantText(t, fmt.Sprint(waitNotice(running, link, "possible gap").Notices), words...)
	wantText(t, running.Log(), "possible gap")
	if running.Metric("wanbridge_gaps_total", "link="+link) == 0 {
		t.Error("the gap is not counted")
	}
}

func TestFaultDeletedDestinationQueueIsDeclaredAgain(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", deliveryLimit(0))
	running := s.run(moveLink)

	s.us.Delete("queues", "in")
	s.eu.Send(ledger, "out", 1000)
	wantNothingSetAside(t, s.drain(running, "move", ledger))
	ledger.WantExactlyOnce(t)
	waitGap(t, running, "move", `"in"`, "deleted")
}

func TestFaultDeletedDestinationExchangeHoldsMessages(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.routeOK()
	running := s.run(routedLink)

	s.us.Delete("exchanges", "routed")
	s.eu.Publish(ledger, lab.Traffic{Exchange: "any", Key: "ok", Count: 1000})
	waitReason(t, running, "move", "down", "destination us", "routed")
	waitGap(t, running, "move", `"routed"`, "deleted")

	s.line.Cut() // so that the link cannot come between the exchange and its binding
	s.routeOK()
	s.line.Heal()
	wantNothingSetAside(t, s.drain(running, "move", ledger))
	ledger.WantExactlyOnce(t)
}

func TestFaultDeletedBufferOrBindingIsRepaired(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(t *testing.T, eu *site){
		"buffer": func(_ *testing.T, eu *site) { eu.Delete("queues", "wanbridge.copy") },
		"binding": func(t *testing.T, eu *site) {
			lab.Must(t, eu.Do(func(ch *amqp.Channel) error { return ch.QueueUnbind("wanbridge.copy", "#", "events", nil) }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ledger := newSites(t, atSource), lab.NewLedger()
			s.eu.Exchange("events", "topic")
			s.eu.more = append(s.eu.more, "management: "+s.eu.Node.ManagementURL())
			running := s.run(copyLink)
			traffic := lab.Traffic{Exchange: "events", Key: "order", Count: 200}
			s.eu.Publish(ledger, traffic)
			s.drain(running, "copy", ledger)

			damage(t, s.eu)
			waitGap(t, running, "copy", name)
			waitBound(t, s.eu.VHost, "#")
			s.eu.Publish(ledger, traffic)
			s.drain(running, "copy", ledger)
			ledger.WantExactlyOnce(t)
		})
	}
}

// Deleting a queue is how a broker cancels its consumers. What the link holds then is the only copy.
func TestFaultCancelledConsumerDeliversWhatItHeld(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	running := s.run(withKeys(moveLink, "prefetch: 100"))
	s.line.Cut()
	s.eu.Send(ledger, "out", 100)
	running.WaitMetric(100, "wanbridge_inflight_messages", "link=move")

	s.eu.Delete("queues", "out")
	s.line.Heal()
	s.us.Receive("in", ledger)
	waitReason(t, running, "move", "down", "source eu", "out")

	s.eu.Queue("out", lab.Classic)
	s.eu.Send(ledger, "out", 100)
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
}

// What is published between the exchange's return and the link's next attempt to bind it goes nowhere.
func TestFaultDeletedSourceExchangeIsAGap(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ managed, inOutage bool }{
		"unmanaged": {}, "managed": {managed: true}, "unmanaged, in an outage": {inOutage: true}, "managed, in an outage": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSites(t, atDestination)
			s.eu.Exchange("events", "topic")
			if c.managed {
				s.eu.more = append(s.eu.more, "management: "+s.eu.Node.ManagementURL())
			}
			running := s.run(withKeys(copyLink, "reconnect_delay: 200ms"))
			if c.inOutage {
				s.line.Cut()
				running.WaitState("copy", "down")
			}
			s.eu.Delete("exchanges", "events")
			s.line.Heal()
			waitReason(t, running, "copy", "down", "no exchange")
			s.eu.Exchange("events", "topic")
			if link := running.WaitState("copy", "running"); link.Health != "attention" || link.Gaps != 1 {
				t.Errorf("the link is %s with %d gaps, want one: %v", link.Health, link.Gaps, link.Notices)
			}
		})
	}
}

func TestFaultDeletedQueueThatItsOwnerDeclaresAgainIsAGap(t *testing.T) {
	t.Parallel()
	const link = `{name: copy, from: {cluster: eu, exchange: events, declare: false}, to: {cluster: us, queue: in, declare: false}, reconnect_delay: 200ms}`
	for _, queue := range []string{"wanbridge.copy", "in"} {
		t.Run(queue, func(t *testing.T) {
			t.Parallel()
			s, ledger := newSites(t, atSource), lab.NewLedger()
			s.eu.Exchange("events", "topic")
			s.eu.Queue("wanbridge.copy", lab.Classic)
			s.eu.Queue("wanbridge.copy.pause", lab.Classic)
			s.us.Queue("in", lab.Classic)
			running := s.run(link)

			at, state := s.us, "running"
			if queue != "in" { // a paused link has no consumer for the broker to cancel
				at, state = s.eu, "paused"
				wantSuccess(t, running.Run("pause", "copy"))
				lab.Eventually(t, "the consumer to go", func() bool {
					buffer, err := s.eu.Inspect(queue)
					return err == nil && buffer.Consumers == 0 && running.Link("copy").State == state
				})
			}
			if at.Delete("queues", queue); at == s.us {
				s.eu.Send(ledger, "wanbridge.copy", 10)
			}
			waitGap(t, running, "copy", queue, "deleted")
			at.Queue(queue, lab.Classic)
			if link := running.WaitState("copy", state); link.Gaps != 1 {
				t.Errorf("%d gaps, want one: %v", link.Gaps, link.Notices)
			}
			s.us.Receive("in", ledger)
		})
	}
}
