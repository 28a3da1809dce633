package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// A marker is an exchange that routes nothing, and stores one fact by existing. No policy deletes or
// empties an exchange, so this is the one kind of state that outlasts them all while no sidecar runs.
// A marker with the name of one of the link's queues says that it would be a loss to find that queue missing.

// Pruned prepares the markers for the deletion of a link's queue by prune. A buffer's stays, and tells
// a link that returns of the gap.
func Pruned(ctx context.Context, conn *amqp091.Conn, link, queue string) error {
	switch queue {
	case BufferQueue(link):
		return unlessRefused(SetMarker(ctx, conn, queue))
	case PauseQueue(link):
		if err := ClearMarkers(ctx, conn, pausedMarker(link), unpausedMarker(link)); err != nil {
			return unlessRefused(err)
		}
		return unlessRefused(deleteQueues(ctx, conn, WitnessQueue(link)))
	}
	return unlessRefused(ClearMarkers(ctx, conn, queue))
}

// SetMarker declares a marker.
func SetMarker(ctx context.Context, conn *amqp091.Conn, name string) error {
	if err := conn.Call(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(name, amqp.ExchangeFanout, true, false, true, false, amqp.Table{"x-internal-purpose": "wanbridge"})
	}); err != nil {
		return advise(fmt.Errorf("declare exchange %q: %w", name, err), "configure")
	}
	return nil
}

// HasMarker reports whether a marker exists. A look at a missing one is an error in the broker's log.
func HasMarker(ctx context.Context, conn *amqp091.Conn, name string) (bool, error) {
	err := conn.Exchange(ctx, name)
	if isMissing(err) || isRefused(err) {
		return false, nil
	}
	return err == nil, err
}

// ClearMarkers deletes markers, which need not exist.
func ClearMarkers(ctx context.Context, conn *amqp091.Conn, names ...string) error {
	for _, name := range names {
		if err := conn.Call(ctx, func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, false, false) }); err != nil {
			return advise(fmt.Errorf("delete exchange %q: %w", name, err), "configure")
		}
	}
	return nil
}

// isAbsent tells a queue that does not exist from a classic one whose node is down, which has the same code.
func isAbsent(err error) bool {
	reply, ok := errors.AsType[*amqp.Error](err)
	return ok && reply.Code == amqp.NotFound && strings.Contains(reply.Reason, "no queue")
}

// unlessRefused passes over a broker's refusal, for what a link can do without, and keeps a connection's failure.
func unlessRefused(err error) error {
	if amqp091.Code(err) != 0 && revokes(err) {
		return nil
	}
	return err
}
