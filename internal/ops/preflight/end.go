package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// end is one end of a link, being checked.
type end struct {
	*report
	config.Endpoint
	link      config.Link
	network   amqp091.Network
	connector *amqp091.Connector
	conn      *amqp091.Conn
}

func visit(ctx context.Context, r *report, link config.Link, at config.Endpoint, network amqp091.Network, check func(*end, context.Context)) {
	e := &end{report: r, Endpoint: at, link: link, network: network, connector: network.Connector(at.Cluster, at.VHost, link.ID, "check")}
	var err error
	if e.conn, err = e.connector.Connect(ctx); err != nil {
		r.fail(e.placed(err))
		return
	}
	defer e.conn.Close()
	check(e, ctx)
}

func (e *end) checkSource(ctx context.Context) {
	link := e.link
	queue, declares := control.SourceQueue(link), e.Declare != config.DeclareNothing
	switch {
	case e.Kind == config.Exchange && declares:
		e.checkBuffer(ctx)
		e.checkDeadLettering(ctx)
	case e.Kind == config.Stream:
	case !e.missing(ctx, queue):
	case e.Declare == config.DeclareMissing:
		e.fail(e.lacks(probe.Configure(ctx, e.conn, queue), "configure permission on queue %q, which is missing", queue))
	default:
		e.fail(e.absent("queue", queue, "Correct its name or vhost, or have it created."))
	}
	if e.Kind == config.Exchange && !declares {
		e.checkBindings(ctx, "")
	}
	if e.Kind != config.Stream {
		e.fail(e.lacks(probe.Read(ctx, e.conn, queue), "read permission on queue %q", queue))
		e.checkQueue(ctx, queue)
	}
	if declares {
		e.checkConfigure(ctx, control.OwnQueues(link))
		e.checkRename(ctx)
		e.checkRoster(ctx)
	}

	if sign := control.DemandMarkerQueue(queue); declares && link.OnDemand {
		err := cmp.Or(probe.Configure(ctx, e.conn, sign), probe.Read(ctx, e.conn, sign))
		e.warn(e.lacks(err, "configure or read permission on queue %q, without which other links take this one for demand", sign))
	}

	var useful bool
	for _, own := range []struct{ queue, command, without string }{
		{control.ParkedQueue(link.Name), "parked", "a message that must be parked stays unacked"},
		{control.PauseQueue(link.Name), "resume", "the link cannot be paused"},
	} {
		if !declares && e.missing(ctx, own.queue) {
			e.warn(e.absent("queue", own.queue, "Ask the broker's owner to create it; until then "+own.without+"."))
			continue
		}
		useful = true
		e.warn(e.lacks(probe.Read(ctx, e.conn, own.queue), "read permission on queue %q, for `wanbridge %s`", own.queue, own.command))
	}
	e.checkQueue(ctx, control.ParkedQueue(link.Name))
	if useful {
		e.warn(e.lacks(e.write(ctx, ""), "write permission on amq.default, for parking and pausing"))
	}
}

func (e *end) checkBuffer(ctx context.Context) {
	buffer, record := control.BufferQueue(e.link.Name), control.BindingsQueue(e.link.Name)
	e.checkExchange(ctx)
	bindings := e.link.From.Bindings
	if len(bindings) == 0 {
		bindings = []config.Binding{{Key: "#"}} // the keys of a link that follows are not known yet
	}
	for _, binding := range bindings {
		err := e.lacks(probe.Bind(ctx, e.conn, buffer, e.Name, binding.Key),
			"one of write permission on queue %q, and read permission on exchange %q and its topic %q", buffer, e.Name, binding.Key)
		if e.add(err, e.link.From.FollowBindings); err != nil {
			break
		}
	}
	e.warn(e.lacks(probe.Read(ctx, e.conn, record), "read permission on queue %q, for removing old bindings", record))
	if exchange := e.link.Buffer.DeadLetterExchange; exchange != nil && *exchange != "" {
		e.fail(e.lacks(e.write(ctx, *exchange), "write permission on the dead-letter exchange %q", *exchange))
	}
}

func (e *end) checkConfigure(ctx context.Context, queues []string) {
	var denied []string
	for _, queue := range queues {
		if err := probe.Configure(ctx, e.conn, queue); errors.Is(err, probe.ErrDenied) {
			denied = append(denied, queue)
		} else {
			e.fail(e.placed(err))
		}
	}
	if denied != nil {
		e.fail(fault.With(e.lacks(probe.ErrDenied, "configure permission on %s", strings.Join(denied, ", ")),
			e.grant()+", or set `declare: false` under `from`."))
	}
}

func (e *end) checkDestination(ctx context.Context) {
	exchange := ""
	switch {
	case e.link.To.KeepExchange:
		return // each message names its own
	case e.Kind == config.Exchange:
		if exchange = e.Name; exchange != "" && e.exchangeMissing(ctx) {
			e.fail(e.absent("exchange", exchange, "Correct its name or vhost, or create and bind it."))
		}
	case !e.missing(ctx, e.Name):
	case e.link.OnDemand && e.Declare != config.DeclareMissing:
		e.warn(e.absent("queue", e.Name, "There is no demand until its consumers declare it; check the name."))
	case e.Declare == config.DeclareNothing:
		e.fail(e.absent(string(e.Kind), e.Name, "Correct its name or vhost, or ask the broker's owner to create it."))
	default:
		e.warn(e.absent(string(e.Kind), e.Name, "The link will declare it; check that the name is the one that its consumers use."))
		e.fail(e.lacks(probe.Configure(ctx, e.conn, e.Name), "configure permission on %s %q, which is missing", e.Kind, e.Name))
	}
	err := e.write(ctx, exchange)
	if exchange != "" {
		e.fail(e.lacks(err, "write permission on exchange %q, or that is internal", exchange))
	} else {
		e.fail(e.lacks(err, "write permission on amq.default, by which a queue is reached"))
	}
}

func (e *end) write(ctx context.Context, exchange string) error {
	alarm, err := probe.Write(ctx, e.connector, exchange)
	if alarm != "" {
		e.warn(e.placed(fault.With(fmt.Errorf("the broker has an alarm: %s", alarm), "Free memory or disk on it.")))
	}
	return err
}

func (e *end) missing(ctx context.Context, queue string) bool {
	err := probe.Find(ctx, e.conn, queue)
	if amqp091.Code(err) != amqp.AccessRefused {
		return e.notFound(err)
	}
	at := e.Endpoint
	at.Name = queue
	exists, known := probe.Listed(ctx, e.network.Dialer, at)
	if !known {
		e.warn(e.placed(fault.With(fmt.Errorf("this user cannot see whether queue %q exists", queue),
			"Grant the user any permission on it, or check once with management in the file.")))
	}
	return known && !exists
}

func (e *end) exchangeMissing(ctx context.Context) bool {
	return e.notFound(e.conn.Exchange(ctx, e.Name))
}

// notFound reports any other trouble, but for a lack of permission, which a probe will find.
func (e *end) notFound(err error) bool {
	code := amqp091.Code(err)
	if code != amqp.NotFound && code != amqp.AccessRefused {
		e.fail(e.placed(err))
	}
	return code == amqp.NotFound
}

func (e *end) absent(kind, name, remedy string) error {
	return e.placed(fault.With(fmt.Errorf("%s %q does not exist", kind, name), remedy))
}

// lacks words the result of a probe.
func (e *end) lacks(err error, format string, args ...any) error {
	if errors.Is(err, probe.ErrDenied) {
		err = fault.With(fmt.Errorf("the user lacks %s", fmt.Sprintf(format, args...)), e.grant()+".")
	}
	return e.placed(err)
}

func (e *end) grant() string {
	return fmt.Sprintf("Apply the permissions that `wanbridge setup --site %s` prints", e.Cluster.Name)
}

func (e *end) placed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s, vhost %q: %w", e.Cluster.Name, e.VHost, err)
}
