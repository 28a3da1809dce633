package management

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
)

const bindingColumns = "columns=source,destination,destination_type,routing_key,arguments"

type Exchange struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	Durable    bool   `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Internal   bool   `json:"internal"`
	Arguments  Table  `json:"arguments"`
	Policy     string `json:"policy"`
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

const exchangeQuery = declaredOnly + ",policy"

// Exchanges lists the exchanges of a vhost, the default one included.
func (c *Client) Exchanges(ctx context.Context, vhost string) ([]Exchange, error) {
	return get[[]Exchange](ctx, c, fmt.Sprintf("the exchanges of vhost %q", vhost), target(exchangeQuery, "exchanges", vhost))
}

// Exchange returns an exchange other than the default one.
func (c *Client) Exchange(ctx context.Context, vhost, name string) (Exchange, error) {
	return getItem(ctx, c, fmt.Sprintf("exchange %q", name), target(exchangeQuery, "exchanges", vhost, name), target(exchangeQuery, "exchanges", vhost),
		func(all *[]Exchange) (Exchange, bool) {
			if i := slices.IndexFunc(*all, func(x Exchange) bool { return x.Name == name }); i >= 0 {
				return (*all)[i], true
			}
			return Exchange{}, false
		})
}

// vhostBindings are all the bindings of a vhost, by each of their ends.
type vhostBindings struct{ fromExchange, toQueue map[string][]Binding }

// UnmarshalJSON implements json.Unmarshaler.
func (v *vhostBindings) UnmarshalJSON(data []byte) error {
	var all []Binding
	err := json.Unmarshal(data, &all)
	*v = vhostBindings{map[string][]Binding{}, map[string][]Binding{}}
	for _, b := range all {
		if v.fromExchange[b.Source] = append(v.fromExchange[b.Source], b); b.DestinationType == "queue" {
			v.toQueue[b.Destination] = append(v.toQueue[b.Destination], b)
		}
	}
	return err
}

// Bindings lists all the bindings of a vhost, those of the default exchange included.
func (c *Client) Bindings(ctx context.Context, vhost string) ([]Binding, error) {
	reply, err := get[vhostBindings](ctx, c, fmt.Sprintf("the bindings of vhost %q", vhost), target(bindingColumns, "bindings", vhost))
	var all []Binding
	for _, exchange := range slices.Sorted(maps.Keys(reply.fromExchange)) {
		all = append(all, reply.fromExchange[exchange]...)
	}
	return all, err
}

// ExchangeBindings lists the bindings that lead from an exchange. One that does not exist has none.
func (c *Client) ExchangeBindings(ctx context.Context, vhost, exchange string) ([]Binding, error) {
	return getItem(ctx, c, fmt.Sprintf("the bindings of exchange %q", exchange),
		target(bindingColumns, "exchanges", vhost, exchange, "bindings", "source"), target(bindingColumns, "bindings", vhost),
		func(all *vhostBindings) ([]Binding, bool) { return all.fromExchange[exchange], true })
}

// QueueBindings lists the bindings that lead to a queue, that of the default exchange included.
func (c *Client) QueueBindings(ctx context.Context, vhost, queue string) ([]Binding, error) {
	return getItem(ctx, c, fmt.Sprintf("the bindings of queue %q", queue),
		target(bindingColumns, "queues", vhost, queue, "bindings"), target(bindingColumns, "bindings", vhost),
		func(all *vhostBindings) ([]Binding, bool) { return all.toQueue[queue], true })
}
