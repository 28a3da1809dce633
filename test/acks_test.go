package test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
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

// tagInbox passes on the tag of each delivery, and a 0 for the stop.
type tagInbox chan uint64

func (in tagInbox) Deliver(d engine.Delivery) { in <- d.Tag }
func (in tagInbox) Stopped()                  { in <- 0 }
func (tagInbox) Memory() *memory.Share        { return memory.Alone(64 << 20) }
func (tagInbox) Revoked(error)                {}

// The engine seldom ends on a burst, so this drives a link's feed as a clean stop would.
func TestAFeedClosesOnlyOnceAQuorumQueueHasEveryAck(t *testing.T) {
	t.Parallel()
	const count = 100
	d := newDesk(t)
	d.eu.Queue("out", lab.Quorum)
	cfg, err := config.Load(d.write("name: a, from: {cluster: eu, queue: out, declare: false}, to: {cluster: us}"), config.Options{})
	lab.Must(t, err)
	log := engine.NewLog(slog.New(slog.DiscardHandler), engine.NewMeter(func(float64) {}))
	source := queue.NewSource(plan.For(cfg.Links[0]).ControlQueues(amqp091.Network{Dialer: dial.New(nil)}, log))
	for range 3 {
		d.eu.Send(lab.NewLedger(), "out", count)
		ctx, stop := context.WithCancel(t.Context())
		feed, err := source.Open(ctx)
		lab.Must(t, err)
		inbox, ended := make(tagInbox, 2*count), make(chan error, 1)
		go func() { ended <- feed.Run(ctx, inbox) }()
		feed.Want(count)
		lab.Eventually(t, "every delivery", func() bool { return len(inbox) == count })
		feed.Want(0)
		lab.Eventually(t, "the consumer to end", func() bool { return len(inbox) > count })
		for range count {
			feed.Settle(<-inbox, engine.AckOne)
		}
		stop()
		lab.Must(t, <-ended)
		lab.Eventually(t, "the queue to forget the consumer", func() bool { q, _ := d.eu.Inspect("out"); return q.Consumers == 0 })
		if depth := d.eu.Depth("out"); depth > 0 {
			t.Fatalf("%d acked messages are back in the queue", depth)
		}
	}
}
