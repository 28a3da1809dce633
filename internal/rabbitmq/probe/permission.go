package probe

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// ErrDenied is the answer where the user lacks the permission.
var ErrDenied = errors.New("permission denied")

// verdict turns the failure of a probe into nil, ErrDenied, or the error that prevented an answer.
// A refusal that the broker failed to encode could mean either, and must not hold a link back.
func verdict(err error) error {
	if errors.Is(err, amqp091.ErrRefusalNotEncoded) {
		return nil
	}
	switch amqp091.Code(err) {
	case amqp.AccessRefused:
		return ErrDenied
	case amqp.PreconditionFailed, amqp.NotFound, amqp.ResourceLocked:
		return nil
	}
	return err
}

// CheckConfigure asks whether the user may declare a queue.
func CheckConfigure(ctx context.Context, conn *amqp091.Conn, queue string) error {
	return verdict(conn.Ask(ctx, queue, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, amqp.Table{amqp.QueueMessageTTLArg: invalid})
		return err
	}))
}

// CheckRead asks whether the user may consume a queue, which need not exist.
func CheckRead(ctx context.Context, conn *amqp091.Conn, queue string) error {
	return verdict(conn.Ask(ctx, queue, consumeWith(queue, amqp.Table{"x-priority": invalid})))
}

// consumeWith returns a basic.consume, whose arguments must be ones that the broker refuses.
func consumeWith(queue string, arguments amqp.Table) func(*amqp.Channel) error {
	return func(ch *amqp.Channel) error {
		_, err := ch.Consume(queue, "", false, false, false, false, arguments)
		return err
	}
}

// CheckBind asks whether the user may bind a queue to an exchange with a key. It takes the same
// permissions to remove a binding, even one that does not exist.
func CheckBind(ctx context.Context, conn *amqp091.Conn, queue, exchange, key string) error {
	return verdict(conn.Ask(ctx, queue+exchange, func(ch *amqp.Channel) error {
		return ch.QueueUnbind(queue, key, exchange, amqp.Table{invalid: rand.Text()})
	}))
}

// CheckWrite asks whether the user may publish to an exchange. The message has an invalid expiration, so it is
// refused before it is routed. It uses a connection of its own, since an alarm would block that.
func CheckWrite(ctx context.Context, connector *amqp091.Connector, exchange string) (alarm string, err error) {
	return write(ctx, connector, exchange, invalid)
}

// CheckWriteKey is CheckWrite with a routing key, which a topic permission may forbid.
func CheckWriteKey(ctx context.Context, connector *amqp091.Connector, exchange, key string) error {
	_, err := write(ctx, connector, exchange, key)
	return err
}

func write(ctx context.Context, connector *amqp091.Connector, exchange, key string) (alarm string, err error) {
	conn, err := connector.Connect(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	err = conn.Call(ctx, func(ch *amqp.Channel) error {
		return amqp091.PublishAndConfirm(ch, exchange, key, amqp.Publishing{Expiration: invalid})
	})
	if key == invalid && strings.Contains(replyText(err), "access to topic") { // only the made-up key was refused
		err = nil
	}
	return conn.Blocked(), verdict(err)
}
