package address

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
)

// Source is an end that is read over AMQP 1.0.
type Source struct {
	link      config.Link
	connector *amqp10.Connector
	reporter  engine.Reporter
	control   *control.ControlQueues // nil for a command
	queue     *queue.Source          // checks and counts a RabbitMQ queue; nil at an address

	roundTrip atomic.Int64 // a time.Duration, as of the last connection

	// Only the one feed that runs at a time uses the rest.
	locks locks
	doubt doubt
}

// NewSource returns the source of a link.
func NewSource(queues *control.ControlQueues) *Source {
	s := NewUnleased(queues.Link, queues.Network, queues.Reporter)
	if s.control = queues; s.link.From.Kind == config.Queue {
		s.queue = queue.NewSource(queues)
	}
	return s
}

// NewUnleased returns a source for a command, which has no queues of its own and cannot be paused.
func NewUnleased(link config.Link, network amqp091.Network, reporter engine.Reporter) *Source {
	return &Source{link: link, reporter: reporter, connector: connector(network, link.From.Endpoint, link.ID, "consume", dial.ResumeResets)}
}

func (s *Source) Open(ctx context.Context) (engine.Feed, error) {
	f := newFeed(s)
	var err error
	switch {
	case s.queue != nil:
		if f.lease, f.maxDeliveries, f.pinned, err = s.queue.Lease(ctx); err == nil {
			err = CheckVersion(f.lease.Version())
		}
	case s.control != nil:
		f.lease, err = s.control.Open(ctx, nil, func(*amqp091.Conn) error { return nil })
		s.control.ReportMissingLease(false)
		err = s.atControlEnd(err)
	}
	if err == nil {
		err = f.attach(ctx)
	}
	if err != nil {
		f.close()
		return nil, err
	}
	f.broker = f.consumer.Load().Name()
	return f, nil
}

// atControlEnd names the cluster of an error that the engine would otherwise put down to the address's.
func (s *Source) atControlEnd(err error) error {
	if err == nil || s.queue != nil {
		return err
	}
	return fmt.Errorf("the link's own queues at %s: %w", s.link.ControlEnd().Cluster.Name, err)
}

// Watch cannot count what waits at an address: AMQP 1.0 has no call for that.
func (s *Source) Watch(ctx context.Context, report func(engine.Sample)) {
	uncounted := func() engine.Sample {
		return engine.Sample{Uncounted: true, CallTime: time.Duration(s.roundTrip.Load())}
	}
	switch {
	case s.queue != nil:
		s.queue.Watch(ctx, report)
	case s.control != nil:
		s.control.Watch(ctx, func(context.Context, *amqp091.Conn) (engine.Sample, error) { return uncounted(), nil }, nil, func(sample engine.Sample) {
			sample.Err = s.atControlEnd(sample.Err)
			report(sample)
		})
	default:
		for running := true; running; running = backoff.Sleep(ctx, control.SamplePeriod) {
			report(uncounted())
		}
	}
}
