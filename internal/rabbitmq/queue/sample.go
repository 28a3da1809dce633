package queue

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

var errLeaderless = fault.With(
	errors.New("the queue reports no messages and no consumers, as a quorum queue does without a leader"),
	"Bring a majority of the queue's nodes back.")

func (s *Source) Watch(ctx context.Context, report func(engine.Sample)) {
	var group sync.WaitGroup
	defer group.Wait()
	if s.buffer != nil {
		group.Go(func() { s.buffer.binder.WatchMismatch(ctx) })
	}
	if s.former != nil {
		s.control.Watch(ctx, s.sampleFormer, nil, report)
	} else {
		s.control.Watch(ctx, s.sampleIfPermitted(), s.feedActivity, report)
	}
}

// sample counts the queue. It also repairs a deleted buffer, and looks for messages that a buffer has lost.
func (s *Source) sample(ctx context.Context, conn *amqp091.Conn) (engine.Sample, error) {
	f := s.active.Load()
	var binding engine.Condition
	if s.binds() {
		// The repair cannot wait for the next feed, which opens only once the destination has taken
		// all that the link holds.
		if s.bufferMissing.Swap(false) && f != nil {
			_ = s.ensureQueue(ctx, conn) // if it fails, so does the count below
		}
		s.buffer.binder.UseConn(conn)
		binding = s.buffer.binder.Condition()
	}
	consuming, before, began := f.consuming(), f.progress(), time.Now()
	queue, err := conn.Queue(ctx, s.queue)
	f.noteBacklog(queue.Messages)
	if amqp091.IsNotFound(err) && f != nil {
		s.bufferMissing.Store(true)
	}
	if s.buffer.reportIfDeleted(err); amqp091.IsQueueAbsent(err) && s.loss != nil {
		s.loss.detector.Reset() // the deletion is reported as a gap, so its messages must not count again
	}
	if err != nil {
		return engine.Sample{}, err
	}
	if s.control.NoteConsumers(queue.Consumers); queue.Consumers > 1 {
		s.sharedAt.Store(began.Unix())
	}
	s.idle.served = queue.Consumers == 1 || queue.Consumers > 1 && s.binds()
	if queue.Messages == 0 && queue.Consumers == 0 && consuming && f.consuming() {
		return engine.Sample{}, errLeaderless
	}
	sample := engine.Sample{Ready: queue.Messages + f.overflowCount(), CallTime: time.Since(began), Condition: binding}
	if s.loss != nil {
		err = s.checkBufferLoss(ctx, conn, f, before, queue)
	}
	return sample, err
}

// sampleIfPermitted returns sample, made to go on without a count where that is refused. On RabbitMQ 4.2.6 and 4.3.0 a
// user who may only read a queue can consume it, but not count its messages or consumers. Each refusal is an
// error in the broker's log, so the count is seldom tried again.
func (s *Source) sampleIfPermitted() control.Probe {
	var due time.Time
	var told bool
	return func(ctx context.Context, conn *amqp091.Conn) (engine.Sample, error) {
		if time.Now().After(due) {
			sample, err := s.sample(ctx, conn)
			if !amqp091.IsAccessRefused(err) {
				return sample, err
			}
			if err := probe.FindQueue(ctx, conn, s.queue); err != nil {
				return sample, err
			}
			if due = time.Now().Add(control.MissingQueuePeriod); !told {
				told = true
				s.reporter.Notice(fmt.Sprintf("the backlog and the lag leave out what waits in queue %q. %s", s.queue, probe.PassiveDeclareRemedy(conn)))
			}
		}
		began := time.Now()
		err := conn.Call(ctx, func(ch *amqp.Channel) error { return ch.Qos(0, 0, false) }) // only to time a round trip
		return engine.Sample{Uncounted: true, CallTime: time.Since(began)}, err
	}
}
