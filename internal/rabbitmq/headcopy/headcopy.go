// Package headcopy keeps a copy of the oldest message of a queue that `wanbridge move` has failed to empty.
// A quorum queue discards a message that it has delivered too often, so later moves try the destination
// with the copy, and leave the source alone until that works.
package headcopy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// How long a copy outlasts the last move. Its original may be gone by then, unnoticed, so only one
// whose original cannot bear more deliveries is kept for long.
const (
	Life     = time.Hour
	LongLife = 7 * 24 * time.Hour
)

// Copy is a copy of the oldest message of a source, as an engine.Message.
type Copy struct {
	publish.Message
	Depth int // of the source; a lower one means that the original has probably been taken
}

// New copies a message of a source that has the given depth.
func New(m engine.Message, depth int) *Copy {
	publishing, _ := m.Publishing() // a delivery from a queue has this form already
	publishing.Headers = publish.WithoutDeliveryHeaders(publishing.Headers)
	return newCopy(publishing, m.Route(), depth)
}

func newCopy(content amqp.Publishing, route engine.Route, depth int) *Copy {
	return &Copy{publish.Message{Content: content, Origin: route, Info: amqp091.DeliveryInfo{Size: len(content.Body)}}, depth}
}

// IsCopyOf reports whether m is the original.
func (c *Copy) IsCopyOf(m engine.Message) bool {
	return reflect.DeepEqual(c, New(m, c.Depth))
}

// Store is the classic queue, which counts no deliveries, that holds a source's copy.
type Store struct {
	connector *amqp091.Connector
	Queue     string
}

// NewStore returns the store for a source queue.
func NewStore(connector *amqp091.Connector, source string) Store {
	sum := sha256.Sum256([]byte(source))
	return Store{connector, fmt.Sprintf("%s@move.%x", control.Prefix, sum[:8])}
}

// Load returns the copy, or nil if there is none that can be read.
func (s Store) Load(ctx context.Context, conn *amqp091.Conn) *Copy {
	d, found, err := control.Peek(ctx, conn, s.Queue)
	if !found || err != nil {
		return nil
	}
	headers, body, err := publish.SplitBody(d.Body, d.Headers["header-bytes"])
	if err != nil {
		return nil
	}
	depth, _ := d.Headers["depth"].(int64)
	exchange, _ := d.Headers["exchange"].(string)
	key, _ := d.Headers["routing-key"].(string)
	d.Headers, d.Body = headers, body
	return newCopy(publish.FromDelivery(&d), engine.Route{Exchange: exchange, Key: key}, int(depth))
}

// Save replaces the copy. Its headers go in the body, where no CC can route it elsewhere. Its user id
// stays where the broker checks it, or anyone who may write to the queue could have one passed on as valid.
func (s Store) Save(c *Copy, life time.Duration) error {
	headers, stored := amqp091.AppendTable(nil, c.Content.Headers), c.Content
	stored.Body = slices.Concat(headers, stored.Body)
	stored.Headers = amqp.Table{
		"header-bytes": int64(len(headers)), "depth": int64(c.Depth), "exchange": c.Origin.Exchange, "routing-key": c.Origin.Key,
	}
	return s.replace(func(ch *amqp.Channel) error {
		arguments := control.ClassicArguments()
		arguments[amqp.QueueTTLArg] = life.Milliseconds()
		if _, err := ch.QueueDeclare(s.Queue, true, false, false, false, arguments); err != nil {
			return err
		}
		return amqp091.PublishAndConfirm(ch, "", s.Queue, stored)
	})
}

// Discard deletes the copy, with its queue.
func (s Store) Discard() error { return s.replace(func(*amqp.Channel) error { return nil }) }

// replace deletes the queue, and then calls fill. It has a connection of its own, which an alarm would
// freeze, and ignores an interruption, which is when it is needed.
func (s Store) replace(fill func(*amqp.Channel) error) error {
	const timeout = 5 * time.Second
	ctx, cancel := context.WithTimeoutCause(context.Background(), timeout, errors.New("the broker has an alarm, or does not answer"))
	defer cancel()
	conn, err := s.connector.Connect(ctx)
	if err == nil {
		defer conn.Close()
		err = conn.Call(ctx, func(ch *amqp.Channel) error {
			if _, err := ch.QueueDelete(s.Queue, false, false, false); err != nil {
				return err
			}
			return fill(ch)
		})
	}
	if err != nil {
		return fmt.Errorf("write queue %q: %w", s.Queue, err)
	}
	return nil
}
