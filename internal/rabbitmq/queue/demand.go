package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// consumersPeriod is how often a broker renews the list of a queue's consumers.
	consumersPeriod = 5 * time.Second
	// consumersPatience keeps an API that does not answer from holding up the messages for long.
	consumersPatience = 2 * time.Second
	// markerPeriod spaces out the passive declares of a missing marker queue, each an error in the broker's log.
	markerPeriod = 10 * time.Second
)

// Demand implements engine.Demand: a destination queue wants messages if it is empty and has a consumer that is no link.
type Demand struct {
	to        config.Destination
	connector *amqp091.Connector
	dialer    *dial.Dialer
	reporter  engine.Reporter

	conn      *amqp091.Conn
	api       *management.Client
	markerDue time.Time // when to look again for a missing marker queue
	lastLinks int       // the marker queue's consumers at the last look
	listDue   time.Time // when to ask the management API again
	onlyLinks bool      // its last answer
}

// NewDemand returns the demand at a link's destination.
func NewDemand(link config.Link, network amqp091.Network, reporter engine.Reporter) *Demand {
	to := link.To
	return &Demand{
		to: to, connector: network.Connector(to.Cluster, to.VHost, link.ID, "demand"),
		dialer: network.Dialer, reporter: reporter,
	}
}

func (d *Demand) Close() {
	if d.conn != nil {
		d.conn.Close()
		d.conn = nil
	}
	if d.api != nil {
		d.api.Close()
		d.api = nil
	}
}

func (d *Demand) Poll(ctx context.Context) (wanted bool, err error) {
	if d.conn != nil {
		if wanted, err = d.look(ctx); err == nil || amqp091.Code(err) != 0 && !d.conn.Ended() {
			return wanted, d.withRemedy(err)
		}
		d.Close() // a lost connection is no failure until a new one fails too
	}
	if d.conn, err = d.connector.Connect(ctx); err != nil {
		return false, err
	}
	wanted, err = d.look(ctx)
	return wanted, d.withRemedy(err)
}

func (d *Demand) withRemedy(err error) error {
	if amqp091.IsAccessRefused(err) {
		return fault.With(err, probe.PassiveDeclareRemedy(d.conn))
	}
	return err
}

func (d *Demand) look(ctx context.Context) (bool, error) {
	queue, err := d.conn.Queue(ctx, d.to.Name)
	if err != nil || queue.Messages > 0 || queue.Consumers == 0 {
		if amqp091.IsNotFound(err) {
			err = nil // its consumers will declare it
		}
		return false, err
	}
	links, err := d.countLinks(ctx)
	if err != nil {
		return false, err
	}
	// A link that left between the two calls is among the consumers, and only in the last look's count.
	links, d.lastLinks = max(links, d.lastLinks), links
	if queue.Consumers <= links {
		return false, nil
	}
	return !d.hasOnlyLinks(ctx), nil
}

// countLinks counts the on-demand links that consume the destination queue.
func (d *Demand) countLinks(ctx context.Context) (int, error) {
	if time.Now().Before(d.markerDue) {
		return 0, nil
	}
	marker, err := d.conn.Queue(ctx, control.DemandMarkerQueue(d.to.Name))
	if amqp091.Code(err) != 0 {
		d.markerDue = time.Now().Add(markerPeriod)
		return 0, nil
	}
	return marker.Consumers, err
}

// hasOnlyLinks asks the management API whether all consumers are links that use no demandMarker:
// Federation's, and any other of low priority.
func (d *Demand) hasOnlyLinks(ctx context.Context) bool {
	if !management.Available(d.to.Cluster) || time.Now().Before(d.listDue) {
		return d.onlyLinks
	}
	if d.api == nil {
		d.api = management.New(d.dialer, d.to.Cluster)
	}
	asking, cancel := context.WithTimeout(ctx, consumersPatience)
	defer cancel()
	queue, err := d.api.Queue(asking, d.to.VHost, d.to.Name)
	d.listDue = time.Now().Add(consumersPeriod)
	if err == nil && !queue.HasStatistics() {
		err = errors.New("the management API lists no consumers, since its statistics are turned off")
	}
	if err != nil && ctx.Err() == nil {
		d.listDue = time.Now().Add(control.MissingQueuePeriod)
		d.reporter.Notice(fmt.Sprintf("a Federation link that consumes the destination would be taken for demand: %v", err))
	}
	d.onlyLinks = len(queue.ConsumerDetails) > 0 && !slices.ContainsFunc(queue.ConsumerDetails, func(c management.Consumer) bool {
		priority, _ := c.Arguments["x-priority"].(int64)
		return priority >= 0 && !strings.HasPrefix(c.Tag, "federation-link-")
	})
	if d.onlyLinks {
		d.listDue = time.Now().Add(control.SamplePeriod) // a real consumer may be about to show
	}
	return d.onlyLinks
}

// demandMarker tells other links that one consumer of the source queue is an on-demand link, which is no demand.
// Otherwise two links that face each other would keep each other going.
//
// AMQP counts a queue's consumers but does not say who they are. So the link also consumes an empty
// queue named after its source, from before its real consumer starts until after that has ended, and
// others subtract the one count from the other. Both consumers are on one connection, so a failure ends both.
type demandMarker struct {
	ch      *amqp.Channel // nil while the marker queue is not consumed
	refused bool          // the user lacks the permission
}

// setDemandMarker starts or stops consuming an on-demand link's marker queue. It fails only if the connection does.
func (f *feed) setDemandMarker(on bool) error {
	m, queues := &f.marker, f.source.control
	if !queues.Link.OnDemand || !queues.MayDeclare() || m.refused || on == (m.ch != nil) {
		return nil
	}
	name := control.DemandMarkerQueue(f.source.queue)
	var err error
	if on {
		// Ending this with the feed would close the connection before the last acks are sent.
		m.ch, err = queues.ConsumeAsMarker(context.Background(), f.conn, name, control.DemandMarkerArguments())
	} else {
		m.ch, err = nil, f.call(m.ch.Close)
	}
	if err == nil || f.ch.IsClosed() {
		return err
	}
	m.refused = amqp091.IsAccessRefused(err)
	queues.Reporter.Notice(fmt.Sprintf("an on-demand link into %q may take this link for demand, since it cannot declare and consume %q: %v",
		f.source.queue, name, err))
	return nil
}

// declareDemandMarker declares the marker queue ahead of its first use, because other links seldom look again for a missing one.
func (s *Source) declareDemandMarker(ctx context.Context, conn *amqp091.Conn) {
	if s.link.OnDemand && s.control.MayDeclare() {
		_ = control.Declare(ctx, conn, control.DemandMarkerQueue(s.queue), control.DemandMarkerArguments()) // setDemandMarker reports a failure that matters
	}
}
