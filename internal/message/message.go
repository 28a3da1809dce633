// Package message has the types in which a message's headers and properties pass between packages. They
// are aliases of the AMQP 0-9-1 client's types, so a message is not copied on its way through a link.
package message

import amqp "github.com/rabbitmq/amqp091-go"

// Table holds headers, or the arguments of a queue, an exchange or a binding.
type Table = amqp.Table

// Publishing is a message's properties, headers and body.
type Publishing = amqp.Publishing

// TableOf converts a table of another map type, such as the file's arguments and headers, and the
// tables of that type within it.
func TableOf[T ~map[string]any](fields T) Table {
	table := make(Table, len(fields))
	for name, value := range fields {
		table[name] = fieldOf[T](value)
	}
	return table
}

func fieldOf[T ~map[string]any](value any) any {
	switch v := value.(type) {
	case T:
		return TableOf(v)
	case []any:
		list := make([]any, len(v))
		for i, element := range v {
			list[i] = fieldOf[T](element)
		}
		return list
	}
	return value
}
