// Package orphan finds the buffers and parked messages that no link reads any more.
package orphan

import (
	"context"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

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
	ends     Ends // as far as they are known
}

// Search is a look at one vhost.
type Search struct {
	Network amqp091.Network
	At      config.Endpoint
	Links   []config.Link          // that run here, and may declare
	Owned   func(link string) bool // reports whether a name is that of a link of the file, at any site
}

func (s Search) connector() *amqp091.Connector {
	return s.Network.Connector(s.At.Cluster, s.At.VHost, "", "orphans")
}

func queuesOf(link string) []string {
	return []string{control.BufferQueue(link), control.ParkedQueue(link)}
}

// Find returns the orphans in order of name. Without the management API it goes by the vhost's roster,
// and enters the links in that.
func (s Search) Find(ctx context.Context) (orphans []Orphan, err error) {
	var roster Roster
	if management.Available(s.At.Cluster) {
		if roster, err = s.list(ctx); err == nil && len(roster) == 0 {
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
		if roster, err = s.enrol(ctx, conn); roster == nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(roster)) {
		if s.Owned(name) {
			continue
		}
		found, err := unread(ctx, conn, name, roster[name])
		if err != nil {
			return nil, err
		}
		orphans = append(orphans, found...)
	}
	return orphans, nil
}

// list makes a roster of the queues that belong to no link of the file.
func (s Search) list(ctx context.Context) (Roster, error) {
	api := management.New(s.Network.Dialer, s.At.Cluster)
	defer api.Close()
	queues, err := api.DeclaredQueues(ctx, s.At.VHost)
	if err != nil {
		return nil, err
	}
	roster := Roster{}
	for _, queue := range queues {
		name, _, _ := strings.Cut(strings.TrimPrefix(queue.Name, control.Prefix), ".")
		if !control.IsLinkName(name) || !slices.Contains(queuesOf(name), queue.Name) || s.Owned(name) {
			continue
		}
		ends := roster[name]
		if queue.Name == control.BufferQueue(name) {
			bindings, _ := api.QueueBindings(ctx, s.At.VHost, queue.Name) // they only choose whom to tell
			for _, b := range bindings {
				ends.Source = max(ends.Source, b.Source) // any but the default exchange
			}
		}
		roster[name] = ends
	}
	return roster, nil
}

// unread returns the queues of a name that hold messages, unless a link of another file is at work on them.
func unread(ctx context.Context, conn *amqp091.Conn, name string, ends Ends) (orphans []Orphan, err error) {
	for _, queue := range queuesOf(name) {
		switch state, err := conn.Queue(ctx, queue); {
		case amqp091.Code(err) == amqp.NotFound, amqp091.Code(err) == amqp.AccessRefused:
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

// Concern ranks how much a link has to do with an orphan: by its ends, and then by its name.
func (o Orphan) Concern(link config.Link) (rank int) {
	const nameRanks = 256 // more than a name is long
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
