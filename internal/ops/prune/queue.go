package prune

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const federationPrefix = "federation: "

var (
	errInFile   = fault.With(errors.New("belongs to a link of the file"), "Drain the link and remove it from the file first.")
	errConsumed = fault.With(errors.New("has a consumer"), "Stop the link, or remove the federation policy, first.")
	errLeased   = fault.With(errors.New("belongs to a link that is running"), "Stop the sidecar that runs it, which may read another file.")
)

// Queue is a queue of a link or of Federation.
type Queue struct {
	Place    Place
	Name     string
	Link     string // empty for Federation's
	Messages int

	classic bool
	record  bool  // it holds only the link's own notes, which are nobody's data
	inUse   error // why it may not be deleted
}

// parseQueue reports whether a queue has a name that wanbridge or Federation gives.
func parseQueue(place Place, name string) (q Queue, ok bool) {
	own, ours := control.ParseQueueName(name)
	return Queue{Place: place, Name: name, Link: own.Link, record: own.Content == control.Records}, ours || strings.HasPrefix(name, federationPrefix)
}

func (q Queue) String() string { return fmt.Sprintf("queue %q in %s", q.Name, q.Place) }

// matchesName reports whether deleting the name deletes the queue.
func (q Queue) matchesName(name string) bool {
	return name == q.Name || name != "" && name == q.Link || q.Name == control.BindingsQueue(q.Link) && name == control.BufferQueue(q.Link)
}

// refresh reads the queue's depth and whether it is in use. It asks over AMQP,
// since the management API's figures are some seconds old.
func (q *Queue) refresh(ctx context.Context, conn *amqp091.Conn) error {
	state, err := conn.Queue(ctx, q.Name)
	if err != nil {
		return err
	}
	if !q.record {
		q.Messages = state.Messages
	}
	if state.Consumers > 0 {
		q.inUse = errConsumed
	} else if q.Link != "" {
		var leased bool
		if leased, err = control.IsRunning(ctx, conn, q.Link); leased {
			q.inUse = errLeased
		}
	}
	return err
}
