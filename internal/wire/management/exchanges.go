package management

import (
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
)

const bindingColumns = "columns=source,destination,destination_type,routing_key,arguments"

type Exchange struct {
	Name      string `json:"name"`
	Type      string `json:"type"`
	Internal  bool   `json:"internal"`
	Arguments Table  `json:"arguments"`
	Policy    string `json:"policy"`
}

// Binding leads from an exchange to a queue or to another exchange.
type Binding struct {
	Source          string `json:"source"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"` // queue or exchange
	Key             string `json:"routing_key"`
	Arguments       Table  `json:"arguments"`
}

// MatchArguments returns a copy of the arguments as a headers exchange reads them. The API shows a void value,
// which matches any header of that name, as the string "undefined". That string is taken for void,
// which can only match more.
func (b Binding) MatchArguments() config.Table {
	arguments := make(config.Table, len(b.Arguments))
	for name, value := range b.Arguments {
		if value == "undefined" {
			value = nil
		}
		arguments[name] = value
	}
	return arguments
}

// Exchanges lists the exchanges of a vhost, the default one included.
func (c *Client) Exchanges(ctx context.Context, vhost string) ([]Exchange, error) {
	return get[[]Exchange](ctx, c, fmt.Sprintf("the exchanges of vhost %q", vhost), declaredOnly, "exchanges", vhost)
}

// Exchange returns an exchange other than the default one.
func (c *Client) Exchange(ctx context.Context, vhost, name string) (Exchange, error) {
	return get[Exchange](ctx, c, fmt.Sprintf("exchange %q", name), declaredOnly+",policy", "exchanges", vhost, name)
}

// ExchangeBindings lists the bindings that lead from an exchange. One that does not exist has none.
func (c *Client) ExchangeBindings(ctx context.Context, vhost, exchange string) ([]Binding, error) {
	what := fmt.Sprintf("the bindings of exchange %q", exchange)
	return get[[]Binding](ctx, c, what, bindingColumns, "exchanges", vhost, exchange, "bindings", "source")
}

// QueueBindings lists the bindings that lead to a queue, that of the default exchange included.
func (c *Client) QueueBindings(ctx context.Context, vhost, queue string) ([]Binding, error) {
	return get[[]Binding](ctx, c, fmt.Sprintf("the bindings of queue %q", queue), bindingColumns, "queues", vhost, queue, "bindings")
}
