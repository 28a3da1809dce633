// Package eventexchange hears of new bindings from RabbitMQ's event exchange plugin.
//
// An event is only a hint. The plugin may lose it, and whoever may publish to a listener's queue can forge one.
package eventexchange

import (
	"context"
	"crypto/rand"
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

const (
	// Exchange is the plugin's. It is in one vhost, and carries the events of all.
	Exchange = "amq.rabbitmq.event"
	// QueuePrefix and a random word name a listener's queue.
	QueuePrefix = control.Prefix + "@events."

	// A removal is in no hurry, and to list the bindings for each would multiply the management API's load.
	bindingCreated = "binding.created"
	// maxQueueLength bounds what waits for a listener behind a slow line. The broker refuses further events.
	maxQueueLength = 4096
)

// Event says that a binding from an exchange has been made.
type Event struct {
	Queue string // that it leads to; empty if it leads to an exchange
	Key   string
	// PlainCreated is set for a new binding that has no arguments. Any arguments come as printed Erlang terms, and are of no use.
	PlainCreated bool
}

// exchangeID is an exchange of one cluster.
type exchangeID struct{ vhost, name string }

func parse(d *amqp.Delivery) (exchangeID, *Event) {
	field := func(name string) any {
		if value, found := d.Headers[name]; found {
			return value
		}
		return d.Headers["x-opt-"+strings.ReplaceAll(name, "_", "-")] // with event_exchange.protocol = amqp_1_0
	}
	text := func(name string) string {
		value, _ := field(name).(string)
		return value
	}
	key, hasKey := field("routing_key").(string)
	arguments, hasArguments := field("arguments").([]any)
	event := &Event{Key: key, PlainCreated: d.Exchange == Exchange && d.RoutingKey == bindingCreated && hasKey && hasArguments && len(arguments) == 0}
	if text("destination_kind") == "queue" {
		event.Queue = text("destination_name")
	}
	return exchangeID{text("vhost"), text("source_name")}, event
}

// subscribe declares a queue that refuses what does not fit, since what it dropped would go to a catch-all policy's dead-letter exchange.
func subscribe(ch *amqp.Channel) (<-chan amqp.Delivery, error) {
	queue := QueuePrefix + rand.Text()
	_, err := ch.QueueDeclare(queue, false, false, true, false, amqp.Table{
		amqp.QueueTypeArg: amqp091.ClassicQueue, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish, amqp.QueueMaxLenArg: maxQueueLength,
	})
	if err == nil {
		err = ch.QueueBind(queue, bindingCreated, Exchange, false, nil)
	}
	if err != nil {
		return nil, err
	}
	return ch.Consume(queue, "", true, true, false, false, nil)
}

// Check returns why a sidecar could not listen to a cluster's events, if it could not. It changes nothing.
func Check(ctx context.Context, network amqp091.Network, cluster config.Cluster) error {
	conn, err := network.Connector(cluster, cluster.Events.VHostOrDefault(), "", "check").Connect(ctx)
	if err == nil {
		defer conn.Close()
		err = conn.Exchange(ctx, Exchange)
	}
	queue := QueuePrefix + rand.Text()
	if err == nil {
		err = errors.Join(probe.CheckConfigure(ctx, conn, queue), probe.CheckBind(ctx, conn, queue, Exchange, bindingCreated), probe.CheckRead(ctx, conn, queue))
	}
	if lasting := refusal(cluster, err); lasting != nil {
		return lasting
	}
	return err
}

// refusal explains a failure that lasts until a person acts. It returns nil for any other.
func refusal(cluster config.Cluster, err error) error {
	const enable = "Run `rabbitmq-plugins enable rabbitmq_event_exchange` on every node, set the cluster's `events_vhost` to the plugin's vhost, " +
		"which is usually /, and apply what `wanbridge setup --site %s` prints."
	vhost, remedy := cluster.Events.VHostOrDefault(), fmt.Sprintf(enable, cluster.Name)
	var reason string
	switch {
	case errors.Is(err, errNoRoom), amqp091.Limited(err) != 0:
		reason, remedy = errNoRoom.Error(), "Raise the limit: events take one connection, one channel and one queue."
	case amqp091.IsNotAllowed(err):
		reason = fmt.Sprintf("the user may not enter vhost %q, or it does not exist", vhost)
	case amqp091.IsAccessRefused(err), errors.Is(err, probe.ErrDenied):
		reason = fmt.Sprintf("the user may not listen to %s in vhost %q", Exchange, vhost)
	case amqp091.IsNotFound(err):
		reason = fmt.Sprintf("vhost %q has no exchange %s", vhost, Exchange)
	default:
		return nil
	}
	return fault.With(fmt.Errorf("`bindings: follow` misses what is published in a new binding's first seconds, such as the reply to a new queue: %s", reason),
		remedy+" A running sidecar tries again within an hour. If those seconds do not matter, set `events_vhost: false`.")
}
