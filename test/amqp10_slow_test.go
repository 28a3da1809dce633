//go:build slow

package test

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestSlowAMQP10IsBlockedWhileTheBrokerGrantsNoCredit(t *testing.T) {
	t.Parallel()
	needAMQP10(t)
	node := spares.Take(t, 1)[0]
	s, ledger := sitesOn(t, atSource, euNode, node), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	running := s.run(amqp10Link)
	clearAlarm := node.Alarm(t, lab.Memory)
	s.eu.Send(ledger, "out", 1000)
	waitReason(t, running, "move", "blocked", "grants no credit")
	clearAlarm()
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
}

func TestSlowAMQP10LogsInAnonymouslyWhereTheBrokerAllowsIt(t *testing.T) {
	t.Parallel()
	needAMQP10(t)
	node := spares.Take(t, 1)[0]
	s := sitesOn(t, atSource, euNode, node)
	running, ledger := s.startToBus(`uri: "amqp://%s"`, node.AMQP)
	wantText(t, waitReason(t, running, "move", "down", "AMQP 1.0 handshake").Remedy, "ANONYMOUS")

	offer := func(mechanisms string) {
		node.Ctl(t, "eval", "application:set_env(rabbit, auth_mechanisms, ['PLAIN', 'EXTERNAL'"+mechanisms+"]).")
	}
	offer(", 'ANONYMOUS'") // which RabbitMQ takes for guest
	defer offer("")
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
}

// The link gives back what it has no room for only after a long wait.
func TestSlowAMQP10LeavesToTheBrokerWhatItHasNoMemoryFor(t *testing.T) {
	t.Parallel()
	s, ledger := amqp10Sites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", lab.Quorum)
	running := s.run(withKeys(amqp10Link, "prefetch: 200, max_inflight_bytes: 256KiB"))
	s.eu.Send(ledger, "out", 1)
	waitForwarded(running, "move", 1)
	s.line.Cut()
	s.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 60, Size: 50_000})
	lab.Throughout(t, 12*time.Second, func() error {
		if held := running.Link("move").MemoryBytes; held > 256<<10 {
			return fmt.Errorf("the link holds %d bytes", held)
		}
		return nil
	})
	s.line.Heal()
	s.drain(running, "move", ledger)
	ledger.WantInOrder(t)
}

// Before 4.3, each clean stop counts against the delivery limit, though not in the header's delivery-count.
func TestSlowAMQP10CleanStopsDoNotUseUpADeliveryLimit(t *testing.T) {
	t.Parallel()
	s := amqp10Sites(t, atSource)
	const limit = 2
	s.eu.Queue("out", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": limit})
	s.us.Queue("in", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	s.eu.Post("", "out", amqp.Publishing{Body: []byte("kept")})
	for stops, parked := 0, false; stops <= limit && !parked; stops++ {
		running := s.start(amqp10Link)
		running.WaitLink("move", "blocked, or done", func(l bridge.LinkStatus) bool {
			return l.ParkedMessages["delivery_limit"] > 0 || l.State == "blocked"
		})
		running.Stop()
		if parked = s.eu.Depth("wanbridge.move.parked") > 0; !parked {
			s.eu.WaitDepth("out", 1)
		}
	}
}
