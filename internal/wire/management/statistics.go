package management

import (
	"context"
	"fmt"
)

// HasStatistics reports whether an answer of Client.Queue came from a broker that keeps statistics. One
// that does not lists no consumers, and before RabbitMQ 4.2.5 no policy, whatever the queue has.
func (q Queue) HasStatistics() bool { return q.ConsumerDetails != nil }

// Delayed counts the messages that delayed retry hides in a queue; nil if the broker has no such figure.
func (c *Client) Delayed(ctx context.Context, vhost, name string) (*int, error) {
	reply, err := get[struct {
		Delayed *int `json:"messages_delayed"`
	}](ctx, c, fmt.Sprintf("queue %q", name), "columns=name,messages_delayed", "queues", vhost, name)
	return reply.Delayed, err
}
