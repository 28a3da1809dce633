package move

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// declarer declares a destination queue that is missing when the move first reaches it.
type declarer struct {
	connector *amqp091.Connector // nil if there is nothing to do
	queue     string
	queueType string
	arguments config.Table
	declared  string // what it did, in words
}

// prepare gives a queue of the source's name the source's arguments, since applications declare it alike at
// every site. Another name has another role, and gets only the type: a TTL or a length would discard what is moved.
func (d *declarer) prepare(link config.Link, network amqp091.Network, source probe.QueueInfo) {
	if link.To.Kind != config.Queue {
		return
	}
	d.connector, d.queue = network.Connector(link.To.Cluster, link.To.VHost, link.ID, "declare"), link.To.Name
	if d.queueType = source.Type; link.To.Name == link.From.Name {
		d.arguments = config.Table(source.Arguments)
	}
}

func (d *declarer) ensure(ctx context.Context) error {
	if d.connector == nil {
		return nil
	}
	conn, err := d.connector.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Queue(ctx, d.queue); !amqp091.IsNotFound(err) {
		d.connector = nil
		return nil // the publisher finds any other trouble
	}
	arguments, _, err := publish.DeclareLike(ctx, conn, control.Declare, d.queue, d.queueType, d.arguments)
	if err == nil {
		shown, _ := json.Marshal(arguments) // text, numbers and flags
		d.connector, d.declared = nil, fmt.Sprintf("declared the missing queue %q, durable, with the arguments %s", d.queue, shown)
	}
	return err
}
