package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// How long a new holder of the lease waits for the old consumer to go. On a user's queue that consumer cannot
// be told from the user's own, and with those there is no order to keep, so the wait is short.
const (
	bufferHandover = 15 * time.Second
	queueHandover  = 2 * time.Second
	// An AMQP 1.0 connection cannot ask for a short timeout. RabbitMQ gives it up to three of its own heartbeats, of 60 s by default.
	amqp10Handover = 3*time.Minute + queueHandover
)

const (
	// electionTime is how long a queue that looks empty is suspected of having no leader, once its broker is back.
	electionTime = 5 * time.Second
	handoverPoll = 50 * time.Millisecond
)

// strandedConsumers is what a source knows of consumers on nodes that cannot be reached. From RabbitMQ 4.3 a quorum queue leaves
// their messages with them for consumer_disconnected_timeout, and counts them as consumers until their node returns.
type strandedConsumers struct {
	count int
	since time.Time // when that count last rose
}

// awaitHandover keeps order: the messages that the last holder of the lease had taken must be back in the
// queue before this replica takes any.
func (s *Source) awaitHandover(ctx context.Context, conn *amqp091.Conn) error {
	began := time.Now()
	queue, err := conn.Queue(ctx, s.queue)
	s.uncounted.Store(amqp091.IsAccessRefused(err))
	switch {
	case !s.control.TakesLease() || s.link.OnDemand:
		return nil
	case amqp091.IsAccessRefused(err):
		backoff.Sleep(ctx, queueHandover)
		return ctx.Err()
	}
	if err := s.awaitOldConsumer(ctx, conn); err != nil {
		return err
	}
	if err := s.awaitSilentConsumer(ctx, conn); err != nil || !conn.Version().AtLeast(4, 3) {
		return err
	}
	if queue.Consumers > s.stranded.count {
		s.stranded.since = began
	}
	s.stranded.count = queue.Consumers
	return s.awaitStranded(ctx, conn)
}

// awaitOldConsumer waits, for a limited time, until the queue has no consumer.
func (s *Source) awaitOldConsumer(ctx context.Context, conn *amqp091.Conn) error {
	patience := queueHandover
	if s.buffer != nil {
		patience = bufferHandover
	}
	for began, since := time.Now(), time.Now(); ; {
		queue, err := conn.Queue(ctx, s.queue)
		// A quorum queue that is recovering shows no messages and no consumers, and would serve a new
		// consumer before it noticed that the old one is gone. Waiting on an empty queue delays nothing.
		if err == nil && s.openFailed && queue.Messages+queue.Consumers == 0 && time.Since(began) < electionTime {
			since = time.Now()
		} else if err != nil || queue.Consumers == 0 || time.Since(since) > patience {
			return err
		}
		if !backoff.Sleep(ctx, handoverPoll) {
			return ctx.Err()
		}
	}
}

// awaitSilentConsumer waits for an AMQP 1.0 consumer that has outlived its lease, which is on another connection. That is taken to be
// the one consumer of a queue that the link has lately had to itself. A single active consumer keeps order without a wait.
func (s *Source) awaitSilentConsumer(ctx context.Context, conn *amqp091.Conn) error {
	if !s.leasedOut || s.settings.singleActive || time.Since(time.Unix(s.sharedAt.Load(), 0)) < amqp10Handover {
		return nil
	}
	for began, told := time.Now(), false; ; told = true {
		queue, err := conn.Queue(ctx, s.queue)
		if err != nil || queue.Consumers != 1 || time.Since(began) > amqp10Handover {
			return err
		}
		if !told {
			s.reporter.Notice(fmt.Sprintf("queue %q still has a consumer, which may be the link's last AMQP 1.0 connection; "+
				"to keep order, the link waits up to %v for the broker to take back what that held", s.queue, amqp10Handover))
		}
		if !backoff.Sleep(ctx, control.SamplePeriod/4) {
			return ctx.Err()
		}
	}
}

// awaitStranded waits out consumer_disconnected_timeout, if the last holder of the lease is on a dead node.
func (s *Source) awaitStranded(ctx context.Context, conn *amqp091.Conn) error {
	queue, err := conn.Queue(ctx, s.queue)
	if err != nil || queue.Consumers == 0 || !s.holdsSpareLease(ctx, conn) || s.returnsAtOnce(ctx, conn) {
		return err
	}
	timeout := probe.QueueDelays(ctx, conn, s.network.Dialer, s.link.From.Endpoint, s.queue).Disconnected
	until := s.stranded.since.Add(timeout + queueHandover)
	if timeout == 0 || time.Now().After(until) {
		return nil
	}
	s.reporter.Notice(fmt.Sprintf("the last replica's node cannot be reached; to keep order, the link waits up to %v "+
		"(consumer_disconnected_timeout) for queue %q to take back what that replica held", timeout, s.queue))
	for err == nil && queue.Consumers > 0 && time.Now().Before(until) {
		if !backoff.Sleep(ctx, control.SamplePeriod/4) {
			return ctx.Err()
		}
		queue, err = conn.Queue(ctx, s.queue)
	}
	return err
}

// holdsSpareLease reports whether this replica has the spare lease. The usual one is then on a dead node, and so is its holder's consumer.
func (s *Source) holdsSpareLease(ctx context.Context, conn *amqp091.Conn) bool {
	_, err := conn.Queue(ctx, control.SpareOf(control.LeaseQueue(s.link.Name)))
	return err == nil
}

// returnsAtOnce reports whether the queue is a buffer whose arguments set that timeout to 0.
func (s *Source) returnsAtOnce(ctx context.Context, conn *amqp091.Conn) bool {
	return s.binds() && s.queue == s.buffer.name && control.HasNoDelays(ctx, conn, s.queue, control.BufferArguments(s.link))
}

// AwaitNoConsumer waits for a former buffer's consumer to go, and so for its messages to be back in the buffer.
func AwaitNoConsumer(ctx context.Context, conn *amqp091.Conn, buffer string, ordered bool) error {
	for began := time.Now(); ; {
		queue, err := conn.Queue(ctx, buffer)
		switch {
		case err != nil || queue.Consumers == 0:
			return err
		case !ordered && time.Since(began) > queueHandover:
			return engine.ErrStandby
		case time.Since(began) > bufferHandover:
			return fault.With(fmt.Errorf("the former buffer %q has another consumer", buffer),
				"Give every replica the new file, and stop whatever else consumes the queue.")
		case !backoff.Sleep(ctx, handoverPoll):
			return ctx.Err()
		}
	}
}
