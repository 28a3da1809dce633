package queue

import (
	"context"
	"crypto/rand"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// record is the source broker's memory of what a buffer may be bound for, which AMQP cannot list.
//
// It is the union of the messages in a queue. A new one is confirmed before the old ones are removed,
// and none is removed unread, so a crash can only leave too much in it; and unbinding too much is harmless.
type record struct {
	control  *control.ControlQueues
	queue    string
	messages map[string]bool // by id, those read or written: whether a later one has replaced it
	depth    int             // what the queue should hold
	worn     bool            // it is gone or has been read before, and a delivery limit might discard it
	unseen   bool            // no look has found it since it was written
	fleeting bool            // it went before the first look
	marked   bool
}

func newRecord(queues *control.ControlQueues, link string) *record {
	return &record{control: queues, queue: control.BindingsQueue(link), messages: map[string]bool{}}
}

// read returns the bindings in the messages that it has not seen before, and removes the replaced ones.
func (r *record) read(ctx context.Context, conn *amqp091.Conn) ([]amqp091.Binding, error) {
	state, err := conn.Queue(ctx, r.queue)
	if amqp091.IsNotFound(err) {
		err = control.Declare(ctx, conn, r.queue, control.QueueArguments(r.control.Link))
	}
	if err != nil {
		return nil, err
	}
	gone := state.Messages == 0 && r.depth > 0
	if gone {
		if _, found, err := control.Peek(ctx, conn, r.queue); found || err != nil {
			r.worn = r.worn || found
			return nil, amqp091.WithPermissionRemedy(err, "read")
		}
		r.worn = true
		r.control.RecordDiscarded.Store(true)
	}
	if r.fleeting, r.unseen = gone && r.unseen, false; state.Messages == r.depth {
		return nil, nil
	}
	var news []amqp091.Binding
	err = conn.Guard(ctx, func() error {
		ch, err := conn.Channel()
		if err != nil {
			return err
		}
		defer func() { _ = conn.GiveBack(ch) }() // what was not removed
		news, err = r.scan(ch, state.Messages)
		return err
	})
	return news, amqp091.WithPermissionRemedy(err, "read")
}

func (r *record) scan(ch *amqp.Channel, depth int) (news []amqp091.Binding, err error) {
	removed := 0
	// The newest message need not be fetched if all before it were replaced by it.
	for i := 0; i < depth && (removed == 0 || removed < depth-1); i++ {
		message, ok, err := ch.Get(r.queue, false)
		if err != nil || !ok {
			return news, err
		}
		switch replaced, seen := r.messages[message.MessageId]; {
		case replaced:
			if err := message.Ack(false); err != nil {
				return news, err
			}
			delete(r.messages, message.MessageId)
			removed++
		case !seen:
			bindings, err := decodeRecord(message.Type, message.Body)
			if err != nil {
				r.control.Journal.Notice(fmt.Sprintf("the record of bindings %q is incomplete: %v", r.queue, err))
				continue
			}
			news, r.messages[message.MessageId] = append(news, bindings...), false
			r.worn = r.worn || message.Redelivered
		}
	}
	r.depth = depth - removed
	return news, nil
}

// write replaces all that has been read or written. The next read removes it from the queue.
func (r *record) write(ctx context.Context, bindings []amqp091.Binding) error {
	body, err := encodeRecord(bindings)
	if err != nil {
		return err
	}
	id := rand.Text()
	if err := r.control.Store(ctx, r.queue, amqp.Publishing{MessageId: id, Type: recordType, DeliveryMode: amqp.Persistent, Body: body}); err != nil {
		return err
	}
	for earlier := range r.messages {
		r.messages[earlier] = true
	}
	r.messages[id], r.worn = false, false
	r.depth, r.unseen = 1, true
	return nil
}
