package control

import (
	"context"
	"fmt"
	"maps"
	"math"
	"strings"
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

// demandMarkerLife lets a demand marker that no link uses any more go by itself.
const demandMarkerLife = 24 * time.Hour

// DemandMarkerArguments are those of a DemandMarkerQueue.
func DemandMarkerArguments() amqp.Table {
	arguments := ClassicArguments()
	arguments[amqp.QueueTTLArg], arguments[amqp.QueueMaxLenArg] = demandMarkerLife.Milliseconds(), int64(0)
	return arguments
}

// BufferArguments are those with which a link declares its buffer.
func BufferArguments(link config.Link) amqp.Table {
	arguments := QueueArguments(link)
	maps.Copy(arguments, bufferLimits(link))
	maps.Copy(arguments, amqp091.Table(link.From.Arguments))
	return arguments
}

// BufferPolicy is the definition of a policy that gives a buffer the limits that the file asks for.
func BufferPolicy(link config.Link) amqp.Table {
	definition := amqp.Table{}
	for argument, value := range bufferLimits(link) {
		definition[strings.TrimPrefix(argument, "x-")] = value
	}
	return definition
}

func bufferLimits(link config.Link) amqp.Table {
	settings, limits := link.Buffer, amqp.Table{}
	for argument, n := range map[string]int64{
		amqp.QueueMessageTTLArg:  settings.MessageTTL.Milliseconds(),
		amqp.QueueMaxLenArg:      settings.MaxLength,
		amqp.QueueMaxLenBytesArg: settings.MaxBytes,
	} {
		if n > 0 {
			limits[argument] = n
		}
	}
	if settings.Overflow != "" {
		limits[amqp.QueueOverflowArg] = settings.Overflow
	}
	if settings.DeadLetterExchange != nil {
		limits["x-dead-letter-exchange"] = *settings.DeadLetterExchange
	}
	return limits
}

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

// Purge discards the waiting messages of a queue, which need not exist, and counts them.
func Purge(ctx context.Context, conn *amqp091.Conn, queue string) (purged int, err error) {
	err = conn.Call(ctx, func(ch *amqp.Channel) (err error) {
		purged, err = ch.QueuePurge(queue, false)
		return err
	})
	if err != nil && !amqp091.IsNotFound(err) {
		return 0, amqp091.WithPermissionRemedy(fmt.Errorf("purge queue %q: %w", queue, err), "read")
	}
	return purged, nil
}

// DeleteQueues deletes queues, which need not exist, in the order given. Their markers go first, or the link would report a loss.
func DeleteQueues(ctx context.Context, conn *amqp091.Conn, queues ...string) error {
	if err := ClearMarkers(ctx, conn, queues...); amqp091.IgnoreChannelError(err) != nil {
		return err
	}
	for _, queue := range queues {
		if err := conn.DeleteQueue(ctx, queue, false, false); err != nil {
			return amqp091.WithPermissionRemedy(fmt.Errorf("delete queue %q: %w", queue, err), "configure")
		}
	}
	return nil
}

// Peek returns the first message of a queue, and leaves it there. Unlike a depth of 0, an empty answer
// is never that of a quorum queue without a leader.
func Peek(ctx context.Context, conn *amqp091.Conn, queue string) (message amqp.Delivery, ok bool, err error) {
	err = conn.Browse(ctx, func(ch *amqp.Channel) (err error) {
		message, ok, err = ch.Get(queue, false)
		return err
	})
	return message, ok, err
}

// DeclareReplayExchange declares an auto-delete fanout exchange that leads to a queue.
func DeclareReplayExchange(ctx context.Context, conn *amqp091.Conn, exchange, queue string) error {
	return conn.Call(ctx, func(ch *amqp.Channel) error {
		if err := ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, true, false, false, amqp.Table{"x-internal-purpose": "wanbridge"}); err != nil {
			return err
		}
		return ch.QueueBind(queue, "", exchange, false, nil)
	})
}
