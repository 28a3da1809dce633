package queue

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// unseen reports whether a link can be active without showing among the consumers of its source.
func unseen(link config.Link) bool { return link.From.Kind == config.Stream || link.OnDemand }

// announce shows standbys that the lease is held, which they could otherwise learn only by a try that
// the broker logs as an error, and shows prune a link that takes no lease. It fails only if the connection does.
func (h *Home) announce(ctx context.Context, conn *amqp091.Conn) error {
	name := activeQueue(h.link.Name)
	_, err := h.attend(ctx, conn, name, OwnArguments(h.link))
	if !revokes(err) {
		return err
	}
	effect := "standby replicas will try the lease often"
	if !h.leased() {
		effect = "`wanbridge prune` with another file will take the link for abandoned"
	}
	h.journal.Notice(fmt.Sprintf("%s, since this replica cannot declare and consume %q: %v", effect, name, err))
	return nil
}

// attend declares an empty queue, and is one of its consumers until the returned channel closes.
func (h *Home) attend(ctx context.Context, conn *amqp091.Conn, name string, arguments amqp.Table) (*amqp.Channel, error) {
	if err := Declare(ctx, conn, name, arguments); err != nil {
		return nil, err
	}
	return conn.Attend(ctx, name, func() {
		h.journal.Notice(fmt.Sprintf("discarded a message that was published to %q", name))
	})
}
