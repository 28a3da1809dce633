package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// templateTimeout is how long a missing destination waits for the source's management API. A queue's
// type cannot be changed later, but an API that never answers must not stop the link.
const templateTimeout = 10 * time.Second

var errNoTemplate = errors.New("the source is no queue")

// template is the source queue, as the model of a destination queue that is missing. Applications declare
// their queues alike at every site, and fail on one that differs.
type template struct {
	from    config.Endpoint
	isQueue bool // otherwise there is nothing to copy
	link    string
	network amqp091.Network

	mu       sync.Mutex // lanes connect together
	failedAt time.Time  // of the first failure in a row
}

// read returns the source queue. If it cannot, wait says that another try may succeed.
func (t *template) read(ctx context.Context) (queue management.Queue, wait bool, err error) {
	if !t.isQueue {
		return queue, false, errNoTemplate
	}
	api := management.New(t.network.Dialer, t.from.Cluster)
	defer api.Close()
	began := time.Now()
	queue, err = api.Queue(management.WithAnswerTimeout(ctx, templateTimeout), t.from.VHost, t.from.Name)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.failedAt = time.Time{}
	} else if t.failedAt.IsZero() {
		t.failedAt = began
	}
	return queue, err != nil && management.Available(t.from.Cluster) && time.Since(t.failedAt) < templateTimeout, err
}

// declareLikeSource declares the destination queue, and tells the operator which arguments it got.
func (d *Destination) declareLikeSource(ctx context.Context, conn *amqp091.Conn) error {
	source, wait, unread := d.template.read(ctx)
	if wait {
		return fmt.Errorf("queue %q is missing, and is to be declared like the source: %w", d.to.Name, unread)
	}
	how := "like the source"
	switch {
	case errors.Is(unread, errNoTemplate):
		how = "with the vhost's default type"
	case unread != nil:
		how = "with the vhost's default type, since no `management` shows the source queue"
	}
	arguments, refusal, err := DeclareLike(ctx, conn, DeclareQueue, d.to.Name, source.Type, config.Table(source.Arguments))
	if refusal != nil {
		how = fmt.Sprintf("with only the source's type, since its other arguments were refused (%v)", refusal)
	}
	if err == nil {
		d.discardsBy.Store(new(policy.DiscardingArgument(arguments)))
		shown, _ := json.Marshal(arguments) // they came from JSON
		d.reporter.Notice(fmt.Sprintf("declared the missing queue %q on %s %s; its arguments are %s. "+
			"An application that declares it with others is refused; `to.arguments` chooses them.", d.to.Name, d.to.Cluster.Name, how, shown))
	}
	return err
}

const (
	unconsumedTopic  = "unconsumed destination"
	unconsumedPeriod = 2 * time.Second
)

// WarnUntilConsumed asks for attention while a queue that the link declared with the source's limits has
// yet to see a consumer. Until then the link fills a queue that may be nobody's, and that discards.
func (d *Destination) WarnUntilConsumed(ctx context.Context) {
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
