package queue

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Home is what a link of any kind keeps in its source's vhost: the lease, the parked queue and
// the pause queue.
type Home struct {
	// Events, unless it is nil, is kept in step with the source broker while Watch runs.
	Events Events

	link    config.Link
	network amqp091.Network
	journal engine.Journal

	succession *Succession // nil where nothing is taken over

	connector    *amqp091.Connector
	storing      *amqp091.Connector
	lease        lease
	opened       wake.Signal  // tells Watch that the source is worth a look now
	consumers    atomic.Int64 // at the last look, of the queue that the holder of the lease consumes
	paused       atomic.Bool
	exchangeType chan string              // the source exchange's, from Open to Watch
	exposure     atomic.Pointer[Exposure] // nil until `management` has shown the policies
	discards     atomic.Bool              // the record of bindings has been seen to vanish, so a policy is at work on the link's queues
	parked       parkedCounts
	standby      atomic.Bool // another replica had the lease at the last try
}

// NewHome returns a link's home.
func NewHome(link config.Link, network amqp091.Network, journal engine.Journal) *Home {
	h := &Home{link: link, network: network, journal: journal, opened: wake.New(), exchangeType: make(chan string, 1)}
	h.connector, h.storing = h.Connector("consume"), h.Connector("store")
	return h
}

// Connector opens connections to the source's vhost.
func (h *Home) Connector(role string) *amqp091.Connector {
	return h.network.Source(h.link, role)
}

// Open connects, takes the lease, which lasts as long as the connection, and then runs prepare.
// While another replica has the lease, it returns engine.ErrStandby once and then waits for it.
// The intake may be nil. One goroutine calls Open.
func (h *Home) Open(ctx context.Context, intake *amqp091.Intake, prepare func(*amqp091.Conn) error) (*amqp091.Conn, error) {
	patient := h.lease.begin()
	conn, err := h.connector.ConnectWithin(ctx, intake)
	if err != nil {
		return nil, err
	}
	if h.link.From.Kind == config.Stream { // a queue is examined first
		h.checkProtection(false)
	}
	claim := func() error {
		if !h.leased() {
			return nil
		}
		err := h.claim(ctx, conn, patient)
		h.standby.Store(errors.Is(err, engine.ErrStandby))
		return err
	}
	start := func() error {
		if h.announces() {
			if err := h.announce(ctx, conn); err != nil {
				return err
			}
		}
		return prepare(conn)
	}
	if h.succession != nil {
		err = h.succession.open(ctx, h, conn, claim, start)
	} else if err = claim(); err == nil {
		err = start()
	}
	if err != nil {
		conn.Close()
		if ended := conn.Err(); amqp091.Code(ended) != 0 && amqp091.Code(err) == 0 && !errors.Is(err, engine.ErrStandby) {
			err = ended // a call that comes after the broker's close is told only that the connection is closed
		}
		return nil, err
	}
	h.opened.Send()
	return conn, nil
}

// leased reports whether the link takes a lease. It cannot where it may declare nothing.
func (h *Home) leased() bool { return h.link.Ordered && h.mayDeclare() }

// announces reports whether the link consumes its active queue, since nothing else would show that it runs.
func (h *Home) announces() bool {
	return h.leased() && unseen(h.link) || h.mayDeclare() && !h.link.Ordered && h.link.From.Kind == config.Queue
}

func (h *Home) mayDeclare() bool { return h.link.From.Declare != config.DeclareNothing }
