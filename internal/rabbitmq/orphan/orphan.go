// Package orphan finds the buffers and parked messages that no link reads any more.
package orphan

import (
	"context"
	"maps"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// Orphan is a queue with messages, of a link that nobody runs.
type Orphan struct {
	Link     string // the name under which it is stored
	Queue    string
	Messages int
	ends     Ends // the link's, as far as they are known
}

// Search looks for the orphans of one vhost.
type Search struct {
	Network amqp091.Network
	At      config.Endpoint
	Links   []config.Link          // that run here, and may declare
	Owned   func(link string) bool // reports whether a name is that of a link of the file, at any site
}

func (s Search) connector() *amqp091.Connector {
	return s.Network.Connector(s.At.Cluster, s.At.VHost, "", "orphans")
}

// messageQueues are those of a link's queues that can be orphans.
func messageQueues(link string) (names []string) {
	for _, q := range control.DurableQueues(link) {
		if q.Content == control.Messages {
			names = append(names, q.Name)
		}
	}
	return names
}

// Find returns the orphans in order of name. Without the management API it goes by the vhost's roster,
// and enters the links in that.
func (s Search) Find(ctx context.Context) (orphans []Orphan, err error) {
	var roster Roster
	if management.Available(s.At.Cluster) {
		if roster, err = s.rosterFromAPI(ctx); err == nil && len(roster) == 0 {
			return nil, nil
		}
	} else if len(s.Links) == 0 {
		return nil, nil
	}
	conn, failure := s.connector().Connect(ctx)
	if failure != nil {
		return nil, failure
	}
	defer conn.Close()
	if roster == nil {
		if roster, err = s.updateRoster(ctx, conn); roster == nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(roster)) {
		if s.Owned(name) {
			continue
		}
		found, err := findOrphans(ctx, conn, name, roster[name])
		if err != nil {
			return nil, err
		}
		orphans = append(orphans, found...)
	}
	return orphans, nil
}

// rosterFromAPI makes a roster of the queues that belong to no link of the file.
func (s Search) rosterFromAPI(ctx context.Context) (Roster, error) {
	api := management.New(s.Network.Dialer, s.At.Cluster)
	defer api.Close()
	queues, err := api.DeclaredQueues(ctx, s.At.VHost)
	if err != nil {
		return nil, err
	}
	roster := Roster{}
	for _, queue := range queues {
		own, _ := control.ParseQueueName(queue.Name)
		name := own.Link
		if own.Content != control.Messages || s.Owned(name) {
			continue
		}
		ends := roster[name]
		if queue.Name == control.BufferQueue(name) {
			bindings, _ := api.QueueBindings(ctx, s.At.VHost, queue.Name) // they only help to choose the link that reports the orphan
			for _, b := range bindings {
				ends.Source = max(ends.Source, b.Source) // any but the default exchange
			}
		}
		roster[name] = ends
	}
	return roster, nil
}

// findOrphans returns those of a link's queues that hold messages, unless a sidecar with another file runs the link.
func findOrphans(ctx context.Context, conn *amqp091.Conn, name string, ends Ends) (orphans []Orphan, err error) {
	for _, queue := range messageQueues(name) {
		switch state, err := conn.Queue(ctx, queue); {
		case amqp091.IsNotFound(err), amqp091.IsAccessRefused(err):
		case err != nil || state.Consumers > 0:
			return nil, err
		case state.Messages > 0:
			orphans = append(orphans, Orphan{name, queue, state.Messages, ends})
		}
	}
	if len(orphans) == 0 {
		return nil, nil
	}
	if running, err := control.IsRunning(ctx, conn, name); running || err != nil && amqp091.Code(err) == 0 {
		return nil, err
	}
	return orphans, nil
}

// Similarity ranks how much a link resembles the orphan's: by its source, its destination, and then the start of its name.
func (o Orphan) Similarity(link config.Link) (rank int) {
	const nameRanks = 256 // exceeds the length of any name
	for rank < min(len(o.Link), len(link.Name)) && o.Link[rank] == link.Name[rank] {
		rank++
	}
	ends := endsOf(link)
	if ends.Source == o.ends.Source {
		rank += 2 * nameRanks
	}
	if ends.Destination == o.ends.Destination {
		rank += nameRanks
	}
	return rank
}
