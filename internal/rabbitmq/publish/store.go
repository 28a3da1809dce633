package publish

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// StoreTimeout bounds how long a record that cannot be written holds up what it announces.
const StoreTimeout = 10 * time.Second

// Store puts messages in a queue, and waits for their confirms. It uses a connection of its
// own, because an alarm freezes the one that publishes.
func Store(ctx context.Context, connector *amqp091.Connector, queue string, messages ...amqp.Publishing) error {
	ctx, cancel := context.WithTimeoutCause(ctx, StoreTimeout, errors.New("the broker does not confirm it"))
	defer cancel()
	conn, err := connector.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	var alarmWatch sync.WaitGroup
	defer func() { cancel(); alarmWatch.Wait() }()
	alarmWatch.Go(func() {
		for backoff.Sleep(ctx, 50*time.Millisecond) {
			if reason := conn.Blocked(); reason != "" {
				conn.Abort(fmt.Errorf("the broker has an alarm: %s", reason))
			}
		}
	})
	err = conn.Call(ctx, func(ch *amqp.Channel) error { return amqp091.PublishAndConfirm(ch, "", queue, messages...) })
	return amqp091.WithPermissionRemedy(err, "write (amq.default)")
}
