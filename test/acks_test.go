package test

import (
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// A burst of acks makes a channel hold the last of them back, and closing the channel too soon loses those.
func TestCommandsCloseOnlyOnceAQuorumQueueHasEveryAck(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	path := d.write(deskQueueLink)
	d.eu.Queue(parkedOfA, lab.Quorum)
	for range 3 {
		d.eu.Send(lab.NewLedger(), parkedOfA, 100)
		d.eu.WaitDepth(parkedOfA, 100)
		wantSuccess(t, sidecar.Run(t, "parked", "purge", "a", "--yes", "--config", path), "purged 100 messages")
		wantSuccess(t, sidecar.Run(t, "parked", "list", "a", "--config", path), "a: 0 messages parked")
	}
}

// Each expired message is rejected by a command of its own, so this move ends on a burst of them.
func TestAFeedClosesOnlyOnceAQuorumQueueHasEveryReject(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("dead", nil)
	d.eu.Queue("out", amqp.Table{"x-queue-type": "quorum", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	d.us.Queue("out", withRoomFor(9))
	sidecar.Binary(t) // built before the clock runs
	d.eu.Post("", "out", append(make([]amqp.Publishing, 9), slices.Repeat([]amqp.Publishing{{Expiration: "10000"}}, 64)...)...)
	wantSuccess(t, d.move(), "moved 9 of 73", "64 messages expired on the way")
	for i, m := range d.eu.Take("dead", 64) {
		if reason := m.Headers["x-first-death-reason"]; reason != "rejected" {
			t.Fatalf("the reject of message %d was lost: it was dead-lettered as %v", i+1, reason)
		}
	}
}
