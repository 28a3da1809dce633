package address

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/fifo"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
)

const (
	// gatherTime is how long an outcome waits for those behind it, so that the engine takes them together.
	gatherTime = time.Millisecond
	// starvedAfter is far longer than a broker with room takes to renew a sender's credit.
	starvedAfter = 2 * time.Second
	// keptBuffer is the largest encoding buffer that a publisher keeps between messages.
	keptBuffer = 1 << 20
)

// Destination is an end that is written over AMQP 1.0.
type Destination struct {
	link       config.Link
	options    publish.Options
	connectors []*amqp10.Connector  // one for each lane
	rabbitMQ   *publish.Destination // declares what is missing; nil at an address
	reporter   engine.Reporter
}

func NewDestination(link config.Link, options publish.Options, network amqp091.Network, reporter engine.Reporter) *Destination {
	d := &Destination{link: link, options: options, reporter: reporter}
	if link.To.Kind != config.AMQP10Address {
		d.rabbitMQ = publish.NewDestination(link, options, network, reporter)
	}
	for lane := range link.Lanes {
		d.connectors = append(d.connectors, connector(network, link.To.Endpoint, link.ID, publish.Role(link, lane), dial.ResumeOutages))
	}
	return d
}

func (d *Destination) Open(ctx context.Context, lane int) (engine.Publisher, error) {
	if d.rabbitMQ != nil {
		version, err := d.rabbitMQ.Ensure(ctx, lane)
		if err == nil {
			err = CheckVersion(version)
		}
		if err != nil {
			return nil, err
		}
	}
	sender, err := d.connectors[lane].Sender(ctx, terminus(d.link.To.Endpoint, d.link.To.RoutingKey))
	if err != nil {
		return nil, err
	}
	p := &publisher{Sender: sender, destination: d, encoder: publish.NewEncoder(d.link, d.options, sender.RabbitMQ()), sent: wake.New()}
	if d.rabbitMQ != nil {
		p.workers.Go(func() { d.rabbitMQ.WarnUntilConsumed(sender.Life()) })
	}
	return p, nil
}

// publisher is one connection with its sending link.
type publisher struct {
	*amqp10.Sender
	destination *Destination
	encoder     *publish.Encoder
	buffer      []byte
	workers     sync.WaitGroup

	mu      sync.Mutex
	pending fifo.Queue[transfer] // unanswered, oldest first; the engine's window bounds it
	sent    wake.Signal
}

// transfer is a message that was sent, or one that could not be.
type transfer struct {
	receipt amqp10.Receipt
	refusal error
}

func (p *publisher) Broker() string { return p.Name() }

// Resume is never needed, since Await returns no *engine.Refusal.
func (p *publisher) Resume() error { return nil }

func (p *publisher) Close() {
	p.Sender.Close()
	p.workers.Wait()
}

// Blocked holds only with nothing unanswered: a broker that owes outcomes as well may be stalled.
func (p *publisher) Blocked() string {
	if p.unanswered() == 0 && p.Starved() > starvedAfter+2*p.RoundTrip {
		return "it grants no credit for more messages"
	}
	return ""
}

func (p *publisher) Publish(batch []engine.Outgoing) {
	for _, outgoing := range batch {
		var t transfer
		if t.refusal = p.encode(outgoing); t.refusal == nil {
			var err error
			if t.receipt, err = p.Send(p.buffer); err != nil {
				return
			}
		}
		if cap(p.buffer) > keptBuffer {
			p.buffer = nil
		}
		p.mu.Lock()
		p.pending.Push(t)
		p.mu.Unlock()
		p.sent.Send()
	}
}

func (p *publisher) encode(outgoing engine.Outgoing) (err error) {
	if p.buffer, err = p.encoder.Append(p.buffer[:0], outgoing); err != nil {
		return err
	}
	if limit := p.MaxMessageSize(); limit > 0 && uint64(len(p.buffer)) > limit {
		return fmt.Errorf("it is %d bytes as AMQP 1.0, and the broker's maximum message size is %d", len(p.buffer), limit)
	}
	return nil
}

func (p *publisher) unanswered() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pending.Len()
}

func (p *publisher) Await(outcomes []engine.Outcome) ([]engine.Outcome, error) {
	for p.unanswered() == 0 {
		select {
		case <-p.sent:
		case <-p.Life().Done():
			return outcomes, blame(p.Err())
		}
	}
	outcome, err := p.next(p.Life())
	if err != nil {
		return outcomes, blame(err)
	}
	outcomes = append(outcomes, outcome)
	ctx, cancel := context.WithTimeout(p.Life(), gatherTime)
	defer cancel()
	for p.unanswered() > 0 && ctx.Err() == nil {
		if outcome, err = p.next(ctx); errors.Is(err, context.DeadlineExceeded) {
			break
		} else if err != nil {
			return outcomes, blame(err)
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes, nil
}

// next waits for the outcome of the oldest unanswered message.
func (p *publisher) next(ctx context.Context) (outcome engine.Outcome, err error) {
	p.mu.Lock()
	t := p.pending.At(0)
	p.mu.Unlock()
	if t.refusal != nil {
		outcome = engine.Outcome{Result: engine.Refused, Detail: t.refusal.Error()}
	} else if outcome, err = p.destination.outcome(t.receipt.Wait(ctx)); err != nil {
		return outcome, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending.Pop()
	return outcome, nil
}

func (d *Destination) outcome(settled amqp10.Outcome, reason *amqp10.Error, err error) (engine.Outcome, error) {
	to := d.link.To
	switch {
	case err != nil:
		return engine.Outcome{}, err
	case settled == amqp10.Accepted:
		return engine.Outcome{Result: engine.Confirmed}, nil
	case settled == amqp10.Released && to.Kind == config.Queue:
		return engine.Outcome{}, fmt.Errorf("queue %q is gone", to.Name) // the next connection declares it
	case settled == amqp10.Released && to.Kind == config.AMQP10Address:
		return engine.Outcome{Result: engine.Returned, Detail: fmt.Sprintf("address %q released it, since it leads nowhere", to.Name)}, nil
	case settled == amqp10.Released:
		return engine.Outcome{Result: engine.Returned}, nil
	case reason == nil:
	case reason.BlamesMessage():
		return engine.Outcome{Result: engine.Refused, Detail: reason.Error()}, nil
	case reason.MayBlameMessage(): // as a nack, one such message would hold the link up for ever
		return engine.Outcome{}, reason.Explained()
	default:
		d.reporter.Notice(fault.Explain(reason.Explained())) // a nack has no words of its own
	}
	return engine.Outcome{Result: engine.Nacked}, nil
}

// blame has the engine look for the message over which a broker has ended the link, if it may be one.
func blame(err error) error {
	reason, ok := errors.AsType[*amqp10.Error](err)
	if !ok || !reason.BlamesMessage() && !reason.MayBlameMessage() {
		return err
	}
	return &engine.SuspectedPoison{Err: err, Outcome: engine.Outcome{Result: engine.Refused, Detail: reason.Error()}, Corroborated: reason.BlamesMessage()}
}
