package amqp091

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Exchange is an exchange as it is declared.
type Exchange struct {
	Name, Type                    string
	Durable, AutoDelete, Internal bool
	Arguments                     amqp.Table
}

// DeclareExchange declares an exchange. RabbitMQ 3 closes the connection if it does not know the type.
func (c *Conn) DeclareExchange(ctx context.Context, x Exchange) error {
	if err := c.Call(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(x.Name, x.Type, x.Durable, x.AutoDelete, x.Internal, false, x.Arguments)
	}); err != nil {
		return WithPermissionRemedy(fmt.Errorf("declare exchange %q: %w", x.Name, err), "configure")
	}
	return nil
}
