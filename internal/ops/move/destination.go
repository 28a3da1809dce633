package move

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// destination ends the move if its first answer is a refusal, which is most likely a mistake in the
// flags. One that is slow to answer, or has worked before, is given time.
type destination struct {
	engine.Destination
	declarer *declarer
	fail     context.CancelCauseFunc
	opened   atomic.Bool
}

func (d *destination) Open(ctx context.Context, lane int) (publisher engine.Publisher, err error) {
	if err = d.declarer.ensure(ctx); err == nil {
		publisher, err = d.Destination.Open(ctx, lane)
	}
	if err == nil {
		d.opened.Store(true)
	} else if !d.opened.Load() && ctx.Err() == nil && !timedOut(err) {
		d.fail(fmt.Errorf("destination: %w", err))
	}
	return publisher, err
}

func timedOut(err error) bool {
	failure, ok := errors.AsType[*dial.Error](err)
	return ok && failure.Cause == dial.Timeout
}

// failOnPark ends the move at the first message that cannot be delivered, which then stays in its queue.
type failOnPark struct {
	fail   context.CancelCauseFunc
	counts chan int
	closed chan struct{}
}

func (p failOnPark) Open(context.Context, int) (engine.Publisher, error) {
	p.counts, p.closed = make(chan int), make(chan struct{})
	return p, nil
}

func (p failOnPark) Publish(batch []engine.Outgoing) {
	var detail any
	for _, header := range batch[0].Edit.Headers {
		if header.Name == engine.ParkedDetailHeader {
			detail = header.Value
		}
	}
	p.fail(fault.With(fmt.Errorf("a message cannot be moved, and stays in its queue: %v", detail),
		"Correct the destination, or deal with that message, and run the command again."))
	select {
	case p.counts <- len(batch):
	case <-p.closed:
	}
}

func (p failOnPark) Await(outcomes []engine.Outcome) ([]engine.Outcome, error) {
	select {
	case n := <-p.counts:
		for range n {
			outcomes = append(outcomes, engine.Outcome{Result: engine.Refused})
		}
		return outcomes, nil
	case <-p.closed:
		return outcomes, context.Canceled
	}
}

func (p failOnPark) Close()        { close(p.closed) }
func (failOnPark) Broker() string  { return "" }
func (failOnPark) Resume() error   { return nil }
func (failOnPark) Blocked() string { return "" }
func (failOnPark) Sent() int64     { return 0 }

// declarer declares a destination queue that is missing when the move first reaches it.
type declarer struct {
	connector *amqp091.Connector // nil if there is nothing to do
	queue     string
	queueType string
	arguments config.Table
	declared  string // what it did, in words
}

// prepare gives a queue of the source's name the source's arguments, since applications declare it alike at
// every site. Another name has another role, and gets only the type: a TTL or a length would discard what is moved.
func (d *declarer) prepare(link config.Link, network amqp091.Network, source probe.QueueInfo) {
	if p := plan.For(link); p.ToExchange || p.ToAddress {
		return
	}
	d.connector, d.queue = network.Connector(link.To.Cluster, link.To.VHost, link.ID, "declare"), link.To.Name
	if d.queueType = source.Type; link.To.Name == link.From.Name {
		d.arguments = config.Table(source.Arguments)
	}
}

func (d *declarer) ensure(ctx context.Context) error {
	if d.connector == nil {
		return nil
	}
	conn, err := d.connector.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Queue(ctx, d.queue); !amqp091.IsNotFound(err) {
		d.connector = nil
		return nil // the publisher finds any other trouble
	}
	arguments, _, err := publish.DeclareLike(ctx, conn, control.Declare, d.queue, d.queueType, d.arguments)
	if err == nil {
		shown, _ := json.Marshal(arguments) // text, numbers and flags
		d.connector, d.declared = nil, fmt.Sprintf("declared the missing queue %q, durable, with the arguments %s", d.queue, shown)
	}
	return err
}
