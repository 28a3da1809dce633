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
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/parking"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// maxCrashes is how many messages in a row may end the connection before the replay blames the broker, and stops.
const maxCrashes = 5

// Replayed is the result of a replay.
type Replayed struct {
	Messages int
	Left     int    // could not be replayed, and are still parked
	Renamed  int    // had a trusted user id moved to a header, since the user is no impersonator
	Into     string // where the messages went
}

type replay struct {
	result      Replayed
	reader      *parking.Reader
	selection   Selection
	target      *replayTarget
	destination engine.Destination
	publisher   engine.Publisher
	left        func(m *parking.Message, why string)

	trusted     bool // the link forwards user ids
	impersonate bool // until the broker refuses
	crashes     int  // connections in a row that a lone message ended, with no known cause
}

// Replay gives the messages of a selection that are parked now another try, and tells left of each that has to stay.
// A message is acked only once its copy is confirmed and routed. The end of ctx finishes the batch in hand.
func Replay(ctx context.Context, link config.Link, network amqp091.Network, selection Selection, left func(m *parking.Message, why string)) (_ Replayed, err error) {
	r := &replay{selection: selection, left: left, trusted: link.TrustUserID, impersonate: link.TrustUserID}
	if r.reader, err = parking.Open(ctx, link, network, parking.Remove); err != nil {
		return Replayed{}, err
	}
	if r.reader.PassesOver = !selection.All(); r.reader.Depth > 0 {
		err = r.run(ctx, link, network)
	}
	if lost := r.reader.Close(); lost != nil && r.result.Messages > 0 {
		err = cmp.Or(err, fmt.Errorf("some replayed messages may also still be parked: %w", lost))
	} else {
		err = cmp.Or(err, lost)
	}
	if err == nil && r.result.Left > 0 {
		err = fault.With(fmt.Errorf("%d could not be replayed", r.result.Left),
			"Save them with `wanbridge parked list --all --json`, and then discard them with `wanbridge parked purge`. "+
				"Give both any --reason or --where that you gave here, or the purge discards the other parked messages too.")
	}
	return r.result, err
}

func (r *replay) run(ctx context.Context, link config.Link, network amqp091.Network) (err error) {
	if r.target, err = findTarget(ctx, link, network); err != nil {
		return err
	}
	defer r.target.close()
	r.result.Into = r.target.description
	r.destination = plan.AMQPDestination(r.target.link, network, engine.DiscardLog())
	if r.publisher, err = r.destination.Open(ctx, 0); err != nil {
		return err
	}
	defer func() { r.publisher.Close() }()
	r.target.brokers = engine.Brokers{Source: r.reader.Broker(), Destination: r.publisher.Broker()}

	for r.reader.Taken < r.reader.Depth {
		if r.result.Left == r.reader.Prefetch && !r.reader.Scans() {
			return fault.With(fmt.Errorf("%d messages that cannot be replayed are in the way of the rest", r.result.Left),
				"Choose the others with --reason or --where, or take these out of the parked queue with `wanbridge move --count`.")
		}
		batch, err := r.nextBatch(ctx)
		if err = cmp.Or(r.forward(context.WithoutCancel(ctx), batch), err); err != nil {
			return err
		}
	}
	return nil
}

// nextBatch waits for a message, and takes those too that have come with it. It returns the chosen ones.
func (r *replay) nextBatch(ctx context.Context) (batch []*parking.Message, err error) {
	for taken := 0; r.reader.Taken < r.reader.Depth && taken < parking.BatchSize && (taken == 0 || r.reader.Ready()); taken++ {
		m, err := r.reader.Next(ctx)
		if err != nil {
			return batch, err
		}
		if !r.selection.chooses(m) {
			r.reader.Release(m)
			continue
		}
		inspect.FreshTrail(&m.Publishing, m.ForEngine().Checksum())
		batch = append(batch, m)
	}
	return batch, nil
}

// forward publishes messages, and settles each by its outcome.
func (r *replay) forward(ctx context.Context, batch []*parking.Message) error {
	var (
		sent     []*parking.Message
		outgoing []engine.Outgoing
	)
	for _, m := range batch {
		edit, err := r.target.edit(m)
		if err != nil {
			r.leaveParked(m, err.Error())
			continue
		}
		if m.UserId != "" && !r.impersonate {
			m.Headers[engine.UserIDHeader], m.UserId = m.UserId, ""
			if r.trusted {
				r.result.Renamed++
			}
		}
		// An earlier replay may have published it, and died before the ack.
		sent, outgoing = append(sent, m), append(outgoing, engine.Outgoing{Message: m.ForEngine(), Edit: edit, Resent: m.Redelivered})
	}

	outcomes, err := publishBatch(r.publisher, outgoing)
	for i, outcome := range outcomes {
		err = cmp.Or(r.settle(sent[i], outcome), err)
	}
	if err == nil {
		return nil
	}
	return r.retrySingly(ctx, sent[len(outcomes):], err)
}

// retrySingly publishes again, one at a time, the messages that a failure left unconfirmed, to find the one
// that caused it. A message that fails alone stays parked.
func (r *replay) retrySingly(ctx context.Context, unconfirmed []*parking.Message, failure error) (err error) {
	refusal, refused := errors.AsType[*engine.Refusal](failure)
	suspicion, suspected := errors.AsType[*engine.SuspectedPoison](failure)
	alone := len(unconfirmed) == 1
	switch {
	case refused:
		if err = r.publisher.Resume(); alone {
			return cmp.Or(r.settle(unconfirmed[0], refusal.Outcome()), err)
		}
	case suspected && alone:
		if !suspicion.Corroborated {
			r.crashes++
		}
		if r.crashes == maxCrashes {
			return failure
		}
		return cmp.Or(r.settle(unconfirmed[0], suspicion.Outcome), r.reconnect(ctx))
	case suspected:
		err = r.reconnect(ctx)
	case r.impersonate && errors.Is(failure, publish.ErrNotImpersonator) && r.target.link.SetProperties.UserID == nil:
		r.impersonate, err = false, r.reconnect(ctx)
	default:
		return failure
	}
	for i := 0; i < len(unconfirmed) && err == nil; i++ {
		unconfirmed[i].Redelivered = unconfirmed[i].Redelivered || !alone
		err = r.forward(ctx, unconfirmed[i:i+1])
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

func (r *replay) settle(m *parking.Message, outcome engine.Outcome) error {
	switch outcome.Result {
	case engine.Confirmed:
		r.result.Messages++
		r.crashes = 0
		return r.reader.Ack(m)
	case engine.Nacked:
		r.reader.Release(m)
		return fault.With(fmt.Errorf("%s is full or unavailable", r.result.Into), "Replay the rest once it has room.")
	case engine.Returned:
		r.leaveParked(m, cmp.Or(outcome.Detail, "it is routed nowhere"))
	default:
		r.leaveParked(m, outcome.Detail)
	}
	return nil
}

func (r *replay) leaveParked(m *parking.Message, why string) {
	r.result.Left++
	r.reader.Release(m)
	r.left(m, why)
}
