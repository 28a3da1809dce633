// Package control has the queues and marker exchanges that a link of any kind keeps at its source: the lease,
// the pause, the parked queue, and the records of losses and renames.
package control

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// ControlQueues is one replica's access to a link's queues in its source's vhost.
type ControlQueues struct { //nolint:revive // "Queues" alone reads as the link's source and destination
	Link     config.Link
	Layout   Layout
	Network  amqp091.Network
	Reporter engine.Reporter
	// StoreConnector opens the connections that publish records, which an alarm would block.
	StoreConnector *amqp091.Connector

	// Events, unless it is nil, is kept in step with the source broker while Watch runs.
	Events Events
	// AroundOpen, unless it is nil, runs in place of Open's two steps and must call them: takeLease, then prepare.
	// A takeover from former names does its work around them.
	AroundOpen func(ctx context.Context, conn *amqp091.Conn, takeLease, prepare func() error) error
	// Reluctant, unless it is nil, reports whether this replica should let the others take a free lease first.
	Reluctant func() bool
	// RecordDiscarded says that the record of bindings has been seen to vanish, so a policy discards from the link's queues.
	RecordDiscarded atomic.Bool

	connector    *amqp091.Connector
	now          func() time.Time // the clock of the pause's and the parked queue's watches
	sampleNow    wake.Signal
	sampleAsked  atomic.Bool // the next look is to be a thorough one
	idle         atomic.Bool
	lease        leaseTiming
	standby      atomic.Bool                   // another replica had the lease at the last try
	missesNudges atomic.Bool                   // this replica holds the spare lease, or one that it may not read
	threats      atomic.Pointer[PolicyThreats] // empty until `management` has shown the policies
	parked       parkedCounts
}

// New returns a link's control queues. It declares nothing.
func New(link config.Link, layout Layout, network amqp091.Network, reporter engine.Reporter) *ControlQueues {
	c := &ControlQueues{Link: link, Network: network, Reporter: reporter, Layout: layout, now: time.Now, sampleNow: wake.New()}
	c.connector, c.StoreConnector = c.Connector("consume").Resuming(dial.ResumeResets), c.Connector("store")
	c.lease.heartbeat = link.ControlEnd().Cluster.Heartbeat
	c.threats.Store(&PolicyThreats{})
	return c
}

// Connector opens connections to the source's vhost.
func (c *ControlQueues) Connector(role string) *amqp091.Connector {
	return c.Network.Source(c.Link, role)
}

// Open connects, takes the lease, which lasts as long as the connection, and then runs prepare.
// While another replica has the lease, it returns engine.ErrStandby once and then waits for it.
// The limiter may be nil. One goroutine calls Open.
func (c *ControlQueues) Open(ctx context.Context, limiter *amqp091.InflightLimiter, prepare func(*amqp091.Conn) error) (*amqp091.Conn, error) {
	mayWait := c.lease.begin()
	conn, err := c.connector.ConnectWithin(ctx, limiter)
	if err != nil {
		return nil, err
	}
	conn.OnNudge(c.SampleNow)
	if c.Layout.FromStream { // a queue's source reports it, once it knows whether there is a single active consumer
		c.ReportMissingLease(false)
	}
	takeLease := func() error {
		if !c.TakesLease() {
			return nil
		}
		err := c.takeLease(ctx, conn, mayWait)
		c.standby.Store(errors.Is(err, engine.ErrStandby))
		c.missesNudges.Store(err == nil && !conn.HearsNudges(LeaseQueue(c.Link.Name)))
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
		err = c.AroundOpen(ctx, conn, takeLease, start)
	} else if err = takeLease(); err == nil {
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
	c.SampleNow()
	return conn, nil
}

// TakesLease reports whether the link takes a lease. It cannot where it may declare nothing.
func (c *ControlQueues) TakesLease() bool { return c.Link.Ordered && c.MayDeclare() }

func (c *ControlQueues) consumesActiveQueue() bool { return c.Layout.Active && c.MayDeclare() }

// MayDeclare reports whether the file lets the link declare anything at its source.
func (c *ControlQueues) MayDeclare() bool {
	return c.Link.ControlEnd().Declare != config.DeclareNothing
}

// Store puts messages in a queue at the source, and waits for their confirms.
func (c *ControlQueues) Store(ctx context.Context, queue string, messages ...amqp.Publishing) error {
	return publish.Store(ctx, c.StoreConnector, queue, messages...)
}

// SampleNow has Watch look at the source and the link's own queues at once, even if the link is idle.
func (c *ControlQueues) SampleNow() {
	c.sampleAsked.Store(true)
	c.sampleNow.Send()
}

// Idle reports whether Watch has seen nothing happen for some time.
func (c *ControlQueues) Idle() bool { return c.idle.Load() }

// Stir ends an idle link's rest, because its feed has something to do. It costs a busy link nothing.
func (c *ControlQueues) Stir() {
	if c.idle.Load() && c.idle.CompareAndSwap(true, false) {
		c.SampleNow()
	}
}

// NoteConsumers takes the source queue's count of consumers, in which a standby sees the active replica go.
func (c *ControlQueues) NoteConsumers(count int) {
	if !c.consumesActiveQueue() {
		c.lease.consumers.Store(int64(count))
	}
}

// Consumers returns the last count of the consumers among which the holder of the lease shows.
func (c *ControlQueues) Consumers() int { return int(c.lease.consumers.Load()) }

// SetConcern raises a topic with an error's text and remedy, or clears it if there is none.
func (c *ControlQueues) SetConcern(topic string, cause health.Cause, err error) {
	if err == nil {
		c.Reporter.Clear(topic)
		return
	}
	c.Reporter.Raise(topic, health.Concern{Cause: cause, Reason: err.Error(), Remedy: fault.Remedy(err)})
}

// Layout says which of the control queues a link has.
type Layout struct {
	FromStream bool // the source is a stream
	Buffered   bool // the source is an exchange, so there are a buffer and its record of bindings
	Origin     bool // the source is a stream, and the destination cannot record which one
	// Active says that the link consumes its ActiveQueue, since nothing else would show that it runs: it does not
	// always show among its source's consumers, or it takes no lease.
	Active bool
}

// OwnQueues are the queues that a link needs to declare for itself at its source, where it may.
func (l Layout) OwnQueues(link config.Link) []string {
	queues := []string{ParkedQueue(link.Name), PauseQueue(link.Name)}
	if l.Buffered {
		queues = append(queues, BufferQueue(link.Name), BindingsQueue(link.Name))
	}
	if l.Origin {
		queues = append(queues, OriginQueue(link.Name))
	}
	switch {
	case link.Ordered:
		queues = append(queues, LeaseQueue(link.Name), identityQueue(link))
	case l.Buffered:
		queues = append(queues, BindingLeaseQueue(link.Name))
	}
	if link.Ordered && l.Active {
		queues = append(queues, ActiveQueue(link.Name))
	}
	return queues
}
