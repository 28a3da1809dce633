package amqp091

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire"
)

// The former names, until every caller has the new ones.

type (
	Intake = InflightLimiter
	Label  = DeliveryInfo
)

var NewIntake = NewInflightLimiter

func (l *InflightLimiter) Hurry(on bool) { l.NeverPause(on) }
func (l *InflightLimiter) Reopen()       { l.EndOverflow() }

func (c *Conn) AtLeast(version ...int) bool { return wire.Version(c.Version()).AtLeast(version...) }

func (c *Conn) Attend(ctx context.Context, queue string, stray func()) (*amqp.Channel, error) {
	return c.ConsumeAsMarker(ctx, queue, stray)
}

func (c *Conn) Hold(ctx context.Context, queue string, lost error) (func(context.Context) error, error) {
	return c.KeepAlive(ctx, queue, lost)
}
