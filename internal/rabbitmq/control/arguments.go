package control

import (
	"maps"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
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
