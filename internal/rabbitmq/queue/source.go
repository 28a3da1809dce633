// Package queue is the AMQP 0-9-1 source: a queue, or an exchange with its buffer.
package queue

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// How long a new holder of the lease waits for the old consumer to go. On a user's queue it cannot be
// told from the user's own consumers, and with those there is no order to keep.
const (
	bufferHandover = 15 * time.Second
	queueHandover  = 2 * time.Second
	// electionTime is how long a queue that looks empty is suspected of having no leader, once its broker is back.
	electionTime = 5 * time.Second
)

var errLeaderless = fault.With(
	errors.New("the queue reports no messages and no consumers, as a quorum queue does without a leader"),
	"Bring a majority of the queue's nodes back.")

// Source is a queue, or an exchange with its buffer.
type Source struct {
	control  *control.ControlQueues
	link     config.Link
	network  amqp091.Network
	reporter engine.Reporter

	queue   string
	owner   string               // the name of the link that replays into the queue
	resends bool                 // any of its messages may have been sent from another queue
	buffer  *buffer              // nil for a queue link
	active  atomic.Pointer[feed] // while one runs
	watch   bufferWatch

	stranded stranded // Open's
	wasAway  bool     // the last Open failed
	traits   traits   // Open's, and copied to each feed

	declareMu     sync.Mutex  // Open and Watch both declare
	uncounted     atomic.Bool // the user may read the queue, but not look at it
	bufferMissing atomic.Bool // at the last look
}

// NewSource returns the source of a queue or exchange link. Only a link that follows needs returnBuffers: see bindings.NewBinder.
func NewSource(queues *control.ControlQueues, returnBuffers func() []string) *Source {
	s := &Source{control: queues, link: queues.Link, network: queues.Network, reporter: queues.Reporter, queue: control.SourceQueue(queues.Link), owner: queues.Link.Name}
	if queues.Link.From.Kind == config.Exchange {
		s.buffer = newBuffer(queues, returnBuffers)
	}
	return s
}

// Open implements engine.Source.
func (s *Source) Open(ctx context.Context) (engine.Feed, error) {
	limiter := amqp091.NewInflightLimiter(s.link.MaxInflightBytes)
	conn, err := s.control.Open(ctx, limiter, func(conn *amqp091.Conn) error {
		if err := s.examineExchange(ctx, conn); err != nil {
			return err
		}
		if err := s.prepare(ctx, conn); err != nil {
			s.traits = traits{} // what is created in its place may differ
			return err
		}
		if err := s.examineQueue(ctx, conn); err != nil {
			return err
		}
		s.declareDemandMarker(ctx, conn)
		return s.awaitReturns(ctx, conn)
	})
	s.wasAway = err != nil && !errors.Is(err, engine.ErrStandby)
	if err != nil {
		return nil, err
	}
	return newFeed(s, conn, limiter), nil
}

// prepare makes sure of the queue to consume.
func (s *Source) prepare(ctx context.Context, conn *amqp091.Conn) error {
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

// awaitHandover keeps order: the old consumer's messages must be back in the queue before we take any.
func (s *Source) awaitHandover(ctx context.Context, conn *amqp091.Conn) error {
	if !s.control.TakesLease() || s.link.OnDemand {
		return nil
	}
	patience := queueHandover
	if s.buffer != nil {
		patience = bufferHandover
	}
	for began, since := time.Now(), time.Now(); ; {
		queue, err := conn.Queue(ctx, s.queue)
		// A quorum queue that is recovering shows no messages and no consumers, and would serve a new
		// consumer before it noticed that the old one is gone. Waiting on an empty queue delays nothing.
		if err == nil && s.wasAway && queue.Messages+queue.Consumers == 0 && time.Since(began) < electionTime {
			since = time.Now()
		} else if err != nil || queue.Consumers == 0 || time.Since(since) > patience {
			return err
		}
		if !backoff.Sleep(ctx, 50*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// Watch implements engine.Source.
func (s *Source) Watch(ctx context.Context, report func(engine.Sample)) {
	s.watchWith(ctx, s.countingProbe(), report)
}

func (s *Source) watchWith(ctx context.Context, probe control.Probe, report func(engine.Sample)) {
	var group sync.WaitGroup
	defer group.Wait()
	if s.buffer != nil {
		group.Go(func() { s.buffer.binder.WatchMismatch(ctx) })
	}
	s.control.Watch(ctx, probe, report)
}

func (s *Source) probe(ctx context.Context, conn *amqp091.Conn) (engine.Sample, error) {
	f := s.active.Load()
	var upkeep engine.Condition
	if s.binds() {
		// The repair cannot wait for the next feed, which opens only once the destination has taken
		// all that the link holds.
		if s.bufferMissing.Swap(false) && f != nil {
			_ = s.prepare(ctx, conn) // if it fails, so does the look below
		}
		s.buffer.binder.UseConn(conn)
		upkeep = s.buffer.binder.Condition()
	}
	consuming, before, began := f.consuming(), f.uptake(), time.Now()
	queue, err := conn.Queue(ctx, s.queue)
	if amqp091.IsNotFound(err) && f != nil {
		s.bufferMissing.Store(true)
	}
	if s.buffer.miss(err); amqp091.IsQueueAbsent(err) {
		s.watch.loss.Reset() // that is a gap of its own
	}
	if err != nil {
		return engine.Sample{}, err
	}
	s.control.NoteConsumers(queue.Consumers)
	if queue.Messages == 0 && queue.Consumers == 0 && consuming && f.consuming() {
		return engine.Sample{}, errLeaderless
	}
	sample := engine.Sample{Ready: queue.Messages + f.overflowCount(), CallTime: time.Since(began), Condition: upkeep}
	if s.link.From.Kind == config.Exchange {
		err = s.auditBuffer(ctx, conn, f, before, queue)
	}
	return sample, err
}

func (s *Source) binds() bool { return s.buffer != nil && s.control.MayDeclare() }
