package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// On RabbitMQ 4.2.6 and 4.3.0 a user who may only read a queue can consume it, but not count its messages
// or consumers. The link then runs without those figures.

var errUncounted = errors.New("the user may not look at the queue")

// declarePassive counts the queue on the feed's own channel. It does not try if a refusal would close that channel.
func (f *feed) declarePassive() (amqp.Queue, error) {
	if f.source.uncounted.Load() {
		return amqp.Queue{}, errUncounted
	}
	return f.ch.QueueDeclarePassive(f.source.queue, false, false, false, false, nil)
}

// countingProbe is probe for a queue that may be uncounted. Each refusal is an error in the broker's log, so it seldom asks again.
func (s *Source) countingProbe() control.Probe {
	var due time.Time
	var told bool
	return func(ctx context.Context, conn *amqp091.Conn) (engine.Sample, error) {
		if time.Now().After(due) {
			sample, err := s.probe(ctx, conn)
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
		err := conn.Call(ctx, func(ch *amqp.Channel) error { return ch.Qos(0, 0, false) })
		return engine.Sample{Uncounted: true, CallTime: time.Since(began)}, err
	}
}
