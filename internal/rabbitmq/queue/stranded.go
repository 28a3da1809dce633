package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// stranded is what a source knows of consumers on nodes that cannot be reached. From RabbitMQ 4.3 a quorum queue leaves
// their messages with them for consumer_disconnected_timeout, and counts them as consumers until their node returns.
type stranded struct {
	consumers int
	since     time.Time // when that count last rose
}

// awaitReturns keeps order: it waits for what the last holder of the lease had taken to be back in the queue.
func (s *Source) awaitReturns(ctx context.Context, conn *amqp091.Conn) error {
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
	if err := s.awaitHandover(ctx, conn); err != nil || !conn.AtLeast(4, 3) {
		return err
	}
	if queue.Consumers > s.stranded.consumers {
		s.stranded.since = began
	}
	s.stranded.consumers = queue.Consumers
	return s.awaitStranded(ctx, conn)
}

func (s *Source) awaitStranded(ctx context.Context, conn *amqp091.Conn) error {
	queue, err := conn.Queue(ctx, s.queue)
	if err != nil || queue.Consumers == 0 || !s.holdsSpare(ctx, conn) || s.returnsAtOnce(ctx, conn) {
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

// holdsSpare reports whether the usual lease is on a dead node, as its holder's consumer then is.
func (s *Source) holdsSpare(ctx context.Context, conn *amqp091.Conn) bool {
	_, err := conn.Queue(ctx, control.SpareOf(control.LeaseQueue(s.link.Name)))
	return err == nil
}

// returnsAtOnce reports whether the queue is a buffer that was made with noDelays.
func (s *Source) returnsAtOnce(ctx context.Context, conn *amqp091.Conn) bool {
	return s.binds() && s.queue == s.buffer.name && control.HasNoDelays(ctx, conn, s.queue, control.BufferArguments(s.link))
}
