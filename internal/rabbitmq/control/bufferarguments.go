package control

import (
	"maps"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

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
