package parked

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// batchMessages share the wait for their confirms, and bound what a crash can repeat.
const batchMessages = 256

// maxCrashes is how many messages in a row may end the connection before the fault is taken for the broker's.
const maxCrashes = 5

// Replayed is the result of a replay.
type Replayed struct {
	Messages int
	Left     int    // could not be replayed, and are still parked
	Renamed  int    // lost a user id that the link would have trusted to a header
	Into     string // where the messages went
}

type replay struct {
	Replayed
	reader      *reader
	way         *way
	destination engine.Destination
	publisher   engine.Publisher
	left        func(m *Message, why string)

	trusted     bool // the link forwards user ids
	impersonate bool // until the broker refuses
	crashes     int  // connections in a row that a lone message ended, with no known cause
}

// Replay gives the messages that are parked now another try, and tells left of each that has to stay.
// A message is acked only once its copy is confirmed and routed. The end of ctx finishes the batch in hand.
func Replay(ctx context.Context, link config.Link, network amqp091.Network, left func(m *Message, why string)) (_ Replayed, err error) {
	r := &replay{left: left, trusted: link.TrustUserID, impersonate: link.TrustUserID}
	if r.reader, err = open(ctx, link, network); err != nil {
		return Replayed{}, err
	}
	if r.reader.depth > 0 {
		err = r.run(ctx, link, network)
	}
	if lost := r.reader.close(); lost != nil && r.Messages > 0 {
		err = cmp.Or(err, fmt.Errorf("some replayed messages may also still be parked: %w", lost))
	}
	if err == nil && r.Left > 0 {
		err = fault.With(fmt.Errorf("%d could not be replayed", r.Left),
			"Save them with `wanbridge parked list --json`, and then discard them with `wanbridge parked purge`.")
	}
	return r.Replayed, err
}

func (r *replay) run(ctx context.Context, link config.Link, network amqp091.Network) (err error) {
	if r.way, err = findWay(ctx, link, network); err != nil {
		return err
	}
	defer r.way.close()
	r.Into = r.way.description
	r.destination = plan.AMQPDestination(r.way.link, network, silent{})
	if r.publisher, err = r.destination.Open(ctx, 0); err != nil {
		return err
	}
	defer func() { r.publisher.Close() }()
	r.way.brokers = engine.Brokers{Source: r.reader.conn.Name(), Destination: r.publisher.Broker()}

	for r.reader.taken < r.reader.depth {
		if r.Left == r.reader.reach {
			return fault.With(fmt.Errorf("%d messages that cannot be replayed are in the way of the rest", r.Left),
				"Take them out of the parked queue with `wanbridge move --count`.")
		}
		batch, err := r.gather(ctx)
		if err = cmp.Or(r.forward(context.WithoutCancel(ctx), batch), err); err != nil {
			return err
		}
	}
	return nil
}

// gather waits for a message, and takes those too that have come with it.
func (r *replay) gather(ctx context.Context) (batch []*Message, err error) {
	for r.reader.taken < r.reader.depth && len(batch) < batchMessages && (len(batch) == 0 || r.reader.ready()) {
		m, err := r.reader.next(ctx)
		if err != nil {
			return batch, err
		}
		inspect.FreshTrail(&m.Publishing, restored{m}.Checksum())
		batch = append(batch, m)
	}
	return batch, nil
}

// forward publishes messages, and settles each by its outcome.
func (r *replay) forward(ctx context.Context, batch []*Message) error {
	var (
		sent     []*Message
		outgoing []engine.Outgoing
	)
	for _, m := range batch {
		edit, err := r.way.edit(m)
		if err != nil {
			r.leave(m, err.Error())
			continue
		}
		if m.UserId != "" && !r.impersonate {
			m.Headers[engine.UserIDHeader], m.UserId = m.UserId, ""
			if r.trusted {
				r.Renamed++
			}
		}
		// An earlier replay may have published it, and died before the ack.
		sent, outgoing = append(sent, m), append(outgoing, engine.Outgoing{Message: restored{m}, Edit: edit, Resent: m.redelivered})
	}

	outcomes, err := send(r.publisher, outgoing)
	for i, outcome := range outcomes {
		err = cmp.Or(r.settle(sent[i], outcome), err)
	}
	if err == nil {
		return nil
	}
	return r.isolate(ctx, sent[len(outcomes):], err)
}

// isolate deals with the messages that a failure left in doubt. One that was alone stays parked.
func (r *replay) isolate(ctx context.Context, doubtful []*Message, failure error) (err error) {
	refusal, refused := errors.AsType[*engine.Refusal](failure)
	suspicion, suspected := errors.AsType[*engine.SuspectedPoison](failure)
	alone := len(doubtful) == 1
	switch {
	case refused:
		if err = r.publisher.Resume(); alone {
			return cmp.Or(r.settle(doubtful[0], refusal.Outcome()), err)
		}
	case suspected && alone:
		if !suspicion.Corroborated {
			r.crashes++
		}
		if r.crashes == maxCrashes {
			return failure
		}
		return cmp.Or(r.settle(doubtful[0], suspicion.Outcome), r.reconnect(ctx))
	case suspected:
		err = r.reconnect(ctx)
	case r.impersonate && errors.Is(failure, publish.ErrNotImpersonator) && r.way.link.SetProperties.UserID == nil:
		r.impersonate, err = false, r.reconnect(ctx)
	default:
		return failure
	}
	for i := 0; i < len(doubtful) && err == nil; i++ {
		doubtful[i].redelivered = doubtful[i].redelivered || !alone
		err = r.forward(ctx, doubtful[i:i+1])
	}
	return err
}

func (r *replay) reconnect(ctx context.Context) error {
	r.publisher.Close()
	publisher, err := r.destination.Open(ctx, 0)
	if err == nil {
		r.publisher = publisher
	}
	return err
}

func (r *replay) settle(m *Message, outcome engine.Outcome) error {
	switch outcome.Result {
	case engine.Confirmed:
		r.Messages++
		r.crashes = 0
		return r.reader.ack(m)
	case engine.Nacked:
		r.reader.release(m)
		return fault.With(fmt.Errorf("%s is full or unavailable", r.Into), "Replay the rest once it has room.")
	case engine.Returned:
		r.leave(m, cmp.Or(outcome.Detail, "it is routed nowhere"))
	default:
		r.leave(m, outcome.Detail)
	}
	return nil
}

func (r *replay) leave(m *Message, why string) {
	r.Left++
	r.reader.release(m)
	r.left(m, why)
}

// silent is the journal of a replay, whose every trouble is its result.
type silent struct{}

func (silent) Notice(string)                {}
func (silent) Gap(string, int64)            {}
func (silent) Raise(string, health.Concern) {}
func (silent) Clear(string)                 {}
