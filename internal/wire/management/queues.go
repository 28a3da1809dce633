package management

import (
	"context"
	"fmt"
	"maps"
)

const (
	declaredColumns = "columns=name,type,durable,auto_delete,exclusive,internal,arguments" // of exchanges too
	queueColumns    = declaredColumns + ",messages,consumers,policy,operator_policy,effective_policy_definition"
	// declaredOnly is answered from the broker's metadata, so it is cheap and never out of date.
	declaredOnly = "disable_stats=true&" + declaredColumns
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
}

// HasStatistics reports whether an answer of Client.Queue came from a broker that keeps statistics. One
// that does not lists no consumers, and before RabbitMQ 4.2.5 no policy, whatever the queue has.
func (q Queue) HasStatistics() bool { return q.ConsumerDetails != nil }

// Queues lists the queues and streams of a vhost.
func (c *Client) Queues(ctx context.Context, vhost string) ([]Queue, error) {
	return get[[]Queue](ctx, c, fmt.Sprintf("the queues of vhost %q", vhost), target(queueColumns, "queues", vhost))
}

// DeclaredQueues is Queues without the statistics.
func (c *Client) DeclaredQueues(ctx context.Context, vhost string) ([]Queue, error) {
	return get[[]Queue](ctx, c, fmt.Sprintf("the queues of vhost %q", vhost), target(declaredOnly, "queues", vhost))
}

// Queue returns a queue with its consumers.
func (c *Client) Queue(ctx context.Context, vhost, name string) (Queue, error) {
	return c.queue(ctx, queueColumns+",consumer_details", vhost, name)
}

// queue copies the tables of the shared reply, since callers adjust them.
func (c *Client) queue(ctx context.Context, query, vhost, name string) (Queue, error) {
	queue, err := get[Queue](ctx, c, fmt.Sprintf("queue %q", name), target(query, "queues", vhost, name))
	queue.Arguments, queue.EffectivePolicy = maps.Clone(queue.Arguments), maps.Clone(queue.EffectivePolicy)
	return queue, err
}

// QueueSettings returns a queue with its policies as they are now. Those in its statistics can be ten
// seconds old, but before RabbitMQ 4.2.5 only the statistics have them.
func (c *Client) QueueSettings(ctx context.Context, vhost, name string) (Queue, error) {
	queue, err := c.queue(ctx, "disable_stats=true&"+queueColumns, vhost, name)
	if err == nil && len(queue.EffectivePolicy) == 0 {
		return c.Queue(ctx, vhost, name)
	}
	return queue, err
}

// Delayed counts the messages that delayed retry hides in a queue; nil if the broker has no such figure.
func (c *Client) Delayed(ctx context.Context, vhost, name string) (*int, error) {
	reply, err := get[struct {
		Delayed *int `json:"messages_delayed"`
	}](ctx, c, fmt.Sprintf("queue %q", name), target("columns=name,messages_delayed", "queues", vhost, name))
	return reply.Delayed, err
}
