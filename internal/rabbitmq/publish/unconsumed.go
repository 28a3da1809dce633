package publish

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	unconsumedTopic  = "unconsumed destination"
	unconsumedPeriod = 2 * time.Second
)

// warnUntilConsumed asks for attention while a queue that the link declared with the source's limits has
// yet to see a consumer. Until then the link fills a queue that may be nobody's, and that discards.
func (d *Destination) warnUntilConsumed(ctx context.Context) {
	argument := d.discardsBy.Load()
	if argument == nil || *argument == "" {
		d.reporter.Clear(unconsumedTopic) // it may have been declared again, without limits
		return
	}
	d.reporter.Raise(unconsumedTopic, health.Concern{
		Cause: health.Discarding,
		Reason: fmt.Sprintf("queue %q on %s was declared with the source's %s, and discards by it while it has no consumer",
			d.to.Name, d.to.Cluster.Name, *argument),
		Remedy: "Start its consumers, or pause the link until they run. `to.arguments` declares a missing queue without such limits.",
	})
	// On a connection of its own, since an alarm blocks the one that publishes.
	redialer := amqp091.Redialer{Connector: d.template.network.Connector(d.to.Cluster, d.to.VHost, d.template.link, "watch")}
	defer redialer.Close()
	for {
		if conn, err := redialer.Conn(ctx); err == nil {
			if queue, _ := conn.Queue(ctx, d.to.Name); queue.Consumers > 0 {
				break
			}
		}
		if !backoff.Sleep(ctx, unconsumedPeriod) {
			return
		}
	}
	d.discardsBy.Store(nil)
	d.reporter.Clear(unconsumedTopic)
}
