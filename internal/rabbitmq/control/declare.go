package control

import (
	"context"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// QueueArguments are those of a durable queue that a link makes for itself.
func QueueArguments(link config.Link) amqp.Table {
	arguments := ClassicArguments()
	if link.Buffer.QueueType != amqp.QueueTypeClassic {
		arguments[amqp.QueueTypeArg] = amqp.QueueTypeQuorum
		// Otherwise 21 reconnects discard messages. -1 would mean no limit on 4.x, but none allowed on 3.x.
		arguments["x-delivery-limit"] = int64(math.MaxInt32)
	}
	return arguments
}

// ClassicArguments are the arguments of a classic queue that Federation's wildcard policies leave alone.
func ClassicArguments() amqp.Table {
	return amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic, "x-internal-purpose": "wanbridge"}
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

// demandMarkerLife lets a demand marker that no link uses any more go by itself.
const demandMarkerLife = 24 * time.Hour

// DemandMarkerArguments are those of a DemandMarkerQueue.
func DemandMarkerArguments() amqp.Table {
	arguments := ClassicArguments()
	arguments[amqp.QueueTTLArg], arguments[amqp.QueueMaxLenArg] = demandMarkerLife.Milliseconds(), int64(0)
	return arguments
}
