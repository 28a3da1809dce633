package test

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestLanesKeepOrderPerKeyThroughResets(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]string{"routing key": "lanes: 4", "header": "lanes: 4, lane_header: account"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := distantSites(t, 40*time.Millisecond, atSource).withoutReports()
			r.eu.Queue("out", lab.Classic)
			r.eu.Exchange("accounts", "fanout")
			r.eu.Bind("out", "accounts", "")
			s := r.start(withKeys(moveLink, keys))
			s.WaitRunning()
			if n := r.line.Connections(); n != 4 {
				t.Errorf("%d connections cross the WAN, want 4", n)
			}

			var ledgers []*lab.Ledger
			var stops []func()
			for account := range 8 {
				traffic := lab.Traffic{Exchange: "accounts", Key: fmt.Sprint(account), Count: lab.Forever, Rate: 100}
				if name == "header" {
					traffic.Key = "same"
					traffic.Edit = func(_ int, m *amqp.Publishing) { m.Headers = amqp.Table{"account": int64(account)} }
				}
				ledgers = append(ledgers, lab.NewLedger())
				stops = append(stops, r.eu.Flow(ledgers[account], traffic))
			}
			for round := range int64(3) {
				s.WaitLink("move", "more has crossed", func(l bridge.LinkStatus) bool { return l.ForwardedMessages > 600*(round+1) })
				r.line.Reset()
			}
			for _, stop := range stops {
				stop()
			}
			s.WaitIdle("move")
			r.us.Receive("in", ledgers...)
			for _, ledger := range ledgers {
				ledger.WantInOrder(t)
			}
		})
	}
}

func TestUnorderedLinkSpreadsOverReplicas(t *testing.T) {
	t.Parallel()
	r, ledger := distantSites(t, 40*time.Millisecond, atSource), lab.NewLedger()
	r.eu.Queue("out", lab.Quorum)
	a, b := r.start(withKeys(moveLink, "ordered: false")), r.start(withKeys(moveLink, "ordered: false"))
	lab.Eventually(t, "both replicas consume", func() bool {
		queue, err := r.eu.Inspect("out")
		return err == nil && queue.Consumers == 2
	})
	r.eu.Send(ledger, "out", 3000)
	r.us.Receive("in", ledger)
	if tally := ledger.Tally(); tally.Lost+tally.Duplicated > 0 {
		t.Error(tally)
	}
	if byA, byB := a.WaitIdle("move").ForwardedMessages, b.WaitIdle("move").ForwardedMessages; byA == 0 || byB == 0 {
		t.Errorf("the replicas moved %d and %d messages", byA, byB)
	}
}

func TestRateLimitThrottlesAndIsLiftedByAReload(t *testing.T) {
	t.Parallel()
	r, ledger := distantSites(t, 20*time.Millisecond, atSource).withoutReports(), lab.NewLedger()
	r.eu.Queue("out", lab.Quorum)
	r.eu.Send(ledger, "out", 3000)
	began := time.Now()
	s := r.start(withKeys(moveLink, "rate_limit: {messages: 10}"))
	s.WaitState("move", "throttled")
	link := s.WaitLink("move", "some have crossed", func(l bridge.LinkStatus) bool { return l.ForwardedMessages >= 20 })
	if most := 10*time.Since(began).Seconds() + 2; float64(link.ForwardedMessages) > most {
		t.Errorf("%d messages crossed, and the limit allows %.0f", link.ForwardedMessages, most)
	}

	s.Reload(r.file(moveLink)) // at 10 a second, the rest would outlast the lab's patience
	s.WaitMetric(3000, "wanbridge_forwarded_messages_total")
	r.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	if dials := r.line.Dials(); dials != 1 {
		t.Errorf("the destination was dialled %d times: the change restarted the link", dials)
	}
}
