package publish

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	unconsumedTopic  = "unconsumed destination"
	unconsumedPeriod = 2 * time.Second
)

// discardingArgument names an argument by which a queue discards what nobody consumes, if it has one.
func discardingArgument(arguments amqp.Table) string {
	discarding := []string{amqp.QueueTTLArg}
	if arguments["x-dead-letter-exchange"] == nil {
		discarding = append(discarding, amqp.QueueMessageTTLArg)
		if overflow := arguments[amqp.QueueOverflowArg]; overflow == nil || overflow == amqp.QueueOverflowDropHead {
			discarding = append(discarding, amqp.QueueMaxLenArg, amqp.QueueMaxLenBytesArg)
		}
	}
	for _, name := range discarding {
		if arguments[name] != nil {
			return name
		}
	}
	return ""
}

// awaitConsumer asks for attention while a queue that the link declared with the source's limits has
// yet to see a consumer. Until then the link fills a queue that may be nobody's, and that discards.
func (d *Destination) awaitConsumer(ctx context.Context) {
	argument := d.unconsumed.Load()
	if argument == nil || *argument == "" {
		d.journal.Clear(unconsumedTopic) // it may have been declared again, without limits
		return
	}
	d.journal.Raise(unconsumedTopic, health.Concern{
		Cause: health.Discarding,
		Reason: fmt.Sprintf("queue %q on %s was declared with the source's %s, and discards by it while it has no consumer",
			d.to.Name, d.to.Cluster.Name, *argument),
		Remedy: "Start its consumers, or pause the link until they run. `to.arguments` declares a missing queue without such limits.",
	})
	// On a connection of its own, since an alarm blocks the one that publishes.
	connector := d.template.network.Connector(d.to.Cluster, d.to.VHost, d.template.link, "watch")
	for !consumerAppears(ctx, connector, d.to.Name) {
		if !backoff.Sleep(ctx, unconsumedPeriod) {
			return
		}
	}
	d.unconsumed.Store(nil)
	d.journal.Clear(unconsumedTopic)
}

// consumerAppears looks at a queue until it has a consumer, or a look fails.
func consumerAppears(ctx context.Context, connector *amqp091.Connector, name string) bool {
	conn, err := connector.Connect(ctx)
	if err != nil {
		return false
	}
	defer conn.Close()
	for {
		queue, err := conn.Queue(ctx, name)
		if err != nil || queue.Consumers > 0 || !backoff.Sleep(ctx, unconsumedPeriod) {
			return queue.Consumers > 0
		}
	}
}
