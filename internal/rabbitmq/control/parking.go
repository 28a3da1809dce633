package control

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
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
	to := config.Destination{Endpoint: c.Link.From.Endpoint}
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

// Open implements engine.Destination.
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
