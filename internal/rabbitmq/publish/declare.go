package publish

import (
	"context"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// declaresAtOnce bounds the declarations that this process has under way at one cluster. A broker
// that is asked for hundreds of quorum queues at once times out on forming them, and closes connections.
const declaresAtOnce = 8

// declaring holds a semaphore for each cluster, by the name that it reports.
var declaring sync.Map

// DeclareQueue declares a durable queue with exactly these arguments.
func DeclareQueue(ctx context.Context, conn *amqp091.Conn, name string, arguments amqp.Table) error {
	if arguments[amqp.QueueTypeArg] != amqp.QueueTypeClassic {
		stored, _ := declaring.LoadOrStore(conn.Name(), semaphore.NewWeighted(declaresAtOnce))
		turns, _ := stored.(*semaphore.Weighted)
		if err := turns.Acquire(ctx, 1); err != nil {
			return fmt.Errorf("declare queue %q: %w", name, err)
		}
		defer turns.Release(1)
	}
	if err := conn.Call(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
		return err
	}); err != nil {
		return amqp091.WithPermissionRemedy(fmt.Errorf("declare queue %q: %w", name, err), "configure")
	}
	return nil
}

// DeclareFunc declares a durable queue, as DeclareQueue does.
type DeclareFunc func(ctx context.Context, conn *amqp091.Conn, name string, arguments amqp.Table) error
