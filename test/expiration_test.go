package test

import (
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestTimeInTheLinkCountsTowardAMessagesExpiration(t *testing.T) {
	t.Parallel()
	const outage, short, long = 3 * time.Second, 3000, 600_000
	for _, mode := range []string{"remaining", "keep"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newSites(t, atSource)
			s.eu.Queue("out", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
			s.eu.Queue("dead", nil)
			s.us.Queue("in", nil)
			arrivals, err := s.us.Channel().Consume("in", "", true, false, false, false, nil)
			lab.Must(t, err)
			running := s.run(withKeys(moveLink, "expiration: "+mode))
			s.line.Cut()
			running.WaitState("move", "down")
			s.eu.Post("", "out", amqp.Publishing{Expiration: strconv.Itoa(short)}, amqp.Publishing{Expiration: strconv.Itoa(long)})
			running.WaitLink("move", "to hold both", func(l bridge.LinkStatus) bool { return l.InflightMessages == 2 })
			lab.Pause(t, outage)
			s.line.Heal()

			waitForwarded(running, "move", 1)
			left, err := strconv.Atoi((<-arrivals).Expiration)
			lab.Must(t, err)
			if mode == "keep" {
				if left != short {
					t.Errorf("the first message has %d ms, want all %d", left, short)
				}
				return
			}
			if most := long - int(outage.Milliseconds()); left > most || left < long/2 {
				t.Errorf("the first message to arrive has %d ms left, want a little under %d", left, most)
			}
			running.WaitMetric(1, "wanbridge_dropped_messages_total", "reason=expired")
			s.eu.WaitDepth("dead", 1)
		})
	}
}
