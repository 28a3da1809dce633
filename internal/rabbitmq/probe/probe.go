// Package probe finds out what a user may do, and what kind a queue or an exchange is, without changing anything.
//
// A broker checks permission before it checks arguments. So each probe is a call with an argument that
// no broker accepts: it never takes effect, and the way in which it fails is the answer.
package probe

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const invalid = "wanbridge-probe"

// ErrDenied is the answer where the user lacks the permission.
var ErrDenied = errors.New("permission denied")

// verdict turns the failure of a probe into nil, ErrDenied, or the trouble that prevented an answer.
// A refusal that the broker fails to put into words could be either, and is no reason to hold a link back.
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

// Configure asks whether the user may declare a queue.
func Configure(ctx context.Context, conn *amqp091.Conn, queue string) error {
	return verdict(conn.Ask(ctx, queue, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, amqp.Table{amqp.QueueMessageTTLArg: invalid})
		return err
	}))
}

// Read asks whether the user may consume a queue, which need not exist.
func Read(ctx context.Context, conn *amqp091.Conn, queue string) error {
	return verdict(conn.Ask(ctx, queue, func(ch *amqp.Channel) error {
		_, err := ch.Consume(queue, "", false, false, false, false, amqp.Table{"x-priority": invalid})
		return err
	}))
}

// Bind asks whether the user may bind a queue to an exchange with a key. It takes the same
// permissions to remove a binding, even one that does not exist.
func Bind(ctx context.Context, conn *amqp091.Conn, queue, exchange, key string) error {
	return verdict(conn.Ask(ctx, queue+exchange, func(ch *amqp.Channel) error {
		return ch.QueueUnbind(queue, key, exchange, amqp.Table{invalid: rand.Text()})
	}))
}

// Write asks whether the user may publish to an exchange. The message has an expiration for which it is
// refused before it is routed. It has a connection of its own, which an alarm would block.
func Write(ctx context.Context, connector *amqp091.Connector, exchange string) (alarm string, err error) {
	return write(ctx, connector, exchange, invalid)
}

// WriteKey is Write with a routing key, which a topic permission may forbid.
func WriteKey(ctx context.Context, connector *amqp091.Connector, exchange, key string) error {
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
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		if err := ch.Publish(exchange, key, false, false, amqp.Publishing{Expiration: invalid}); err != nil {
			return err
		}
		if refusal := <-closed; refusal != nil {
			return refusal
		}
		return amqp.ErrClosed
	})
	if key == invalid && strings.Contains(reason(err), "access to topic") { // which is about the probe's key
		err = nil
	}
	return conn.Blocked(), verdict(err)
}

func reason(err error) string {
	reply, _ := errors.AsType[*amqp.Error](err)
	return cmp.Or(reply, &amqp.Error{}).Reason
}
