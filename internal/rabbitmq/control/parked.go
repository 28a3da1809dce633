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

// parkedCounts is what parking and the watch of the parked queue tell each other.
type parkedCounts struct {
	confirmed atomic.Int64
	pending   atomic.Int64 // published, and neither answered nor given up
	full      atomic.Bool  // the queue confirms messages and does not grow
}

// Parking returns the link's parked queue as a destination. It takes nothing while the queue would discard
// messages, so that the link holds them.
func (c *ControlQueues) Parking() engine.Destination {
	to := config.Destination{Endpoint: c.Link.ControlEnd()}
	to.Kind, to.Name, to.Arguments = config.Queue, ParkedQueue(c.Link.Name), config.Table(QueueArguments(c.Link))
	return parking{c, publish.NewParking(to, c.Connector("park"), Declare, c.Reporter)}
}

// parkingRisk says why the parked queue would discard a message, or returns nil.
func (c *ControlQueues) parkingRisk() error {
	if err := c.threats.Load().parkedRisk(); err != nil || !c.parked.full.Load() {
		return err
	}
	return fault.With(fmt.Errorf("the parked queue %q is at a length limit, and discards a message for each that it takes", ParkedQueue(c.Link.Name)),
		"Exempt the queue from the policy, and make room with `wanbridge parked replay` or `purge`.")
}

type parking struct {
	queues      *ControlQueues
	destination *publish.Destination
}

func (p parking) Open(ctx context.Context, lane int) (engine.Publisher, error) {
	if err := p.queues.parkingRisk(); err != nil {
		return nil, err
	}
	publisher, err := p.destination.Open(ctx, lane)
	if err != nil {
		return nil, err
	}
	p.queues.parked.pending.Store(0)
	return &parkingPublisher{Publisher: publisher, queues: p.queues}, nil
}

// parkingPublisher keeps the parkedCounts, and closes itself once the parked queue would discard.
type parkingPublisher struct {
	engine.Publisher
	queues *ControlQueues
	risk   atomic.Pointer[error] // why it has closed itself
}

func (p *parkingPublisher) Publish(batch []engine.Outgoing) {
	if err := p.queues.parkingRisk(); err != nil {
		p.risk.CompareAndSwap(nil, &err)
	}
	if p.risk.Load() != nil {
		p.Close()
		return
	}
	p.queues.parked.pending.Add(int64(len(batch)))
	p.Publisher.Publish(batch)
}

func (p *parkingPublisher) Await(outcomes []engine.Outcome) ([]engine.Outcome, error) {
	known := len(outcomes)
	outcomes, err := p.Publisher.Await(outcomes)
	for _, outcome := range outcomes[known:] {
		if outcome.Result == engine.Confirmed {
			p.queues.parked.confirmed.Add(1)
		}
		p.queues.parked.pending.Add(-1)
	}
	if risk := p.risk.Load(); err != nil && risk != nil {
		err = *risk
	}
	return outcomes, err
}

func (p *parkingPublisher) Resume() error {
	p.queues.parked.pending.Store(0)
	return p.Publisher.Resume()
}

// fullLife is how long a parked queue that was seen to be at a limit is taken to keep it.
const fullLife = time.Hour

// parkedWatch measures the parked queue, and reports what it loses.
type parkedWatch struct {
	queues *ControlQueues
	queue  watchedQueue
	loss   LossDetector
	marked bool // the marker is set, as it is while the queue holds messages

	depthBefore int // at the last look that showed no fall
	fullDepth   int // at which the queue took messages and did not grow
	fullUntil   time.Time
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
			w.queues.Reporter.Gap(fmt.Sprintf("the parked queue %q was deleted with its messages, by hand or by a policy's `expires`", q.name), held)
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
		if w.loss.Proven > proven && q.depth >= w.depthBefore && q.depth > 0 {
			w.fullDepth, w.fullUntil = q.depth, w.queues.now().Add(fullLife)
		}
	}
	if w.loss.looks == 0 {
		w.depthBefore = q.depth
	}
	if q.depth < w.fullDepth {
		w.fullUntil = time.Time{}
	}
	counts.full.Store(w.queues.now().Before(w.fullUntil))
	if lost := w.loss.Report(w.queues.now()); lost > 0 {
		w.queues.Reporter.Gap(fmt.Sprintf("at least %d messages have left the parked queue %q without `wanbridge parked` or `move`; "+
			"look for a policy with a TTL or a length limit", lost, q.name), lost)
	}
	return w.mark(ctx, conn, q.depth+q.consumers > 0 || w.loss.looks > 0)
}

// mayLose reports whether the queue has anything to lose, or a loss to report. Only a look in each
// SamplePeriod is sure to see a command that takes messages, and so tells that from a loss.
func (w *parkedWatch) mayLose() bool {
	counts := &w.queues.parked
	return w.queue.depth+w.queue.consumers > 0 || w.loss.looks > 0 || w.loss.Proven > 0 ||
		w.loss.expected(-counts.pending.Load()-counts.confirmed.Load()) > 0 // parked since the last look
}

// mark keeps the marker set while the queue holds messages, so that the next process notices if the queue was deleted.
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
