package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// templatePatience is how long a missing destination waits for the source's management API. A queue's
// type cannot be changed later, but an API that never answers must not stop the link.
const templatePatience = 10 * time.Second

var errNoTemplate = errors.New("the source is no queue")

// template is the source queue, as the model of a destination queue that is missing. Applications declare
// their queues alike at every site, and fail on one that differs.
type template struct {
	from    config.Endpoint
	link    string
	network amqp091.Network

	mu       sync.Mutex // lanes connect together
	failedAt time.Time  // of the first failure in a row
}

func newTemplate(link config.Link, network amqp091.Network) *template {
	if link.To.Kind != config.Queue || link.To.Arguments != nil {
		return nil
	}
	return &template{from: link.From.Endpoint, link: link.ID, network: network}
}

// read returns the source queue. If it cannot, wait says that another try may succeed.
func (t *template) read(ctx context.Context) (queue management.Queue, wait bool, err error) {
	if t.from.Kind != config.Queue {
		return queue, false, errNoTemplate
	}
	api := management.New(t.network.Dialer, t.from.Cluster)
	defer api.Close()
	ctx, cancel := context.WithTimeout(ctx, templatePatience)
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
	return queue, err != nil && management.Available(t.from.Cluster) && time.Since(t.failedAt) < templatePatience, err
}

// declareLikeSource declares the destination queue, and says how.
func (d *Destination) declareLikeSource(ctx context.Context, conn *amqp091.Conn) error {
	source, wait, unseen := d.template.read(ctx)
	if wait {
		return fmt.Errorf("queue %q is missing, and is to be declared like the source: %w", d.to.Name, unseen)
	}
	arguments, typeOnly, how := amqp091.Table(config.Table(source.Arguments)), amqp.Table{}, "like the source"
	if source.Type != "" && source.Type != amqp.QueueTypeClassic { // an old broker tells "classic" from no type
		arguments[amqp.QueueTypeArg], typeOnly[amqp.QueueTypeArg] = source.Type, source.Type
	}
	switch {
	case errors.Is(unseen, errNoTemplate):
		how = "with the vhost's default type"
	case unseen != nil:
		how = "with the vhost's default type, since no `management` shows the source queue"
	}
	err := DeclareQueue(ctx, conn, d.to.Name, arguments)
	if code := amqp091.Code(err); (code == amqp.AccessRefused || code == amqp.PreconditionFailed) && len(arguments) > len(typeOnly) {
		arguments, how = typeOnly, fmt.Sprintf("with only the source's type, since its other arguments were refused (%v)", err)
		err = DeclareQueue(ctx, conn, d.to.Name, arguments)
	}
	if err == nil {
		d.unconsumed.Store(new(discardingArgument(arguments)))
		shown, _ := json.Marshal(arguments) // they came from JSON
		d.journal.Notice(fmt.Sprintf("declared the missing queue %q on %s %s; its arguments are %s. "+
			"An application that declares it with others is refused; `to.arguments` chooses them.", d.to.Name, d.to.Cluster.Name, how, shown))
	}
	return err
}
