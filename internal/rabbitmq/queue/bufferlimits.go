package queue

import (
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// BufferArguments are those with which a link declares its buffer.
func BufferArguments(link config.Link) amqp.Table { return newBuffer(&Home{link: link}).arguments() }

// BufferPolicy is the definition of a policy that gives a buffer the limits that the file asks for.
func BufferPolicy(link config.Link) amqp.Table {
	definition := amqp.Table{}
	for argument, value := range newBuffer(&Home{link: link}).limits() {
		definition[strings.TrimPrefix(argument, "x-")] = value
	}
	return definition
}
