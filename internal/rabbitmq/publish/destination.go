// Package publish is the AMQP 0-9-1 destination: it publishes, and turns confirms, returns and closed channels into outcomes.
package publish

import (
	"context"
	"fmt"
	"maps"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Options are what follows for a destination from the kinds of its link's two ends. The zero value is for a queue.
type Options struct {
	ToExchange bool // a return then means that one message has no route, and not that the destination is gone
	ToStream   bool
	FromQueue  bool // a missing destination queue can be declared like the source
	KeepCC     bool // the CC header routes at the destination as it did at the source
}

func (o Options) toQueue() bool { return !o.ToExchange && !o.ToStream }

// Destination is a queue, an exchange, or a stream that is written over AMQP 0-9-1.
type Destination struct {
	to         config.Destination
	options    Options
	onDemand   bool
	connectors []*amqp091.Connector // one for each lane
	dialer     *dial.Dialer
	composer   composer
	declare    DeclareFunc
	template   *template // nil unless the file leaves a missing queue's settings to the link
	reporter   engine.Reporter
	replies    ReplyQueues // nil unless the link returns replies

	existed     atomic.Bool // at the last look, so that to find it missing is a gap
	lookRefused atomic.Bool // the user may not look at the queue
	// discardsBy names an argument, copied from the source, by which the queue discards until it has a consumer.
	discardsBy atomic.Pointer[string]
	// lastRoute is that of the last message that an exchange took, and so one that the login could use.
	lastRoute atomic.Pointer[engine.Route]
}

func NewDestination(link config.Link, options Options, network amqp091.Network, reporter engine.Reporter) *Destination {
	d := &Destination{
		to: link.To, options: options, onDemand: link.OnDemand, dialer: network.Dialer,
		composer: newForwardComposer(link, options), declare: DeclareQueue, reporter: reporter,
	}
	if options.toQueue() && link.To.Arguments == nil {
		d.template = &template{from: link.From.Endpoint, isQueue: options.FromQueue, link: link.ID, network: network}
	}
	for lane := range link.Lanes {
		d.connectors = append(d.connectors, network.Connector(link.To.Cluster, link.To.VHost, link.ID, Role(link, lane)).Resuming(dial.ResumeOutages))
	}
	return d
}

// Role names a lane's connection.
func Role(link config.Link, lane int) string {
	if link.Lanes > 1 {
		return fmt.Sprintf("publish-%d", lane+1)
	}
	return "publish"
}

// Ensure does what Open does about a missing queue, for a publisher of another protocol. It returns the broker's version.
func (d *Destination) Ensure(ctx context.Context, lane int) (wire.Version, error) {
	conn, err := d.connectors[lane].Connect(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return conn.Version(), d.ensure(ctx, conn)
}

func (d *Destination) Open(ctx context.Context, lane int) (engine.Publisher, error) {
	p, err := d.open(ctx, lane)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (d *Destination) open(ctx context.Context, lane int) (*publisher, error) {
	conn, err := d.connectors[lane].Connect(ctx)
	if err != nil {
		return nil, err
	}
	p := newPublisher(d, d.connectors[lane], conn)
	if d.replies != nil {
		context.AfterFunc(p.ctx, d.replies.Attach())
	}
	if err = d.ensure(ctx, conn); err == nil {
		err = conn.Guard(ctx, p.openChannel)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	if d.template != nil {
		p.workers.Go(func() { d.WarnUntilConsumed(p.ctx) })
	}
	return p, nil
}

// ensure declares a missing queue. An exchange cannot be declared without knowing its type and bindings.
func (d *Destination) ensure(ctx context.Context, conn *amqp091.Conn) (err error) {
	switch {
	case !d.options.ToExchange:
		err = d.findQueue(ctx, conn)
	case d.to.Name != "" && !d.to.KeepExchange:
		err = conn.Exchange(ctx, d.to.Name)
	}
	switch {
	case err == nil, amqp091.Code(err) == amqp.AccessRefused: // a user that may only publish finds out by publishing
		d.existed.Store(true)
		return nil
	case !amqp091.IsNotFound(err):
		return err
	case d.options.ToExchange:
		d.reportDeleted("it has lost its bindings, and a queue that is bound again later than others misses messages")
		return fault.With(err, "Correct the exchange's name or vhost, or create and bind it; messages wait until then.")
	case d.onDemand && d.to.Declare != config.DeclareMissing:
		// Its consumers will declare it. If this link did, two on-demand links that face each other would bring a deleted queue back.
		d.existed.Store(false)
		return nil
	case d.to.Declare == config.DeclareNothing, d.to.Declare == config.DeclareByDefinitions:
		if amqp091.IsQueueAbsent(err) {
			d.reportDeleted("what it held is gone")
		}
		if d.to.Declare == config.DeclareByDefinitions {
			return fault.With(err, "Run `wanbridge definitions apply`, or set `declare: true` under `to`; messages wait until then.")
		}
		return fault.With(err, "Ask the broker's owner to create the queue; messages wait until then.")
	}
	if d.template != nil {
		err = d.declareLikeSource(ctx, conn)
	} else {
		err = d.declare(ctx, conn, d.to.Name, d.arguments())
	}
	if err != nil {
		return err
	}
	d.reportDeleted("it has been declared again, but what it held is gone")
	d.existed.Store(true)
	return nil
}

// findQueue looks for the queue. It asks the management API if the user may not look, as
// from RabbitMQ 4.2.6 one with only amq.default may not.
func (d *Destination) findQueue(ctx context.Context, conn *amqp091.Conn) error {
	_, err := conn.Queue(ctx, d.to.Name)
	if d.lookRefused.Store(amqp091.IsAccessRefused(err)); amqp091.IsAccessRefused(err) {
		if exists, known := probe.QueueListed(ctx, d.dialer, d.to.Endpoint); known && !exists {
			return &amqp.Error{Code: amqp.NotFound, Server: true, Reason: fmt.Sprintf("NOT_FOUND - the management API lists no %s '%s'", d.to.Kind, d.to.Name)}
		}
	}
	return err
}

// errGone is what a return means where the destination is a queue or a stream. The next connection declares it, if the user can see that it is missing.
func (d *Destination) errGone() error {
	if d.lookRefused.Load() {
		return fault.With(fmt.Errorf("%s %q does not exist", d.to.Kind, d.to.Name),
			"Correct its name or vhost, or create it, or grant the user configure permission on it; messages wait until then.")
	}
	return fmt.Errorf("%s %q is gone", d.to.Kind, d.to.Name)
}

func (d *Destination) reportDeleted(consequence string) {
	if d.existed.Swap(false) {
		d.reporter.Gap(fmt.Sprintf("%s %q on %s was deleted; %s", d.to.Kind, d.to.Name, d.to.Cluster.Name, consequence), 0)
	}
}

func (d *Destination) arguments() amqp.Table {
	arguments := amqp.Table{}
	if d.options.ToStream {
		arguments = amqp091.RetentionArguments(d.to.Retention)
		arguments[amqp.QueueTypeArg] = amqp.QueueTypeStream
	}
	maps.Copy(arguments, amqp091.Table(d.to.Arguments))
	return arguments
}
