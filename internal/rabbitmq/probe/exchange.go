package probe

import (
	"cmp"
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const alternateArgument = "alternate-exchange"

// ExchangeTraits are the ways in which binding an exchange changes what others get from it.
type ExchangeTraits struct {
	Missing   bool
	Type      string // empty if unknown
	Alternate string // its alternate exchange, if one is seen
}

// Exchange describes an exchange, by the management API or else, with configure permission, over AMQP.
func Exchange(ctx context.Context, conn *amqp091.Conn, dialer *dial.Dialer, at config.Endpoint) ExchangeTraits {
	if traits, ok := ask(ctx, dialer, at.Cluster, func(ctx context.Context, api *management.Client) (ExchangeTraits, error) {
		exchange, err := api.Exchange(ctx, at.VHost, at.Name)
		if err != nil {
			return ExchangeTraits{}, err
		}
		alternate, _ := exchange.Arguments[alternateArgument].(string)
		if alternate != "" || exchange.Policy == "" {
			return ExchangeTraits{Type: exchange.Type, Alternate: alternate}, nil
		}
		policies, err := api.Policies(ctx, at.VHost)
		for _, policy := range policies {
			if policy.Name == exchange.Policy {
				alternate, _ = policy.Definition[alternateArgument].(string)
			}
		}
		return ExchangeTraits{Type: exchange.Type, Alternate: alternate}, err
	}); ok {
		return traits
	}
	if amqp091.Code(conn.Exchange(ctx, at.Name)) == amqp.NotFound {
		return ExchangeTraits{Missing: true}
	}
	return readExchange(ctx, conn, at.Name)
}

// ExchangeType returns an exchange's type, or "" if the management API does not show it.
func ExchangeType(ctx context.Context, dialer *dial.Dialer, at config.Endpoint) string {
	kind, _ := ask(ctx, dialer, at.Cluster, func(ctx context.Context, api *management.Client) (string, error) {
		exchange, err := api.Exchange(ctx, at.VHost, at.Name)
		return exchange.Type, err
	})
	return kind
}

// readExchange works as readDeclaration does. No broker accepts a number as an alternate exchange.
func readExchange(ctx context.Context, conn *amqp091.Conn, name string) (traits ExchangeTraits) {
	flags := map[string]bool{"durable": true, "auto_delete": false, "internal": false}
	for range 2 + len(flags) {
		kind := cmp.Or(traits.Type, amqp.ExchangeTopic)
		setting, value := Difference(conn.Ask(ctx, name, func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(name, kind, flags["durable"], flags["auto_delete"], flags["internal"], false, amqp.Table{alternateArgument: int32(0)})
		}))
		switch _, isFlag := flags[setting]; {
		case setting == "type" && value != "":
			if traits.Type = value; traits.Unfit() != nil {
				return traits
			}
		case isFlag:
			flags[setting] = !flags[setting]
		case setting == alternateArgument:
			return ExchangeTraits{Type: kind, Alternate: value}
		default:
			return traits
		}
	}
	return traits
}

// Unfit says why a link cannot take copies from an exchange by binding to it.
func (t ExchangeTraits) Unfit() error {
	const drain = " If the link has run before, first set `draining: true` to unbind its buffer."
	switch t.Type {
	case "x-consistent-hash", "x-modulus-hash", "x-random", "x-local-random":
		return fault.With(fmt.Errorf("an %s exchange shares its messages out, so the link would take some away from the local queues", t.Type),
			"Link the exchange in front of it, or put a fanout exchange there."+drain)
	case "x-recent-history", "x-lvc":
		return fault.With(fmt.Errorf("an %s exchange repeats old messages to each new binding, which would cross as unflagged duplicates", t.Type),
			"Link the exchange in front of it, or bind a topic exchange to it and link that."+drain)
	}
	return nil
}
