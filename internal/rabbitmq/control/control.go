// Package control has the queues and marker exchanges that a link of any kind keeps at its source: the lease,
// the pause, the parked queue, and the records of losses and renames.
package control

import (
	"context"
	"errors"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// ControlQueues is what a link of any kind keeps in its source's vhost: the lease, the parked queue and
// the pause queue.
type ControlQueues struct {
	// Events, unless it is nil, is kept in step with the source broker while Watch runs.
	Events Events

	Link    config.Link
	Network amqp091.Network
	Journal engine.Journal

	// AroundOpen, unless it is nil, runs in place of Open's two steps and must call them: takeLease, then prepare.
	// A takeover from former names does its work around them.
	AroundOpen func(ctx context.Context, conn *amqp091.Conn, takeLease, prepare func() error) error

	connector       *amqp091.Connector
	StoreConnector  *amqp091.Connector
	lease           lease
	opened          wake.Signal  // tells Watch that the source is worth a look now
	consumers       atomic.Int64 // at the last look, of the queue that the holder of the lease consumes
	paused          atomic.Bool
	exposure        atomic.Pointer[PolicyThreats] // nil until `management` has shown the policies
	RecordDiscarded atomic.Bool                   // the record of bindings has been seen to vanish, so a policy is at work on the link's queues
	parked          parkedCounts
	standby         atomic.Bool // another replica had the lease at the last try
}

// New returns a link's queues.
func New(link config.Link, network amqp091.Network, journal engine.Journal) *ControlQueues {
	c := &ControlQueues{Link: link, Network: network, Journal: journal, opened: wake.New()}
	c.connector, c.StoreConnector = c.Connector("consume"), c.Connector("store")
	return c
}

// Connector opens connections to the source's vhost.
func (c *ControlQueues) Connector(role string) *amqp091.Connector {
	return c.Network.Source(c.Link, role)
}

// Open connects, takes the lease, which lasts as long as the connection, and then runs prepare.
// While another replica has the lease, it returns engine.ErrStandby once and then waits for it.
// The intake may be nil. One goroutine calls Open.
func (c *ControlQueues) Open(ctx context.Context, intake *amqp091.Intake, prepare func(*amqp091.Conn) error) (*amqp091.Conn, error) {
	patient := c.lease.begin()
	conn, err := c.connector.ConnectWithin(ctx, intake)
	if err != nil {
		return nil, err
	}
	if c.Link.From.Kind == config.Stream { // a queue is examined first
		c.ReportMissingLease(false)
	}
	claim := func() error {
		if !c.TakesLease() {
			return nil
		}
		err := c.claim(ctx, conn, patient)
		c.standby.Store(errors.Is(err, engine.ErrStandby))
		return err
	}
	start := func() error {
		if c.consumesActiveQueue() {
			if err := c.consumeActiveQueue(ctx, conn); err != nil {
				return err
			}
		}
		return prepare(conn)
	}
	if c.AroundOpen != nil {
		err = c.AroundOpen(ctx, conn, claim, start)
	} else if err = claim(); err == nil {
		err = start()
	}
	if err != nil {
		conn.Close()
		if errors.Is(err, engine.ErrStandby) {
			c.lease.held = false // given up for another replica, not lost with a connection
		}
		if ended := conn.Err(); amqp091.Code(ended) != 0 && amqp091.Code(err) == 0 && !errors.Is(err, engine.ErrStandby) {
			err = ended // a call that comes after the broker's close is told only that the connection is closed
		}
		return nil, err
	}
	c.opened.Send()
	return conn, nil
}

// TakesLease reports whether the link takes a lease. It cannot where it may declare nothing.
func (c *ControlQueues) TakesLease() bool { return c.Link.Ordered && c.MayDeclare() }

// consumesActiveQueue reports whether the link consumes its active queue, since nothing else would show that it runs.
func (c *ControlQueues) consumesActiveQueue() bool {
	return c.TakesLease() && unseen(c.Link) || c.MayDeclare() && !c.Link.Ordered && c.Link.From.Kind == config.Queue
}

func (c *ControlQueues) MayDeclare() bool { return c.Link.From.Declare != config.DeclareNothing }

// Store puts messages in a queue at the source, and waits for their confirms.
func (c *ControlQueues) Store(ctx context.Context, queue string, messages ...amqp.Publishing) error {
	return publish.Store(ctx, c.StoreConnector, queue, messages...)
}

// SampleNow has Watch look at the source without waiting for the next SamplePeriod.
func (c *ControlQueues) SampleNow() { c.opened.Send() }

// NoteConsumers takes the source queue's count of consumers, in which a standby sees the active replica go.
func (c *ControlQueues) NoteConsumers(count int) {
	if !c.consumesActiveQueue() {
		c.consumers.Store(int64(count))
	}
}
