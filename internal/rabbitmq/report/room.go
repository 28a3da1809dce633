package report

import (
	"context"
	"crypto/rand"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// firstRoomCheck is after every link that lost its connections at the same time has tried again.
const firstRoomCheck = 2 * Period

// awaitFullBroker returns errNoRoom once the broker has no room left, or nil when ctx ends. After a broker's restart,
// reports may have taken the place of another sidecar's link, and that sidecar has no way to say so.
func (c Carrier) awaitFullBroker(ctx context.Context) error {
	for wait := firstRoomCheck; backoff.Sleep(ctx, wait); wait = min(4*wait, time.Hour) {
		if amqp091.Limited(c.takeMore(ctx)) != 0 {
			return errNoRoom
		}
	}
	return nil
}

// takeMore takes, for a moment, one more of each thing that the carrier holds.
func (c Carrier) takeMore(ctx context.Context) error {
	conn, err := c.Trial.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Call(ctx, func(ch *amqp.Channel) (err error) {
		if c.Listener != nil {
			_, err = ch.QueueDeclare(Exchange+"."+rand.Text(), false, false, true, false, amqp.Table{amqp.QueueTypeArg: amqp091.ClassicQueue})
		}
		return err
	})
}
