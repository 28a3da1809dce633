// Package message has the types in which a message's headers and properties pass between packages. They
// are aliases of the AMQP 0-9-1 client's types, so a message is not copied on its way through a link.
package message

import amqp "github.com/rabbitmq/amqp091-go"

// Table holds headers, or the arguments of a queue, an exchange or a binding.
type Table = amqp.Table

// Publishing is a message's properties, headers and body.
type Publishing = amqp.Publishing
