package control

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// watchedQueue is the last look at one of the link's own queues.
type watchedQueue struct {
	name             string
	arguments        amqp.Table
	looks            int
	depth, consumers int
	wasMissing       bool
	expires          bool // it has vanished before, as under a policy's `expires`, which only frequent looks hold off
	due              time.Time
}

// measure looks at one of the link's own queues if that is due, and declares it if it is missing.
func (c *ControlQueues) measure(ctx context.Context, conn *amqp091.Conn, q *watchedQueue, period time.Duration) (measured bool, err error) {
	if c.now().Before(q.due) {
		return false, nil
	}
	state, err := conn.Queue(ctx, q.name)
	missing := amqp091.IsQueueAbsent(err)
	if missing && c.MayDeclare() {
		if err = Declare(ctx, conn, q.name, q.arguments); amqp091.Code(err) != 0 {
			c.Reporter.Notice(err.Error())
		}
	}
	if err != nil && amqp091.Code(err) == 0 {
		return false, err
	}
	if err != nil {
		period = MissingQueuePeriod // the link can move messages without it
	}
	q.due = c.now().Add(period - SamplePeriod/2)
	if err != nil && !missing && !amqp091.IsAccessRefused(err) {
		q.consumers, q.due = 0, c.now().Add(SamplePeriod) // the queue is unavailable, which says nothing of its depth
		return false, nil
	}
	q.expires = q.expires || missing && q.looks > 0 && c.MayDeclare()
	q.looks++
	q.depth, q.consumers, q.wasMissing = state.Messages, state.Consumers, missing
	return true, nil
}
