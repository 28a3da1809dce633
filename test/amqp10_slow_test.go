//go:build slow

package test

import (
	"fmt"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestAMQP10IsBlockedWhileTheBrokerGrantsNoCredit(t *testing.T) {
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

func TestAMQP10LogsInAnonymouslyWhereTheBrokerAllowsIt(t *testing.T) {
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
func TestAMQP10LeavesToTheBrokerWhatItHasNoMemoryFor(t *testing.T) {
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
