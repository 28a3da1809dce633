package move

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	"github.com/wanbridge/wanbridge/loopguard"
)

// How long a stand-in outlasts the last move. Its original may be gone by then, unnoticed, so only one
// whose original cannot bear more deliveries is kept for long.
const (
	standInLife     = time.Hour
	wornStandInLife = 7 * 24 * time.Hour
)

// standIn is a copy of the oldest message of a source. A quorum queue discards a message that it has
// delivered too often, so later moves try the destination with the copy, and leave the source alone.
type standIn struct {
	publishing amqp.Publishing
	route      engine.Route
	depth      int // of the source; a lower one means that the original has probably been taken
}

func newStandIn(m engine.Message, depth int) *standIn {
	publishing, _ := m.Publishing() // a delivery from a queue has this form already
	headers := amqp.Table{}
	maps.Copy(headers, publishing.Headers)
	maps.DeleteFunc(headers, func(name string, _ any) bool { return publish.IsDeliveryHeader(name) })
	publishing.Headers = headers
	return &standIn{publishing, m.Route(), depth}
}

func (s *standIn) Size() int                            { return len(s.publishing.Body) }
func (s *standIn) Route() engine.Route                  { return s.route }
func (s *standIn) Header(name string) any               { return s.publishing.Headers[name] }
func (s *standIn) Checksum() loopguard.Checksum         { return amqp10.Checksum(&s.publishing) }
func (s *standIn) Publishing() (amqp.Publishing, error) { return s.publishing, nil }

func (s *standIn) standsFor(m engine.Message) bool {
	return reflect.DeepEqual(s, newStandIn(m, s.depth))
}

// standInStore is the classic queue, which counts no deliveries, that holds a source's stand-in.
type standInStore struct {
	connector *amqp091.Connector
	queue     string
}

func standInQueue(source string) string {
	sum := sha256.Sum256([]byte(source))
	return fmt.Sprintf("%s@move.%x", control.Prefix, sum[:8])
}

// load returns the stand-in, or nil if there is none that can be read.
func (st standInStore) load(ctx context.Context, conn *amqp091.Conn) *standIn {
	var d amqp.Delivery
	if conn.Call(ctx, func(ch *amqp.Channel) (err error) {
		var found bool
		if d, found, err = ch.Get(st.queue, false); !found {
			return err
		}
		return d.Nack(false, true)
	}) != nil {
		return nil
	}
	length, _ := d.Headers["header-bytes"].(int64)
	if length <= 0 || length > int64(len(d.Body)) {
		return nil
	}
	headers, err := amqp091.ParseTable(d.Body[:length])
	if err != nil {
		return nil
	}
	depth, _ := d.Headers["depth"].(int64)
	s := &standIn{publishing: publish.FromDelivery(&d), depth: int(depth)}
	s.publishing.Headers, s.publishing.Body = headers, d.Body[length:]
	s.route.Exchange, _ = d.Headers["exchange"].(string)
	s.route.Key, _ = d.Headers["routing-key"].(string)
	return s
}

// save replaces the stand-in. Its headers go in the body, where no CC can route it elsewhere. Its user id
// stays where the broker checks it, or anyone who may write to the queue could have one passed on as valid.
func (st standInStore) save(s *standIn, life time.Duration) error {
	headers, stored := amqp091.AppendTable(nil, s.publishing.Headers), s.publishing
	stored.Body = slices.Concat(headers, stored.Body)
	stored.Headers = amqp.Table{
		"header-bytes": int64(len(headers)), "depth": int64(s.depth), "exchange": s.route.Exchange, "routing-key": s.route.Key,
	}
	return st.replace(func(ch *amqp.Channel) error {
		if _, err := ch.QueueDeclare(st.queue, true, false, false, false, amqp.Table{
			amqp.QueueTypeArg: amqp.QueueTypeClassic, amqp.QueueTTLArg: life.Milliseconds(), "x-internal-purpose": "wanbridge",
		}); err != nil {
			return err
		}
		return amqp091.PublishAndConfirm(ch, "", st.queue, stored)
	})
}

func (st standInStore) discard() error { return st.replace(func(*amqp.Channel) error { return nil }) }

// replace deletes the queue, and then calls fill. It has a connection of its own, which an alarm would
// freeze, and ignores an interruption, which is when it is needed.
func (st standInStore) replace(fill func(*amqp.Channel) error) error {
	const patience = 5 * time.Second
	ctx, cancel := context.WithTimeoutCause(context.Background(), patience, errors.New("the broker has an alarm, or does not answer"))
	defer cancel()
	conn, err := st.connector.Connect(ctx)
	if err == nil {
		defer conn.Close()
		err = conn.Call(ctx, func(ch *amqp.Channel) error {
			if _, err := ch.QueueDelete(st.queue, false, false, false); err != nil {
				return err
			}
			return fill(ch)
		})
	}
	if err != nil {
		return fmt.Errorf("write queue %q: %w", st.queue, err)
	}
	return nil
}
