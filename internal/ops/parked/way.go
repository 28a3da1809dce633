package parked

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// way is how a link's parked messages get their second try.
type way struct {
	link        config.Link // whose destination they are published to
	description string
	brokers     engine.Brokers
	route       func(m *Message) (*engine.Edit, error)
	close       func()
}

func (w *way) edit(m *Message) (*engine.Edit, error) {
	if m.Damage != nil {
		return nil, m.Damage
	}
	return w.route(m)
}

func findWay(ctx context.Context, link config.Link, network amqp091.Network) (*way, error) {
	if link.From.Kind == config.Stream {
		return pastStream(link)
	}
	queue := control.SourceQueue(link)
	into := config.Endpoint{Cluster: link.From.Cluster, VHost: link.From.VHost, Kind: config.Queue, Name: queue, Declare: config.DeclareNothing}
	w := &way{
		description: fmt.Sprintf("queue %q at %s", queue, link.From.Cluster.Name),
		route:       func(*Message) (*engine.Edit, error) { return &engine.Edit{Route: engine.Route{Key: queue}}, nil },
		close:       func() {},
	}
	// A link that only records the route in headers does without it, where the user may not make the exchange.
	if routes := link.To.Kind == config.Exchange || link.Filter != ""; routes || plan.For(link).KeepsOriginalRoute() {
		routed := *w
		if err := routed.keepRouting(ctx, link, network); err == nil {
			w, into.Kind, into.Name = &routed, config.Exchange, control.ReplayExchange(link.Name)
		} else if routes {
			return nil, err
		}
	}
	// As between two exchanges, CC stays as it is on the way to the replay exchange, which ignores it.
	w.link = config.NewLink(link.ID, config.Source{Endpoint: into}, config.Destination{Endpoint: into})
	w.link.TrustUserID = true
	return w, nil
}

// keepRouting is for a link that looks at how a message was published. The default exchange would
// replace its key, and a header that the link took on trust would let any publisher choose a key or an
// exchange that it may not use. So the messages go through an exchange that needs a permission of its own.
func (w *way) keepRouting(ctx context.Context, link config.Link, network amqp091.Network) error {
	exchange, queue := control.ReplayExchange(link.Name), control.SourceQueue(link)
	w.route = func(m *Message) (*engine.Edit, error) {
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
	w.close = func() {
		_ = conn.Call(context.Background(), func(ch *amqp.Channel) error { return ch.ExchangeDelete(exchange, false, false) }) // one that is left does no harm
		conn.Close()
	}
	if err := conn.Call(ctx, func(ch *amqp.Channel) error {
		if err := ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, true, false, false, amqp.Table{"x-internal-purpose": "wanbridge"}); err != nil {
			return err
		}
		return ch.QueueBind(queue, "", exchange, false, nil)
	}); err != nil {
		w.close()
		return fault.With(fmt.Errorf("bind queue %q to a new exchange %q: %w", queue, exchange, err),
			"The queue must exist, and the user needs write permission on it and all three on the exchange.")
	}
	return nil
}

// pastStream does the link's work itself, and publishes to the destination. Appending to the source
// would repeat the message for every other reader of the stream.
func pastStream(link config.Link) (*way, error) {
	if len(link.To.Cluster.AMQP.Addresses) == 0 {
		return nil, fault.With(errors.New("a stream link is replayed to its destination, over AMQP"), "Add a uri to the destination's cluster.")
	}
	if link.To.Kind == config.SuperStream {
		return nil, fault.With(fmt.Errorf("the partitions of super stream %q at %s cannot be listed", link.To.Name, link.To.Cluster.Name),
			"Run `wanbridge check --online` for the cause.")
	}
	inspector, err := inspect.New(plan.For(link).Inspection(), inspect.NewNames(slog.New(slog.DiscardHandler)), silent{})
	if err != nil {
		return nil, err
	}
	w := &way{
		link:        link,
		description: fmt.Sprintf("%s %q at %s, and not into the source stream, whose other readers have had them", link.To.Kind, link.To.Name, link.To.Cluster.Name),
		close:       func() {},
	}
	w.route = func(m *Message) (*engine.Edit, error) {
		if m.Reason == string(engine.ReasonUndecodable) {
			return nil, errors.New("its body is the stream's entry as it was stored, which could not be decoded")
		}
		verdict := inspector.Inspect(restored{m}, w.brokers)
		if verdict.Edit == nil {
			return nil, errors.New(verdict.Detail)
		}
		return verdict.Edit, nil
	}
	return w, nil
}
