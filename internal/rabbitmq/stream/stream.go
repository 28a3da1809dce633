// Package stream reads a stream for a link, over RabbitMQ's stream protocol. A Mirror copies it into another
// stream exactly once, and a Forwarder sends it to a queue or an exchange at least once. Both keep the link's
// position in the source stream, as stored offsets; names.go lists them.
package stream

import (
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Link is a link of the file, with what its plan has decided about its ends.
type Link struct {
	Config      config.Link
	Partitioned bool // the source is a super stream
	Mirrored    bool // the source is copied into a stream, or partition by partition into a super stream
}

// Options are what a Mirror or a Forwarder is made of.
type Options struct {
	Link    config.Link
	Network amqp091.Network
	Control *control.ControlQueues // the lease and the link's other queues, which the stream protocol cannot reach
	Journal engine.Reporter
	// Links returns the links of the file and those that run, as they are now. They tell a link that
	// was renamed from one that shares this one's ends.
	Links func() []Link
}
