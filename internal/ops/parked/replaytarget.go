package parked

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/parking"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// replayTarget is where a link's parked messages are published for their second try.
type replayTarget struct {
	link        config.Link // whose destination they are published to
	description string
	brokers     engine.Brokers
	route       func(m *parking.Message) (*engine.Edit, error)
	close       func()
}

func (t *replayTarget) edit(m *parking.Message) (*engine.Edit, error) {
	if m.Unrestorable != nil {
		return nil, m.Unrestorable
	}
	return t.route(m)
}

func findTarget(ctx context.Context, link config.Link, network amqp091.Network) (*replayTarget, error) {
	p := plan.For(link)
	if p.FromStream || p.FromAMQP10 {
		return destinationTarget(link)
	}
	queue := p.SourceQueue
	into := config.Endpoint{Cluster: link.From.Cluster, VHost: link.From.VHost, Kind: config.Queue, Name: queue, Declare: config.DeclareNothing}
	t := &replayTarget{
		description: fmt.Sprintf("queue %q at %s", queue, link.From.Cluster.Name),
		route: func(*parking.Message) (*engine.Edit, error) {
			return &engine.Edit{Route: engine.Route{Key: queue}}, nil
		},
		close: func() {},
	}
	// A link that only records the route in headers can do without the replay exchange, if the user may not declare it.
	if p.NeedsRoute() || p.KeepsOriginalRoute() {
		routed := *t
		if err := routed.useReplayExchange(ctx, link, network); err == nil {
			t, into.Kind, into.Name = &routed, config.Exchange, control.ReplayExchange(link.Name)
		} else if p.NeedsRoute() {
			return nil, err
		}
	}
	// As between two exchanges, CC stays as it is on the way to the replay exchange, which ignores it.
	t.link = config.NewLink(link.ID, config.Source{Endpoint: into}, config.Destination{Endpoint: into})
	t.link.TrustUserID = true
	return t, nil
}

// useReplayExchange is for a link that looks at how a message was published. The default exchange would
// replace its key, and a header that the link took on trust would let any publisher choose a key or an
// exchange that it may not use. So the messages go through an exchange that needs a permission of its own.
func (t *replayTarget) useReplayExchange(ctx context.Context, link config.Link, network amqp091.Network) error {
	exchange, queue := control.ReplayExchange(link.Name), plan.For(link).SourceQueue
	t.route = func(m *parking.Message) (*engine.Edit, error) {
		return &engine.Edit{
			Route:   engine.Route{Exchange: exchange, Key: m.Route.Key},
			Headers: []engine.Header{{Name: control.ReplayedFromHeader, Value: m.Route.Exchange}},
		}, nil
	}
	conn, err := network.Source(link, "replay").Connect(ctx)
	if err != nil {
		return err
	}
	if link.From.Declare == config.DeclareNothing {
		defer conn.Close()
		if err := conn.Exchange(ctx, exchange); err != nil {
			return fault.With(err, fmt.Sprintf("Ask the broker's owner for this fanout exchange, bound to queue %q, and for write permission on it.", queue))
		}
		return nil
	}
	t.close = func() {
		_ = conn.DeleteExchange(context.Background(), exchange) // one that is left does no harm
		conn.Close()
	}
	if err := control.DeclareReplayExchange(ctx, conn, exchange, queue); err != nil {
		t.close()
		return fault.With(fmt.Errorf("bind queue %q to a new exchange %q: %w", queue, exchange, err),
			"The queue must exist, and the user needs write permission on it and all three on the exchange.")
	}
	return nil
}

// destinationTarget does the link's work itself, and publishes to the destination. Appending to the source
// would repeat the message for every other reader of a stream. An AMQP 1.0 source may take no messages from
// the link, as a subscription takes none, and would not restore their routes.
func destinationTarget(link config.Link) (*replayTarget, error) {
	if len(link.To.Cluster.AMQP.Addresses) == 0 {
		return nil, fault.With(errors.New("a stream link is replayed to its destination, over AMQP"), "Add a uri to the destination's cluster.")
	}
	if link.To.Kind == config.SuperStream {
		return nil, fault.With(fmt.Errorf("the partitions of super stream %q at %s cannot be listed", link.To.Name, link.To.Cluster.Name),
			"Run `wanbridge check --online` for the cause.")
	}
	inspector, err := inspect.New(plan.For(link).Inspection(), inspect.NewNames(slog.New(slog.DiscardHandler)), engine.DiscardLog())
	if err != nil {
		return nil, err
	}
	t := &replayTarget{link: link, description: fmt.Sprintf("%s %q at %s", link.To.Kind, link.To.Name, link.To.Cluster.Name), close: func() {}}
	if plan.For(link).FromStream {
		t.description += ", and not into the source stream, whose other readers have had them"
	}
	t.route = func(m *parking.Message) (*engine.Edit, error) {
		if m.Reason == string(engine.ReasonUndecodable) {
			return nil, errors.New("its body is the stream's entry as it was stored, which could not be decoded")
		}
		verdict := inspector.Inspect(m.ForEngine(), t.brokers)
		if verdict.Edit == nil {
			return nil, errors.New(verdict.Detail)
		}
		if link.ForwardedAt {
			return verdict.Edit.Stamped(time.Now()), nil
		}
		return verdict.Edit, nil
	}
	return t, nil
}
