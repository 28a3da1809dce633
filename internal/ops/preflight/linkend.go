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
	report    *report
	at        config.Endpoint
	plan      plan.Plan
	network   amqp091.Network
	connector *amqp091.Connector
	conn      *amqp091.Conn
}

// checkEnd connects to one end of a link, and runs check there.
func checkEnd(ctx context.Context, r *report, link config.Link, at config.Endpoint, network amqp091.Network, check func(*linkEnd, context.Context)) {
	e := &linkEnd{report: r, at: at, plan: plan.For(link), network: network, connector: network.Connector(at.Cluster, at.VHost, link.ID, "check")}
	var err error
	if e.conn, err = e.connector.Connect(ctx); err != nil {
		e.fail(err)
		return
	}
	defer e.conn.Close()
	e.checkProtocol()
	check(e, ctx)
}

func (e *linkEnd) checkSource(ctx context.Context) {
	p, declares := e.plan, e.at.Declare != config.DeclareNothing
	missing := map[string]bool{}
	switch {
	case p.Buffered && declares:
		e.checkExchange(ctx)
		e.checkDeadLettering(ctx)
	case p.SourceQueue == "", !e.queueMissing(ctx, p.SourceQueue):
	case e.at.Declare == config.DeclareMissing:
		missing[p.SourceQueue] = true
	default:
		e.fail(notExistError("queue", p.SourceQueue, "Correct its name or vhost, or have it created."))
	}
	if p.Buffered && !declares {
		e.checkBindings(ctx, "")
	}
	if p.SourceQueue != "" {
		e.checkQueue(ctx, p.SourceQueue)
	}
	for _, own := range []struct{ queue, without string }{
		{control.ParkedQueue(e.plan.Link.Name), "a message that must be parked stays unacked"},
		{control.PauseQueue(e.plan.Link.Name), "the link cannot be paused"},
	} {
		if missing[own.queue] = !declares && e.queueMissing(ctx, own.queue); missing[own.queue] {
			e.warn(notExistError("queue", own.queue, "Ask the broker's owner to create it; until then "+own.without+"."))
		}
	}
	e.checkQueue(ctx, control.ParkedQueue(e.plan.Link.Name))
	e.checkPermissions(ctx, permission.Source(e.plan.Link, missing))
}

func (e *linkEnd) checkDestination(ctx context.Context) {
	kind, name, missing := e.at.Kind, e.at.Name, false
	switch {
	case e.plan.ToExchange:
		if name != "" && e.notFound(e.conn.Exchange(ctx, name)) {
			e.fail(notExistError("exchange", name, "Correct its name or vhost, or create and bind it."))
		}
	case !e.queueMissing(ctx, name):
	case e.plan.DeclaresDestination():
		missing = true
		e.warn(notExistError(string(kind), name, "The link will declare it; check that the name is the one that its consumers use."))
	case e.at.Declare == config.DeclareByDefinitions:
		e.warn(notExistError(string(kind), name, "The link will wait for it; run `wanbridge definitions apply`."))
	case e.plan.Link.OnDemand:
		e.warn(notExistError("queue", name, "There is no demand until its consumers declare it; check the name."))
	default:
		e.fail(notExistError(string(kind), name, "Correct its name or vhost, or ask the broker's owner to create it."))
	}
	e.checkPermissions(ctx, permission.Destination(e.plan.Link, map[string]bool{name: missing}))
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
		e.warn(fault.With(fmt.Errorf("this user cannot see whether queue %q exists", queue),
			"Grant the user any permission on it, or check once with management in the file."))
	}
	return known && !exists
}

// notFound reports whether a look-up found no such object. Any other error becomes a finding, except a
// refused permission, which checkPermissions reports.
func (e *linkEnd) notFound(err error) bool {
	if !amqp091.IsNotFound(err) && !amqp091.IsAccessRefused(err) {
		e.fail(err)
	}
	return amqp091.IsNotFound(err)
}

func notExistError(kind, name, remedy string) error {
	return fault.With(fmt.Errorf("%s %q does not exist", kind, name), remedy)
}

func (e *linkEnd) fail(err error) { e.add(err, false) }
func (e *linkEnd) warn(err error) { e.add(err, true) }

// add reports an error, if there is one, with the cluster and the vhost.
func (e *linkEnd) add(err error, warning bool) {
	if err != nil {
		e.report.add(fmt.Errorf("%s, vhost %q: %w", e.at.Cluster.Name, e.at.VHost, err), warning)
	}
}
