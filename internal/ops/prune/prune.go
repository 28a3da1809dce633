// Package prune finds and deletes the queues that removed links and the Federation plugin leave behind.
package prune

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Pruner looks in the vhosts that a file uses.
type Pruner struct {
	Config  *config.Config
	Network amqp091.Network
	Cluster string // if set, the only one to look in
	VHost   string // if set, the only vhost to look in
	// Skipped is told of each vhost that no link reads from, and that the user cannot enter.
	Skipped func(Place)
}

// List returns the queues that belong to no link of the file and are not in use. It goes on past a
// vhost that it cannot read, so there may be both queues and an error.
func (p Pruner) List(ctx context.Context) ([]Queue, error) {
	queues, err := p.find(ctx, nil)
	return slices.DeleteFunc(queues, func(q Queue) bool { return q.inUse != nil || q.Name == control.LineageQueue(q.Link) }), err
}

// Delete deletes queues, each named by itself or by its link, and reports each as it goes. Unless
// all of them can be deleted, it deletes none.
func (p Pruner) Delete(ctx context.Context, names []string, force bool, deleted func(Queue)) error {
	queues, err := p.find(ctx, names)
	if err != nil {
		return err // the name might mean a queue there
	}
	for _, name := range names {
		if err := checkDeletable(name, queues, force); err != nil {
			return fmt.Errorf("%w; nothing was deleted", err)
		}
	}
	for _, q := range queues {
		if err := p.delete(ctx, q, force); err != nil {
			return fmt.Errorf("delete %s: %w", q, err)
		}
		deleted(q)
	}
	return nil
}

func checkDeletable(name string, queues []Queue, force bool) error {
	named := slices.DeleteFunc(slices.Clone(queues), func(q Queue) bool { return !q.matchesName(name) })
	if len(named) == 0 {
		return fault.With(fmt.Errorf("%q is neither a queue that a link or Federation has left behind, nor the link of one", name),
			"Run `wanbridge prune` with no name for the list.")
	}
	for _, q := range named {
		switch {
		case q.Place.String() != named[0].Place.String():
			return fault.With(fmt.Errorf("%q is both in %s and in %s", name, named[0].Place, q.Place), "Choose with --cluster and --vhost.")
		case q.inUse != nil:
			return fmt.Errorf("%s %w", q, q.inUse)
		case q.Messages > 0 && !force:
			return fault.With(fmt.Errorf("%s is not empty: it holds %d", q, q.Messages),
				"Save the messages with `wanbridge move`, or discard them with --force.")
		}
	}
	return nil
}

func (p Pruner) delete(ctx context.Context, q Queue, force bool) error {
	conn, err := q.Place.connect(ctx, p.Network)
	if err != nil {
		return err
	}
	defer conn.Close()
	if !force && !q.record {
		at := config.Endpoint{Cluster: q.Place.Cluster, VHost: q.Place.VHost}
		if err := probe.AwaitRetries(ctx, conn, p.Network.Dialer, at, q.Name); err != nil {
			return err
		}
	}
	// Only a classic queue can be deleted on a condition, so the others are checked again just before.
	if err := q.refresh(ctx, conn); err != nil {
		return err
	}
	if q.inUse != nil || q.Messages > 0 && !force {
		return errors.New("it has just come into use")
	}
	if q.Link != "" {
		if err := control.PreparePrune(ctx, conn, q.Link, q.Name); err != nil {
			return err
		}
	}
	return conn.DeleteQueue(ctx, q.Name, q.classic, q.classic && !force && !q.record)
}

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
