package control

import (
	"maps"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// noDelays keep a quorum queue of RabbitMQ 4.3 from hiding the messages that it gets back, or that a consumer on a dead
// node holds. The lower of argument and policy wins, and a least delay of 0 is none. Earlier versions ignore both.
var noDelays = amqp.Table{"x-delayed-retry-min": int64(0), "x-consumer-disconnected-timeout": int64(0)}

// withNoDelays adds them to the arguments of a link's own quorum queue. It leaves out the two that hold no
// messages, which replicas of every version declare again and again, and must find unchanged.
func withNoDelays(name string, arguments amqp.Table) amqp.Table {
	link, _, _ := strings.Cut(strings.TrimPrefix(name, Prefix), ".")
	if !strings.HasPrefix(name, Prefix) || arguments[amqp.QueueTypeArg] != amqp.QueueTypeQuorum || name == OriginQueue(link) || name == ActiveQueue(link) {
		return arguments
	}
	all := maps.Clone(noDelays)
	maps.Copy(all, arguments)
	return all
}

// lacksNoDelays reports whether a declaration failed because the queue was made without them.
func lacksNoDelays(err error) bool {
	for name := range noDelays {
		if strings.Contains(amqp091.Reason(err), "inequivalent arg '"+name+"'") {
			return true
		}
	}
	return false
}
