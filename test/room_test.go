package test

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestFullQueueWithASlowConsumerBreaksOrderOnlyOnce(t *testing.T) {
	t.Parallel()
	const messages, window = 3000, 400
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	s.us.Queue("in", amqp.Table{"x-max-length": int64(200), "x-overflow": "reject-publish"})
	s.eu.Send(ledger, "out", messages)
	ch := s.us.Channel()
	lab.Must(t, ch.Qos(1, 0, false))
	deliveries, err := ch.Consume("in", "", false, false, false, false, nil)
	lab.Must(t, err)
	go func() {
		for d := range deliveries {
			ledger.Arrived(d.Body, d.Headers[lab.ResentHeader] == true)
			time.Sleep(time.Millisecond)
			_ = d.Ack(false) // fails only once the test is over
		}
	}()

	s.start(withKeys(moveLink, "max_prefetch: 400"))
	for missing := messages; missing > 0; missing = ledger.Missing() {
		lab.Eventually(t, "more to arrive", func() bool { return ledger.Missing() < missing })
	}
	ledger.WantAll(t)
	// One overflow can involve the window that was in flight, and none of the messages that were sent later.
	if late := ledger.Late(); len(late) > 0 && late[len(late)-1]-late[0] > window {
		t.Errorf("%d messages came late, from number %d to %d", len(late), late[0], late[len(late)-1])
	}
	t.Log(ledger)
}
