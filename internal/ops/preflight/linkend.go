package preflight

import (
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/ops/permission"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// linkEnd is one end of a link, being checked.
type linkEnd struct {
	*report
	at        config.Endpoint
	link      config.Link
	network   amqp091.Network
	connector *amqp091.Connector
	conn      *amqp091.Conn
}

// checkEnd connects to one end of a link, and runs check there.
func checkEnd(ctx context.Context, r *report, link config.Link, at config.Endpoint, network amqp091.Network, check func(*linkEnd, context.Context)) {
	e := &linkEnd{report: r, at: at, link: link, network: network, connector: network.Connector(at.Cluster, at.VHost, link.ID, "check")}
	var err error
	if e.conn, err = e.connector.Connect(ctx); err != nil {
		r.fail(e.inVHost(err))
		return
	}
	defer e.conn.Close()
	check(e, ctx)
}

func (e *linkEnd) checkSource(ctx context.Context) {
	p, declares := plan.For(e.link), e.at.Declare != config.DeclareNothing
	missing := map[string]bool{}
	switch {
	case p.Buffered && declares:
		e.checkExchange(ctx)
		e.checkDeadLettering(ctx)
	case p.FromStream, !e.queueMissing(ctx, p.SourceQueue):
	case e.at.Declare == config.DeclareMissing:
		missing[p.SourceQueue] = true
	default:
		e.fail(e.notExistError("queue", p.SourceQueue, "Correct its name or vhost, or have it created."))
	}
	if p.Buffered && !declares {
		e.checkBindings(ctx, "")
	}
	if !p.FromStream {
		e.checkQueue(ctx, p.SourceQueue)
	}
	for _, own := range []struct{ queue, without string }{
		{control.ParkedQueue(e.link.Name), "a message that must be parked stays unacked"},
		{control.PauseQueue(e.link.Name), "the link cannot be paused"},
	} {
		if missing[own.queue] = !declares && e.queueMissing(ctx, own.queue); missing[own.queue] {
			e.warn(e.notExistError("queue", own.queue, "Ask the broker's owner to create it; until then "+own.without+"."))
		}
	}
	e.checkQueue(ctx, control.ParkedQueue(e.link.Name))
	e.checkPermissions(ctx, permission.Source(e.link, missing))
}

func (e *linkEnd) checkDestination(ctx context.Context) {
	kind, name, missing := e.at.Kind, e.at.Name, false
	switch {
	case kind == config.Exchange:
		if name != "" && e.notFound(e.conn.Exchange(ctx, name)) {
			e.fail(e.notExistError("exchange", name, "Correct its name or vhost, or create and bind it."))
		}
	case !e.queueMissing(ctx, name):
	case permission.DeclaresDestination(e.link):
		missing = true
		e.warn(e.notExistError(string(kind), name, "The link will declare it; check that the name is the one that its consumers use."))
	case e.link.OnDemand:
		e.warn(e.notExistError("queue", name, "There is no demand until its consumers declare it; check the name."))
	default:
		e.fail(e.notExistError(string(kind), name, "Correct its name or vhost, or ask the broker's owner to create it."))
	}
	e.checkPermissions(ctx, permission.Destination(e.link, map[string]bool{name: missing}))
}

func (e *linkEnd) queueMissing(ctx context.Context, queue string) bool {
	err := probe.FindQueue(ctx, e.conn, queue)
	if !amqp091.IsAccessRefused(err) {
		return e.notFound(err)
	}
	at := e.at
	at.Name = queue
	exists, known := probe.QueueListed(ctx, e.network.Dialer, at)
	if !known {
		e.warn(e.inVHost(fault.With(fmt.Errorf("this user cannot see whether queue %q exists", queue),
			"Grant the user any permission on it, or check once with management in the file.")))
	}
	return known && !exists
}

// notFound reports whether a look-up found no such object. Any other error becomes a finding, except a
// refused permission, which checkPermissions reports.
func (e *linkEnd) notFound(err error) bool {
	if !amqp091.IsNotFound(err) && !amqp091.IsAccessRefused(err) {
		e.fail(e.inVHost(err))
	}
	return amqp091.IsNotFound(err)
}

func (e *linkEnd) notExistError(kind, name, remedy string) error {
	return e.inVHost(fault.With(fmt.Errorf("%s %q does not exist", kind, name), remedy))
}

// inVHost adds the cluster and the vhost to an error.
func (e *linkEnd) inVHost(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s, vhost %q: %w", e.at.Cluster.Name, e.at.VHost, err)
}
