//go:build amqp10

package amqp10

import (
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/proton"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// onEachBroker runs a test against the scripted Service Bus, and against ActiveMQ with one of its transformers.
func onEachBroker(t *testing.T, transformer string, test func(t *testing.T, s *sites)) {
	t.Helper()
	t.Run("ServiceBus", func(t *testing.T) {
		t.Parallel()
		bus := proton.StartServiceBus(t)
		bus.Set(lab.Object{"unlock_on_loss": true})
		test(t, newSites(t, bus.Address))
	})
	t.Run("ActiveMQ", func(t *testing.T) {
		t.Parallel()
		test(t, newSites(t, lab.StartActiveMQ(t, transformer).Address))
	})
}

func TestEveryTypeLeavesRabbitMQ(t *testing.T) {
	t.Parallel()
	onEachBroker(t, "raw", func(t *testing.T, s *sites) {
		sent := everyType(t)
		proton.Queue(s.eu, "out").Send(t, proton.Raw(sent)...)
		waitForwarded(s.start(overAMQP10(outbound)), len(sent))
		wantCrossed(t, s.far("in").TakeAll(t), sent)
	})
}

func TestEveryTypeReachesRabbitMQ(t *testing.T) {
	t.Parallel()
	onEachBroker(t, "raw", func(t *testing.T, s *sites) {
		sent := everyType(t)
		s.far("out").Send(t, proton.Raw(sent)...)
		waitForwarded(s.start(overAMQP10(inbound)), len(sent))
		wantCrossed(t, proton.Queue(s.eu, "in").TakeAll(t), sent)
	})
}

func TestParkedMessagesAreReplayedWhole(t *testing.T) {
	t.Parallel()
	onEachBroker(t, "raw", func(t *testing.T, s *sites) {
		sent := everyType(t)[:50]
		s.far("out").Send(t, proton.Raw(sent)...)
		parking := s.start(withKeys(overAMQP10(inbound), `filter: "false", on_filtered: park`))
		parking.WaitLink("l", "all parked", func(l bridge.LinkStatus) bool { return l.ParkedMessages["filtered"] == int64(len(sent)) })
		parking.Stop()

		running := s.start(overAMQP10(inbound))
		if result := running.Run("parked", "replay", "l"); result.Code != 0 {
			t.Fatalf("the replay failed: %+v", result)
		}
		wantCrossed(t, proton.Queue(s.eu, "in").Take(t, len(sent)), sent)
	})
}

// cutThrice cuts the line in the midst of so many messages.
func (s *sites) cutThrice(running *sidecar.Sidecar, count int) {
	for cut := range 3 {
		waitForwarded(running, (cut+1)*count/5)
		s.line.Reset()
	}
}

func TestCutsLoseNothingOnTheWayOut(t *testing.T) {
	t.Parallel()
	onEachBroker(t, "jms", func(t *testing.T, s *sites) {
		ledger := lab.NewLedger()
		s.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 1000, Size: 1000})
		s.narrow()
		running := s.start(outbound)
		s.cutThrice(running, 1000)
		waitForwarded(running, 1000)
		running.WaitIdle("l")
		s.far("in").Receive(t, ledger)
		ledger.WantInOrder(t)
	})
}

func TestCutsLoseNothingOnTheWayIn(t *testing.T) {
	t.Parallel()
	onEachBroker(t, "jms", func(t *testing.T, s *sites) {
		ledger := lab.NewLedger()
		s.far("out").Publish(t, ledger, 1000, 1000)
		s.narrow()
		running := s.start(inbound)
		s.cutThrice(running, 1000)
		s.eu.Receive("in", ledger)
		running.Stop()
		s.eu.Receive("in", ledger)
		if strings.HasSuffix(t.Name(), "ActiveMQ") { // from which order does not hold through a cut
			ledger.WantAll(t)
		} else {
			ledger.WantInOrder(t)
		}
	})
}

func TestHopsSurviveTheOtherBrokerAndStopALoop(t *testing.T) {
	t.Parallel()
	onEachBroker(t, "jms", func(t *testing.T, s *sites) {
		s.eu.Exchange("events", "fanout")
		s.eu.Bind("in", "events", "")
		running := s.start(
			`{name: l, from: {cluster: eu, exchange: events, bindings: ["#"]}, to: {cluster: far, address: in}}`,
			`{name: back, from: {cluster: far, address: in}, to: {cluster: eu, exchange: events}}`)
		running.WaitRunning()
		ledger := lab.NewLedger()
		s.eu.Publish(ledger, lab.Traffic{Exchange: "events", Count: 20})
		running.WaitLink("back", "20 echoes stopped", func(l bridge.LinkStatus) bool {
			return l.DroppedMessages["cycle"]+l.ParkedMessages["cycle"] == 20
		})
		s.eu.Receive("in", ledger)
		ledger.WantExactlyOnce(t)
	})
}

func TestMessageThatJMSCannotHoldIsParked(t *testing.T) {
	t.Parallel()
	t.Run("ActiveMQ", func(t *testing.T) {
		s, ledger := newSites(t, lab.StartActiveMQ(t, "jms").Address), lab.NewLedger()
		s.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 10, Edit: func(n int, m *amqp.Publishing) {
			if n == 5 {
				m.Headers = amqp.Table{"x-context": amqp.Table{"due": time.Unix(1, 0)}}
			}
		}})
		running := s.start(outbound)
		s.eu.TakeParked("l", ledger, 1)
		waitForwarded(running, 9)
		s.far("in").Receive(t, ledger)
		ledger.WantExactlyOnce(t)
	})
}

func TestCrashOfTheOtherBrokerLosesNothing(t *testing.T) {
	t.Parallel()
	t.Run("ActiveMQ", func(t *testing.T) {
		broker := lab.StartActiveMQ(t, "jms")
		s, ledger := newSites(t, broker.Address), lab.NewLedger()
		s.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 1000, Size: 1000})
		s.narrow()
		running := s.start(outbound)
		waitForwarded(running, 300)
		broker.Restart(t)
		waitForwarded(running, 1000)
		running.WaitIdle("l")
		s.far("in").Receive(t, ledger)
		ledger.WantInOrder(t)
	})
}
