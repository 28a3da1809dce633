package test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// A return says nothing of which publish it answers, and overtakes the confirms of earlier ones.
func TestReturnsAreMatchedAmongMessagesThatDifferOnlyInAHeader(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	s.eu.Queue("out", lab.Classic)
	s.us.Queue("in", lab.Quorum)
	s.us.Exchange("sorter", "headers")
	lab.Must(t, s.us.Do(func(ch *amqp.Channel) error {
		return ch.QueueBind("in", "", "sorter", false, amqp.Table{"x-match": "all", "wanted": true})
	}))
	const count = 900
	wanted := func(n int64) bool { return n%3 == 0 }
	messages := make([]amqp.Publishing, count)
	for n := range int64(count) {
		messages[n] = amqp.Publishing{Body: []byte("same"), Headers: amqp.Table{"n": n, "wanted": wanted(n)}}
	}
	s.eu.Post("", "out", messages...)

	running := s.run(`{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, exchange: sorter}}`)
	seen := map[int64]bool{}
	for _, d := range append(s.us.Take("in", count/3), s.eu.Take("wanbridge.move.parked", 2*count/3)...) {
		n := d.Headers["n"].(int64)
		if _, parked := d.Headers["x-wanbridge-parked-reason"]; parked == wanted(n) || seen[n] {
			t.Errorf("message %d: parked is %v, seen before is %v", n, parked, seen[n])
		}
		seen[n] = true
	}
	if link := running.WaitIdle("move"); link.ForwardedMessages != count/3 || link.Reconnects != 0 {
		t.Errorf("%d forwarded with %d reconnects, want %d with none", link.ForwardedMessages, link.Reconnects, count/3)
	}
}
