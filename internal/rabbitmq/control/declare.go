package control

import (
	"context"
	"maps"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// noDelays keep a quorum queue of RabbitMQ 4.3 from hiding the messages that it gets back, or that a consumer on a dead
// node holds. The lower of argument and policy wins, and a minimum delay of 0 is no delay. Earlier versions ignore both.
var noDelays = amqp.Table{"x-delayed-retry-min": int64(0), "x-consumer-disconnected-timeout": int64(0)}

// withNoDelays adds noDelays to the arguments of a link's own quorum queue. It leaves out the origin and active
// queues: they hold no messages, and replicas of every version declare them again and again, and must find them unchanged.
func withNoDelays(name string, arguments amqp.Table) amqp.Table {
	link, _, _ := strings.Cut(strings.TrimPrefix(name, Prefix), ".")
	if !strings.HasPrefix(name, Prefix) || arguments[amqp.QueueTypeArg] != amqp.QueueTypeQuorum || name == OriginQueue(link) || name == ActiveQueue(link) {
		return arguments
	}
	all := maps.Clone(noDelays)
	maps.Copy(all, arguments)
	return all
}

// lacksNoDelays reports whether a declaration failed because the queue exists without noDelays.
func lacksNoDelays(err error) bool {
	for name := range noDelays {
		if strings.Contains(amqp091.Reason(err), "inequivalent arg '"+name+"'") {
			return true
		}
	}
	return false
}

// Declare declares a durable queue. One of a link's own gets noDelays, unless it already exists without them.
func Declare(ctx context.Context, conn *amqp091.Conn, name string, arguments amqp.Table) error {
	err := publish.DeclareQueue(ctx, conn, name, withNoDelays(name, arguments))
	if lacksNoDelays(err) {
		return publish.DeclareQueue(ctx, conn, name, arguments)
	}
	return err
}

// HasNoDelays reports whether one of a link's queues was made with noDelays.
func HasNoDelays(ctx context.Context, conn *amqp091.Conn, name string, arguments amqp.Table) bool {
	return publish.DeclareQueue(ctx, conn, name, withNoDelays(name, arguments)) == nil
}
