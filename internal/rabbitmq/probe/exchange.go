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

// ExchangeInfo holds the settings by which binding an exchange changes what its other queues receive.
type ExchangeInfo struct {
	Missing   bool
	Type      string // empty if unknown
	Alternate string // its alternate exchange, if one is seen
}

// Exchange describes an exchange, by the management API or else, with configure permission, over AMQP.
func Exchange(ctx context.Context, conn *amqp091.Conn, dialer *dial.Dialer, at config.Endpoint) ExchangeInfo {
	if info, ok := askAPI(ctx, dialer, at.Cluster, func(ctx context.Context, api *management.Client) (ExchangeInfo, error) {
		exchange, err := api.Exchange(ctx, at.VHost, at.Name)
		if err != nil {
			return ExchangeInfo{}, err
		}
		alternate, _ := exchange.Arguments[alternateArgument].(string)
		if alternate != "" || exchange.Policy == "" {
			return ExchangeInfo{Type: exchange.Type, Alternate: alternate}, nil
		}
		policies, err := api.Policies(ctx, at.VHost)
		for _, policy := range policies {
			if policy.Name == exchange.Policy {
				alternate, _ = policy.Definition[alternateArgument].(string)
			}
		}
		return ExchangeInfo{Type: exchange.Type, Alternate: alternate}, err
	}); ok {
		return info
	}
	if amqp091.Code(conn.Exchange(ctx, at.Name)) == amqp.NotFound {
		return ExchangeInfo{Missing: true}
	}
	return readExchange(ctx, conn, at.Name)
}

// ExchangeType returns an exchange's type, or "" if the management API does not show it.
func ExchangeType(ctx context.Context, dialer *dial.Dialer, at config.Endpoint) string {
	kind, _ := askAPI(ctx, dialer, at.Cluster, func(ctx context.Context, api *management.Client) (string, error) {
		exchange, err := api.Exchange(ctx, at.VHost, at.Name)
		return exchange.Type, err
	})
	return kind
}

// readExchange declares an exchange again with a number as its alternate exchange, which no broker accepts.
// The refusal names the first setting that differs, and its value, so each try gets one setting further.
func readExchange(ctx context.Context, conn *amqp091.Conn, name string) (info ExchangeInfo) {
	flags := map[string]bool{"durable": true, "auto_delete": false, "internal": false}
	for range 2 + len(flags) {
		kind := cmp.Or(info.Type, amqp.ExchangeTopic)
		setting, value := InequivalentArg(conn.Ask(ctx, name, func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(name, kind, flags["durable"], flags["auto_delete"], flags["internal"], false, amqp.Table{alternateArgument: int32(0)})
		}))
		switch _, isFlag := flags[setting]; {
		case setting == "type" && value != "":
			if info.Type = value; info.CheckAsSource() != nil {
				return info
			}
		case isFlag:
			flags[setting] = !flags[setting]
		case setting == alternateArgument:
			return ExchangeInfo{Type: kind, Alternate: value}
		default:
			return info
		}
	}
	return info
}

// CheckAsSource says why a link cannot take copies from an exchange by binding to it.
func (e ExchangeInfo) CheckAsSource() error {
	const drain = " If the link has run before, first set `draining: true` to unbind its buffer."
	switch e.Type {
	case "x-consistent-hash", "x-modulus-hash", "x-random", "x-local-random":
		return fault.With(fmt.Errorf("an %s exchange shares its messages out, so the link would take some away from the local queues", e.Type),
			"Link the exchange in front of it, or put a fanout exchange there."+drain)
	case "x-recent-history", "x-lvc":
		return fault.With(fmt.Errorf("an %s exchange repeats old messages to each new binding, which would cross as unflagged duplicates", e.Type),
			"Link the exchange in front of it, or bind a topic exchange to it and link that."+drain)
	}
	return nil
}
