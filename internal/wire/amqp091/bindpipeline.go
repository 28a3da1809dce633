package amqp091

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// BindPipeline sends bindings on a channel of its own, and waits for no answer. So nothing says whether
// a binding was made. A refusal closes the pipeline, and is no other call's error.
type BindPipeline struct {
	conn *Conn
	ch   *amqp.Channel
}

// BindPipeline returns a pipeline, or nil if the broker has no channel to spare. The connection must be as for Bind.
func (c *Conn) BindPipeline(ctx context.Context) *BindPipeline {
	if c.spareChannels() < 2 {
		return nil
	}
	c.socket.unwrapBindings()
	ch, err := c.OpenChannel(ctx)
	if err != nil {
		return nil // the connection's other calls report it
	}
	return &BindPipeline{c, ch}
}

// Bind fails only if the pipeline is closed.
func (p *BindPipeline) Bind(queue string, b Binding) error {
	return p.ch.QueueBind(queue, b.Key, b.Exchange, true, b.wrapped())
}

// Await returns when the broker has dealt with all that was sent. The pipeline may be nil.
func (p *BindPipeline) Await(ctx context.Context) {
	if p != nil {
		_ = p.conn.Guard(ctx, func() error { return p.ch.Qos(0, 0, false) }) // a failure closes the pipeline
	}
}

// OpenOn reports whether the pipeline, which may be nil, is open on a connection.
func (p *BindPipeline) OpenOn(conn *Conn) bool { return p != nil && p.conn == conn && !p.ch.IsClosed() }

// Close frees the channel. The pipeline may be nil.
func (p *BindPipeline) Close(ctx context.Context) {
	if p != nil {
		_ = p.conn.Guard(ctx, p.ch.Close) // it is unusable however this goes
	}
}
