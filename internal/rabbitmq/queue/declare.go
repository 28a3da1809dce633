package queue

import (
	"context"
	"fmt"
	"math"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// OwnArguments are those of a durable queue that a link makes for itself.
func OwnArguments(link config.Link) amqp.Table {
	arguments := markedAsOurs()
	if link.Buffer.QueueType != amqp.QueueTypeClassic {
		arguments[amqp.QueueTypeArg] = amqp.QueueTypeQuorum
		// Otherwise 21 reconnects discard messages. -1 would mean no limit on 4.x, but none allowed on 3.x.
		arguments["x-delivery-limit"] = int64(math.MaxInt32)
	}
	return arguments
}

// markedAsOurs are the arguments of a classic queue that Federation's wildcard policies leave alone.
func markedAsOurs() amqp.Table {
	return amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic, "x-internal-purpose": "wanbridge"}
}

// declaresAtOnce bounds the declarations that this process has under way at one cluster. A broker
// that is asked for hundreds of quorum queues at once times out on forming them, and closes connections.
const declaresAtOnce = 8

// declaring holds a semaphore for each cluster, by the name that it reports.
var declaring sync.Map

// Declare declares a durable queue.
func Declare(ctx context.Context, conn *amqp091.Conn, name string, arguments amqp.Table) error {
	if arguments[amqp.QueueTypeArg] != amqp.QueueTypeClassic {
		stored, _ := declaring.LoadOrStore(conn.Name(), semaphore.NewWeighted(declaresAtOnce))
		turns, _ := stored.(*semaphore.Weighted)
		if err := turns.Acquire(ctx, 1); err != nil {
			return fmt.Errorf("declare queue %q: %w", name, err)
		}
		defer turns.Release(1)
	}
	err := declareExactly(ctx, conn, name, withNoDelays(name, arguments))
	if lacksNoDelays(err) {
		err = declareExactly(ctx, conn, name, arguments)
	}
	if err != nil {
		return advise(fmt.Errorf("declare queue %q: %w", name, err), "configure")
	}
	return nil
}

func declareExactly(ctx context.Context, conn *amqp091.Conn, name string, arguments amqp.Table) error {
	return conn.Call(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
		return err
	})
}

// advise adds the remedy to a broker's refusal of the named permission.
func advise(err error, permission string) error {
	if amqp091.Code(err) == amqp.AccessRefused {
		return fault.With(err, "Grant the user "+permission+" permission on it; `wanbridge check --online` lists all that is missing.")
	}
	return err
}

func isMissing(err error) bool { return amqp091.Code(err) == amqp.NotFound }
