package control

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// fullLife is how long a parked queue that was seen to be at a limit is taken to keep it.
const fullLife = time.Hour

// parkedCounts is what parking and the watch of the parked queue tell each other.
type parkedCounts struct {
	confirmed atomic.Int64
	pending   atomic.Int64 // published, and neither answered nor given up
	full      atomic.Bool  // the queue confirms messages and does not grow
}

// parkedWatch measures the parked queue, and reports what it loses.
type parkedWatch struct {
	queues *ControlQueues
	queue  ownQueue
	loss   LossDetector
	marked bool // the marker is set, as it is while the queue holds messages

	sound     int // the depth before the present fall
	fullDepth int
	fullUntil time.Time
}

func (w *parkedWatch) look(ctx context.Context, conn *amqp091.Conn) error {
	counts, q := &w.queues.parked, &w.queue
	before := counts.confirmed.Load()
	period := 2 * SamplePeriod
	if w.loss.expected(-before) > 0 {
		period = 0
	}
	if measured, err := w.queues.measure(ctx, conn, q, period); !measured || err != nil {
		return err
	}
	after := counts.pending.Load() // first, since a confirm moves a message from the one count to the other
	after += counts.confirmed.Load()
	if q.looks == 1 && w.queues.MayDeclare() {
		var err error
		if w.marked, err = HasMarker(ctx, conn, q.name); err != nil {
			return err
		}
	}

	depth := int64(q.depth)
	switch held := w.loss.expected(-before); {
	case q.wasMissing:
		if held > 0 && !w.queues.standby.Load() || q.looks == 1 && w.marked {
			w.queues.Journal.Gap(fmt.Sprintf("the parked queue %q was deleted with its messages, by hand or by a policy's `expires`", q.name), held)
		}
		w.loss.Reset()
		w.loss.Observe(-after, -before)
	case q.consumers > 0:
		w.loss.Reset()
		w.fullUntil = time.Time{}
	case w.loss.Observe(depth-after, depth-before):
		proven := w.loss.Proven
		if err := w.queues.CheckLoss(ctx, conn, &w.loss, amqp.Queue{Name: q.name, Messages: q.depth}); err != nil {
			return err
		}
		if w.loss.Proven > proven && q.depth >= w.sound && q.depth > 0 {
			w.fullDepth, w.fullUntil = q.depth, time.Now().Add(fullLife)
		}
	}
	if w.loss.looks == 0 {
		w.sound = q.depth
	}
	if q.depth < w.fullDepth {
		w.fullUntil = time.Time{}
	}
	counts.full.Store(time.Now().Before(w.fullUntil))
	if lost := w.loss.Report(time.Now()); lost > 0 {
		w.queues.Journal.Gap(fmt.Sprintf("at least %d messages have left the parked queue %q without `wanbridge parked` or `move`; "+
			"look for a policy with a TTL or a length limit", lost, q.name), lost)
	}
	return w.mark(ctx, conn, q.depth+q.consumers > 0 || w.loss.looks > 0)
}

func (w *parkedWatch) mark(ctx context.Context, conn *amqp091.Conn, holds bool) (err error) {
	switch {
	case holds == w.marked || !w.queues.MayDeclare():
		return nil
	case holds:
		err = SetMarker(ctx, conn, w.queue.name)
	default:
		err = ClearMarkers(ctx, conn, w.queue.name)
	}
	if err = amqp091.IgnoreChannelError(err); err == nil {
		w.marked = holds
	}
	return err
}

// countedParking is the parked queue as a destination that keeps the parkedCounts.
type countedParking struct {
	engine.Destination
	queue  string
	counts *parkedCounts
}

// Open implements engine.Destination. It fails while each message would push an older one out, so the link holds it.
func (p countedParking) Open(ctx context.Context, lane int) (engine.Publisher, error) {
	if p.counts.full.Load() {
		return nil, fault.With(fmt.Errorf("the parked queue %q is at a length limit, and discards a message for each that it takes", p.queue),
			"Exempt the queue from the policy, and make room with `wanbridge parked replay` or `purge`.")
	}
	publisher, err := p.Destination.Open(ctx, lane)
	if err != nil {
		return nil, err
	}
	p.counts.pending.Store(0)
	return countedPublisher{publisher, p.counts}, nil
}

type countedPublisher struct {
	engine.Publisher
	counts *parkedCounts
}

func (p countedPublisher) Publish(batch []engine.Outgoing) {
	if p.counts.full.Load() {
		p.Close() // the next Open says why
		return
	}
	p.counts.pending.Add(int64(len(batch)))
	p.Publisher.Publish(batch)
}

func (p countedPublisher) Await(outcomes []engine.Outcome) ([]engine.Outcome, error) {
	known := len(outcomes)
	outcomes, err := p.Publisher.Await(outcomes)
	for _, outcome := range outcomes[known:] {
		if outcome.Result == engine.Confirmed {
			p.counts.confirmed.Add(1)
		}
		p.counts.pending.Add(-1)
	}
	return outcomes, err
}

func (p countedPublisher) Resume() error {
	p.counts.pending.Store(0)
	return p.Publisher.Resume()
}

// Parking returns the link's parked queue as a destination.
func (c *ControlQueues) Parking() engine.Destination {
	queue := ParkedQueue(c.Link.Name)
	to := config.Destination{Endpoint: c.Link.From.Endpoint}
	to.Kind, to.Name, to.Arguments = config.Queue, queue, config.Table(QueueArguments(c.Link))
	destination := publish.NewParking(to, c.Connector("park"), Declare, c.Journal)
	return guardedParking{countedParking{destination, queue, &c.parked}, c}
}
