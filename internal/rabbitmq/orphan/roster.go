package orphan

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// rosterType is the type property of a roster's message, and names its format: JSON, a roster.
	rosterType = "wanbridge.links.v1"
	// maxRosterMessages bounds a read of a queue that someone has filled. Each write leaves only one.
	maxRosterMessages = 100
)

// Roster is the links that have run in a vhost, by name. It stands in for the management API's list of
// queues, which AMQP does not have.
type Roster map[string]Ends

// Ends are a link's source and destination. They are kept so that the most similar running link can report its orphans.
type Ends struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func endsOf(link config.Link) Ends {
	return Ends{link.From.Name, fmt.Sprintf("%s %s %s", link.To.Cluster.Name, link.To.VHost, link.To.Name)}
}

// ReadRoster returns the roster of a connection's vhost.
func ReadRoster(ctx context.Context, conn *amqp091.Conn) (roster Roster, err error) {
	err = withRoster(ctx, conn, func(stored Roster) (bool, error) {
		roster = stored
		return false, nil
	})
	return roster, err
}

// withRoster holds the roster's messages while use runs, and removes them if it has stored another in
// their place. The roster is the union of the messages, so writers that overlap lose nothing.
func withRoster(ctx context.Context, conn *amqp091.Conn, use func(Roster) (replaced bool, err error)) error {
	var (
		ch     *amqp.Channel
		last   uint64
		roster = Roster{}
	)
	if err := conn.Guard(ctx, func() (err error) {
		if ch, err = conn.Channel(); err != nil {
			return err
		}
		for range maxRosterMessages {
			message, ok, err := ch.Get(control.RosterQueue, false)
			if err != nil || !ok {
				return err
			}
			var part Roster
			if last = message.DeliveryTag; message.Type == rosterType && json.Unmarshal(message.Body, &part) == nil {
				maps.Copy(roster, part)
			}
		}
		return nil
	}); err != nil {
		return fmt.Errorf("read queue %q: %w", control.RosterQueue, err)
	}
	defer func() { _ = conn.Guard(ctx, ch.Close) }() // which puts back what was not removed
	maps.DeleteFunc(roster, func(name string, _ Ends) bool { return !control.IsLinkName(name) })
	replaced, err := use(roster)
	if !replaced || err != nil || last == 0 {
		return err
	}
	return ch.Ack(last, true)
}

// updateRoster adds the links to the roster, and takes out the names that have no queues left.
func (s Search) updateRoster(ctx context.Context, conn *amqp091.Conn) (roster Roster, err error) {
	if err := control.Declare(ctx, conn, control.RosterQueue, control.ClassicArguments()); err != nil {
		return nil, err
	}
	err = withRoster(ctx, conn, func(stored Roster) (bool, error) {
		roster = maps.Clone(stored)
		for _, link := range s.Links {
			roster[link.Name] = endsOf(link)
		}
		maps.DeleteFunc(roster, func(name string, _ Ends) bool {
			return !s.Owned(name) && !slices.ContainsFunc(messageQueues(name), func(queue string) bool {
				_, err := conn.Queue(ctx, queue)
				return !amqp091.IsNotFound(err)
			})
		})
		if maps.Equal(roster, stored) {
			return false, nil
		}
		body, err := json.Marshal(roster)
		if err != nil {
			return false, err
		}
		return true, publish.Store(ctx, s.connector(), control.RosterQueue, amqp.Publishing{Type: rosterType, DeliveryMode: amqp.Persistent, Body: body})
	})
	return roster, err
}
