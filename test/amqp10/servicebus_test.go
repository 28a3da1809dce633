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
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// These tests show that a link copes with a reading of Microsoft's documents. None has met the service.

func newBus(t *testing.T) (*sites, *proton.ServiceBus) {
	t.Helper()
	bus := proton.StartServiceBus(t)
	return newSites(t, bus.Address), bus
}

// waitNamed waits until the link's status has some words, as its reason or in a notice.
func waitNamed(t *testing.T, running *sidecar.Sidecar, words string) {
	t.Helper()
	lab.Eventually(t, "the status to name "+words, func() bool { return strings.Contains(running.Get("/api/links"), words) })
}

func wantNothingParked(t *testing.T, running *sidecar.Sidecar) {
	t.Helper()
	for reason, count := range running.Link("l").ParkedMessages {
		if count > 0 {
			t.Errorf("%d messages were parked as %s", count, reason)
		}
	}
}

func TestServiceBusQuotasParkOnlyTheMessageThatBreaksThem(t *testing.T) {
	t.Parallel()
	s, _ := newBus(t)
	ledger, large := lab.NewLedger(), strings.Repeat("x", 30<<10)
	faults := []struct {
		named string
		edit  func(m *amqp.Publishing)
	}{
		{"maximum message size is 262144", func(m *amqp.Publishing) { m.Body = append(m.Body, make([]byte, 256<<10)...) }},
		{"message id is longer", func(m *amqp.Publishing) { m.MessageId = strings.Repeat("i", 129) }},
		{"property is larger", func(m *amqp.Publishing) { m.Headers = amqp.Table{"a": large + large} }},
		{"header is larger", func(m *amqp.Publishing) { m.Headers = amqp.Table{"a": large, "b": large, "c": large} }},
	}
	s.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 10 * len(faults), Edit: func(n int, m *amqp.Publishing) {
		if n%10 == 5 {
			faults[n/10].edit(m)
		}
	}})
	running := s.start(outbound)
	for i, parked := range s.eu.TakeParked("l", ledger, len(faults)) {
		if detail, _ := parked.Headers["x-wanbridge-parked-detail"].(string); !strings.Contains(detail, faults[i].named) {
			t.Errorf("parked because %q, want %q", detail, faults[i].named)
		}
	}
	waitForwarded(running, 9*len(faults))
	s.far("in").Receive(t, ledger)
	ledger.WantExactlyOnce(t)
}

func TestServiceBusFaultsThatPassParkNothing(t *testing.T) {
	t.Parallel()
	for condition, settings := range map[string][2]lab.Object{
		"com.microsoft:server-busy":     {{"busy": true}, {"busy": false}},
		"com.microsoft:entity-disabled": {{"disabled": true}, {"disabled": false}},
		"amqp:resource-limit-exceeded":  {{"capacity": 20}, {"capacity": 1000}},
	} {
		t.Run(condition, func(t *testing.T) {
			t.Parallel()
			s, bus := newBus(t)
			running, ledger := s.start(outbound), lab.NewLedger()
			running.WaitRunning()
			bus.Set(settings[0])
			s.eu.Send(ledger, "out", 100)
			waitNamed(t, running, condition)
			running.WaitLink("l", "not running", func(l bridge.LinkStatus) bool { return l.State != "running" })

			bus.Set(settings[1])
			waitForwarded(running, 100)
			s.far("in").Receive(t, ledger)
			ledger.WantAll(t)
			wantNothingParked(t, running)
		})
	}
}

func TestServiceBusEntityThatIsMissingIsNamed(t *testing.T) {
	t.Parallel()
	for _, link := range []string{strings.Replace(outbound, "address: in", "address: typo", 1), strings.Replace(inbound, "address: out", "address: typo", 1)} {
		s, _ := newBus(t)
		status := s.start(link).WaitLink("l", "the entity named", func(l bridge.LinkStatus) bool { return strings.Contains(l.Reason, "'typo' could not be found") })
		if !strings.Contains(status.Remedy, "Correct the address") {
			t.Errorf("the remedy is %q", status.Remedy)
		}
	}
}

func TestServiceBusIdleDetachCostsNothing(t *testing.T) {
	t.Parallel()
	s, bus := newBus(t)
	bus.Set(lab.Object{"link_idle": 1})
	running := s.start(outbound, "{name: back, from: {cluster: far, address: out}, to: {cluster: eu, queue: in}}")
	lab.Eventually(t, "both links to be detached twice", func() bool { return bus.State().Idled >= 4 })
	bus.Set(lab.Object{"link_idle": 600})
	running.WaitRunning()

	out, in := lab.NewLedger(), lab.NewLedger()
	s.eu.Send(out, "out", 20)
	s.far("out").Publish(t, in, 20, 0)
	s.eu.Receive("in", in)
	in.WantExactlyOnce(t)
	waitForwarded(running, 20)
	s.far("in").Receive(t, out)
	out.WantInOrder(t)
	wantNothingParked(t, running)
}

// A window that suits the line alone would outlast its locks ten times, and end in the dead-letter queue.
func TestServiceBusLocksThatExpireSendNothingToItsDeadLetters(t *testing.T) {
	t.Parallel()
	s, bus := newBus(t)
	ledger := lab.NewLedger()
	bus.Set(lab.Object{"lock": 2})
	s.far("out").Publish(t, ledger, 100, 0)
	running := s.start(withKeys(inbound, "prefetch: 100, rate_limit: {messages: 25}"))
	waitNamed(t, running, "expired before they had crossed")
	lab.Eventually(t, "the source to be empty", func() bool { return bus.State().Out == 0 })
	running.Stop()
	s.eu.Receive("in", ledger)
	ledger.WantAll(t)
	if state := bus.State(); state.Dead > 0 || state.Expired == 0 {
		t.Errorf("the namespace has %+v", state)
	}
}

// The locks of a lost connection may last until they expire. Their messages then come behind later ones.
func TestServiceBusLocksThatOutlastACutLoseNothing(t *testing.T) {
	t.Parallel()
	s, bus := newBus(t)
	ledger := lab.NewLedger()
	bus.Set(lab.Object{"lock": 5})
	s.far("out").Publish(t, ledger, 600, 1000)
	s.line.Reshape(wan.Shape{RTT: 100 * time.Millisecond, Bandwidth: 4 * wan.Mbit})
	running := s.start(inbound)
	waitForwarded(running, 100)
	s.line.Reset()
	lab.Eventually(t, "the source to be empty", func() bool { return bus.State().Out == 0 })
	running.Stop()
	s.eu.Receive("in", ledger)
	ledger.WantAll(t)
	if state := bus.State(); state.Dead > 0 {
		t.Errorf("the namespace has %+v", state)
	}
}
