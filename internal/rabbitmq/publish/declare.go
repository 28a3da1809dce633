package publish

import (
	"context"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// declaresAtOnce bounds the declarations that this process has under way at one cluster. A broker
// that is asked for hundreds of quorum queues at once times out on forming them, and closes connections.
const declaresAtOnce = 8

// declareSlots holds a semaphore for each cluster, by the name that it reports.
var declareSlots sync.Map

// DeclareQueue declares a durable queue with exactly these arguments.
func DeclareQueue(ctx context.Context, conn *amqp091.Conn, name string, arguments amqp.Table) error {
	if arguments[amqp.QueueTypeArg] != amqp.QueueTypeClassic {
		stored, _ := declareSlots.LoadOrStore(conn.Name(), semaphore.NewWeighted(declaresAtOnce))
		slots, _ := stored.(*semaphore.Weighted)
		if err := slots.Acquire(ctx, 1); err != nil {
			return fmt.Errorf("declare queue %q: %w", name, err)
		}
		defer slots.Release(1)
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

// DeclareLike declares a queue with another queue's type and arguments, and returns the arguments that it used.
// If the broker refuses them, it declares the queue with only the type, and returns the refusal too.
func DeclareLike(ctx context.Context, conn *amqp091.Conn, declare DeclareFunc, name, queueType string, like config.Table) (used amqp.Table, refusal, err error) {
	all, typeOnly := amqp091.Table(like), amqp.Table{}
	if queueType != "" && queueType != amqp.QueueTypeClassic { // an old broker tells "classic" from no type
		all[amqp.QueueTypeArg], typeOnly[amqp.QueueTypeArg] = queueType, queueType
	}
	err = declare(ctx, conn, name, all)
	if code := amqp091.Code(err); (code == amqp.AccessRefused || code == amqp.PreconditionFailed) && len(all) > len(typeOnly) {
		return typeOnly, err, declare(ctx, conn, name, typeOnly)
	}
	return all, nil, err
}
