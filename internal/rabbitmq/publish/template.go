package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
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
	ctx, cancel := context.WithTimeout(ctx, templateTimeout)
	defer cancel()
	began := time.Now()
	queue, err = api.Queue(ctx, t.from.VHost, t.from.Name)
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
