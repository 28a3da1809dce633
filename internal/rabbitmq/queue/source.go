// Package queue is the AMQP 0-9-1 source: a queue, or an exchange with its buffer.
//
// A Source lasts as long as its link. Each Open takes the lease and returns a feed, which is one
// connection that consumes and acks. Watch samples the queue's depth on another connection.
package queue

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/bindings"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// Source is a queue, or an exchange with its buffer.
type Source struct {
	control  *control.ControlQueues
	link     config.Link
	network  amqp091.Network
	reporter engine.Reporter

	queue      string
	replayLink string        // the link whose replayed messages arrive in the queue
	buffer     *buffer       // nil unless the link has a buffer of its own to keep
	former     *FormerBuffer // nil unless the queue is one
	loss       *bufferLoss   // nil for a queue link

	active        atomic.Pointer[feed] // while one runs
	declareMu     sync.Mutex           // Open and Watch both declare
	uncounted     atomic.Bool          // the user may consume the queue, but not declare it passively
	bufferMissing atomic.Bool          // at the last sample
	sharedAt      atomic.Int64         // when a sample last showed several consumers, in Unix seconds

	idle idleFeed // only Watch uses it

	// Only Open uses the rest.
	settings   sourceSettings // copied to each feed
	stranded   strandedConsumers
	openFailed bool // the last time
	leasedOut  bool // this replica or another has been seen to hold the lease for a consumer of another protocol
}

// NewSource returns the source of a queue link.
func NewSource(queues *control.ControlQueues) *Source {
	link := queues.Link
	return &Source{control: queues, link: link, network: queues.Network, reporter: queues.Reporter, queue: link.From.Name, replayLink: link.Name}
}

// NewExchangeSource returns the source of an exchange link.
func NewExchangeSource(queues *control.ControlQueues, following bindings.Following) *Source {
	s := NewSource(queues)
	s.queue, s.loss = control.BufferQueue(s.link.Name), &bufferLoss{}
	s.buffer = &buffer{control: queues, name: s.queue, binder: bindings.NewBinder(queues, following)}
	return s
}

func (s *Source) Open(ctx context.Context) (engine.Feed, error) {
	limiter := amqp091.NewInflightLimiter(s.link.MaxInflightBytes)
	conn, err := s.open(ctx, limiter)
	if err != nil {
		return nil, err
	}
	return newFeed(s, conn, limiter), nil
}

// Lease is Open for a consumer of another protocol. It returns the connection that holds the lease, the queue's
// delivery limit, and the consumer's engine.Pinner.
func (s *Source) Lease(ctx context.Context) (lease *amqp091.Conn, maxDeliveries int, pinned func() bool, err error) {
	lease, err = s.open(ctx, nil)
	s.leasedOut = s.leasedOut || !s.openFailed
	settings := s.settings
	return lease, settings.maxDeliveries, func() bool { return s.pinned(settings) }, err
}

func (s *Source) open(ctx context.Context, limiter *amqp091.InflightLimiter) (*amqp091.Conn, error) {
	conn, err := s.control.Open(ctx, limiter, func(conn *amqp091.Conn) error {
		if err := s.checkExchange(ctx, conn); err != nil {
			return err
		}
		if err := s.ensureQueue(ctx, conn); err != nil {
			s.settings = sourceSettings{} // a queue that is created in its place may have others
			return err
		}
		if err := s.checkQueue(ctx, conn); err != nil {
			return err
		}
		s.declareDemandMarker(ctx, conn)
		return s.awaitHandover(ctx, conn)
	})
	s.openFailed = err != nil && !errors.Is(err, engine.ErrStandby)
	return conn, err
}

// ensureQueue checks that the queue to consume exists, and declares it where the link may.
func (s *Source) ensureQueue(ctx context.Context, conn *amqp091.Conn) error {
	s.declareMu.Lock()
	defer s.declareMu.Unlock()
	if s.buffer != nil {
		return s.buffer.ensure(ctx, conn)
	}
	err := probe.FindQueue(ctx, conn, s.queue)
	switch {
	case !amqp091.IsNotFound(err):
		return amqp091.WithPermissionRemedy(err, "read")
	case s.link.From.Declare == config.DeclareMissing:
		return control.Declare(ctx, conn, s.queue, amqp091.Table(s.link.From.Arguments))
	}
	return fault.With(err, "Correct the queue's name or vhost, or create it, or set `declare: true` under `from`.")
}

// binds reports whether the link itself keeps a buffer declared and bound.
func (s *Source) binds() bool { return s.buffer != nil && s.control.MayDeclare() }

// sourceSettings is what the settings of the source's queue and exchange mean for a link.
type sourceSettings struct {
	maxDeliveries int  // 0 if there is no limit
	alternate     bool // the source exchange has an alternate exchange, which the link's bindings silence
	// firstAlone starts with a prefetch of 1. That message's delivery count shows whether the others can bear another delivery.
	firstAlone   bool
	singleActive bool // the queue has a single active consumer

	// Each probe over AMQP is an error in the broker's log, so what was once seen is read again only by the management API.
	queueSeen, exchangeSeen bool
}

// checkExchange fails if binding the source exchange would lose or repeat messages.
func (s *Source) checkExchange(ctx context.Context, conn *amqp091.Conn) error {
	from := s.link.From
	if s.buffer == nil || s.settings.exchangeSeen && !management.Available(from.Cluster) {
		return nil
	}
	exchange := probe.Exchange(ctx, conn, s.network.Dialer, from.Endpoint)
	if err := exchange.CheckAsSource(); err != nil && s.binds() && !s.link.Draining {
		return err
	}
	s.buffer.binder.NoteExchangeType(exchange.Type)
	s.settings.alternate, s.settings.exchangeSeen = exchange.Alternate != "", !exchange.Missing
	return ctx.Err()
}

// checkQueue fails if consuming the source queue would lose messages.
func (s *Source) checkQueue(ctx context.Context, conn *amqp091.Conn) error {
	from, t := s.link.From, &s.settings
	// The link declares its buffer with no limit, and AMQP would show no policy.
	if (t.queueSeen || s.binds()) && !management.Available(from.Cluster) {
		return nil
	}
	queue := probe.Queue(ctx, conn, s.network.Dialer, from.Endpoint, s.queue)
	if err := cmp.Or(ctx.Err(), queue.CheckAsSource(from)); err != nil {
		return err
	}
	t.maxDeliveries, t.queueSeen = queue.MaxDeliveries(), queue.Type != ""
	t.singleActive = queue.Arguments["x-single-active-consumer"] == true
	s.control.ReportMissingLease(t.singleActive)
	// Before 4.0, a single active consumer could never widen its prefetch again.
	t.firstAlone = t.maxDeliveries > 0 && queue.Type == amqp.QueueTypeQuorum && !conn.Version().Is(3)
	return nil
}
