package control

import (
	"context"
	"fmt"
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// A marker is an exchange that routes nothing, and stores one fact by existing. No policy deletes or
// empties an exchange, so this is the one kind of state that outlasts them all while no sidecar runs.
// A marker with the name of one of the link's queues says that it would be a loss to find that queue missing.

// PreparePrune sets or clears markers before prune deletes one of a link's queues. A buffer's marker stays,
// so that the link reports a gap if it ever runs again.
func PreparePrune(ctx context.Context, conn *amqp091.Conn, link, queue string) error {
	switch queue {
	case BufferQueue(link):
		return amqp091.IgnoreChannelError(SetMarker(ctx, conn, queue))
	case ParkedQueue(link):
		return amqp091.IgnoreChannelError(ClearMarkers(ctx, conn, queue, RewriteMarker(link)))
	case PauseQueue(link):
		if err := ClearMarkers(ctx, conn, PausedMarker(link), UnpausedMarker(link)); err != nil {
			return amqp091.IgnoreChannelError(err)
		}
		return amqp091.IgnoreChannelError(DeleteQueues(ctx, conn, WitnessQueue(link), NoteQueue(link)))
	}
	return amqp091.IgnoreChannelError(ClearMarkers(ctx, conn, queue))
}

func SetMarker(ctx context.Context, conn *amqp091.Conn, name string) error {
	return setMarkerWith(ctx, conn, name, nil)
}

// setMarkerWith adds arguments, which a broker keeps from the first declaration and does not compare with later ones.
func setMarkerWith(ctx context.Context, conn *amqp091.Conn, name string, more amqp.Table) error {
	arguments := amqp.Table{"x-internal-purpose": "wanbridge"}
	maps.Copy(arguments, more)
	if err := conn.Call(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(name, amqp.ExchangeFanout, true, false, true, false, arguments)
	}); err != nil {
		return amqp091.WithPermissionRemedy(fmt.Errorf("declare exchange %q: %w", name, err), "configure")
	}
	return nil
}

// HasMarker reports whether a marker exists. A look at a missing one is an error in the broker's log.
func HasMarker(ctx context.Context, conn *amqp091.Conn, name string) (bool, error) {
	err := conn.Exchange(ctx, name)
	if amqp091.IsNotFound(err) || amqp091.IsAccessRefused(err) {
		return false, nil
	}
	return err == nil, err
}

// ClearMarkers deletes markers, which need not exist.
func ClearMarkers(ctx context.Context, conn *amqp091.Conn, names ...string) error {
	for _, name := range names {
		if err := conn.DeleteExchange(ctx, name); err != nil {
			return amqp091.WithPermissionRemedy(fmt.Errorf("delete exchange %q: %w", name, err), "configure")
		}
	}
	return nil
}
