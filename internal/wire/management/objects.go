package management

import (
	"context"
	"fmt"
)

// Queue is a queue or a stream.
type Queue struct {
	Name       string `json:"name"`
	Type       string `json:"type"` // classic, quorum or stream
	Durable    bool   `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Exclusive  bool   `json:"exclusive"`
	Arguments  Table  `json:"arguments"`

	// The rest are statistics. They are some five seconds old, and zero for a queue younger than that
	// or a broker that keeps none; only AMQP's counts are fit to decide a deletion.
	Messages        int        `json:"messages"` // ready and unacknowledged
	Consumers       int        `json:"consumers"`
	Policy          string     `json:"policy"`
	OperatorPolicy  string     `json:"operator_policy"`
	EffectivePolicy Table      `json:"effective_policy_definition"` // with the operator policy merged in
	ConsumerDetails []Consumer `json:"consumer_details"`            // from Client.Queue only
}

// Consumer is a subscription to a queue.
type Consumer struct {
	Tag       string `json:"consumer_tag"`
	Arguments Table  `json:"arguments"`
	Prefetch  int    `json:"prefetch_count"`
}

// Exchange is an exchange.
type Exchange struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	Durable    bool   `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Internal   bool   `json:"internal"`
	Arguments  Table  `json:"arguments"`
	Policy     string `json:"policy"`
}

// Policy is a policy or an operator policy of a vhost.
type Policy struct {
	Name       string  `json:"name"`
	Pattern    string  `json:"pattern"`
	ApplyTo    string  `json:"apply-to"`
	Priority   float64 `json:"priority"`
	Definition Table   `json:"definition"`
}

// Binding leads from an exchange to a queue or to another exchange.
type Binding struct {
	Source          string `json:"source"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"` // queue or exchange
	Key             string `json:"routing_key"`
	Arguments       Table  `json:"arguments"`
}

const (
	declaredColumns = "columns=name,type,durable,auto_delete,exclusive,internal,arguments"
	queueColumns    = declaredColumns + ",messages,consumers,policy,operator_policy,effective_policy_definition"
	bindingColumns  = "columns=source,destination,destination_type,routing_key,arguments"
	// declaredOnly is answered from the broker's metadata, so it is cheap and never out of date.
	declaredOnly = "disable_stats=true&" + declaredColumns
)

// Queues lists the queues and streams of a vhost.
func (c *Client) Queues(ctx context.Context, vhost string) ([]Queue, error) {
	return get[[]Queue](ctx, c, fmt.Sprintf("the queues of vhost %q", vhost), queueColumns, "queues", vhost)
}

// DeclaredQueues is Queues without the statistics.
func (c *Client) DeclaredQueues(ctx context.Context, vhost string) ([]Queue, error) {
	return get[[]Queue](ctx, c, fmt.Sprintf("the queues of vhost %q", vhost), declaredOnly, "queues", vhost)
}

// Queue returns a queue with its consumers.
func (c *Client) Queue(ctx context.Context, vhost, name string) (Queue, error) {
	return get[Queue](ctx, c, fmt.Sprintf("queue %q", name), queueColumns+",consumer_details", "queues", vhost, name)
}

// QueueSettings returns a queue with its policies as they are now. Those in its statistics can be ten
// seconds old, but before RabbitMQ 4.2.5 only the statistics have them.
func (c *Client) QueueSettings(ctx context.Context, vhost, name string) (Queue, error) {
	queue, err := get[Queue](ctx, c, fmt.Sprintf("queue %q", name), "disable_stats=true&"+queueColumns, "queues", vhost, name)
	if err == nil && len(queue.EffectivePolicy) == 0 {
		return c.Queue(ctx, vhost, name)
	}
	return queue, err
}

// Exchanges lists the exchanges of a vhost, the default one included.
func (c *Client) Exchanges(ctx context.Context, vhost string) ([]Exchange, error) {
	return get[[]Exchange](ctx, c, fmt.Sprintf("the exchanges of vhost %q", vhost), declaredOnly, "exchanges", vhost)
}

// Exchange returns an exchange other than the default one.
func (c *Client) Exchange(ctx context.Context, vhost, name string) (Exchange, error) {
	return get[Exchange](ctx, c, fmt.Sprintf("exchange %q", name), declaredOnly+",policy", "exchanges", vhost, name)
}

// Policies lists the policies of a vhost. Reading one by its name would take the policymaker tag.
func (c *Client) Policies(ctx context.Context, vhost string) ([]Policy, error) {
	return get[[]Policy](ctx, c, fmt.Sprintf("the policies of vhost %q", vhost), "", "policies", vhost)
}

// OperatorPolicies lists the operator policies of a vhost.
func (c *Client) OperatorPolicies(ctx context.Context, vhost string) ([]Policy, error) {
	return get[[]Policy](ctx, c, fmt.Sprintf("the operator policies of vhost %q", vhost), "", "operator-policies", vhost)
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

// ClusterName returns the name that the cluster reports to its clients.
func (c *Client) ClusterName(ctx context.Context) (string, error) {
	reply, err := get[struct {
		Name string `json:"name"`
	}](ctx, c, "the cluster's name", "", "cluster-name")
	return reply.Name, err
}
