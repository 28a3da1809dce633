package bindings

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// record is the list, kept at the source broker, of all that a buffer may be bound for.
//
// It is the union of the messages in a queue. A new message is confirmed before the old ones are removed,
// and none is removed unread, so a crash can only leave too much in it; and unbinding too much is harmless.
type record struct {
	control  *control.ControlQueues
	queue    string
	replaced map[string]bool // by message id, for those read or written: whether a later one has replaced it
	depth    int             // the messages that the queue should hold
	marked   bool            // the marker exchange, which says that the record has been written, is declared

	needsRewrite    bool // it is gone, or has been delivered before, so that a delivery limit might discard it
	justWritten     bool // it has not been read since it was written
	discardedAtOnce bool // it was gone at the first read after a write
}

func newRecord(queues *control.ControlQueues, link string) *record {
	return &record{control: queues, queue: control.BindingsQueue(link), replaced: map[string]bool{}}
}

// Recorded returns the bindings in the record under a link's name. It declares the record's queue if that is missing.
func Recorded(ctx context.Context, queues *control.ControlQueues, conn *amqp091.Conn, link string) ([]amqp091.Binding, error) {
	return newRecord(queues, link).read(ctx, conn)
}

// AddToRecord adds bindings to the record under a link's name.
func AddToRecord(ctx context.Context, queues *control.ControlQueues, conn *amqp091.Conn, link string, bindings []amqp091.Binding) error {
	r := newRecord(queues, link)
	recorded, err := r.read(ctx, conn)
	if err != nil {
		return err
	}
	return r.write(ctx, slices.Concat(recorded, bindings))
}

// read returns the bindings in the messages that it has not seen before, and removes the replaced messages.
func (r *record) read(ctx context.Context, conn *amqp091.Conn) (added []amqp091.Binding, err error) {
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
			r.needsRewrite = r.needsRewrite || found
			return nil, amqp091.WithPermissionRemedy(err, "read")
		}
		r.needsRewrite = true
		r.control.RecordDiscarded.Store(true)
	}
	if r.discardedAtOnce, r.justWritten = gone && r.justWritten, false; state.Messages == r.depth {
		return nil, nil
	}
	err = conn.Browse(ctx, func(ch *amqp.Channel) (err error) {
		added, err = r.scan(ch, state.Messages)
		return err
	})
	return added, amqp091.WithPermissionRemedy(err, "read")
}

func (r *record) scan(ch *amqp.Channel, depth int) (added []amqp091.Binding, err error) {
	removed := 0
	// The newest message need not be fetched if all before it were replaced by it.
	for i := 0; i < depth && (removed == 0 || removed < depth-1); i++ {
		message, ok, err := ch.Get(r.queue, false)
		if err != nil || !ok {
			return added, err
		}
		switch replaced, seen := r.replaced[message.MessageId]; {
		case replaced:
			if err := message.Ack(false); err != nil {
				return added, err
			}
			delete(r.replaced, message.MessageId)
			removed++
		case !seen:
			bindings, err := decodeRecord(message.Type, message.Body)
			if err != nil {
				r.control.Reporter.Notice(fmt.Sprintf("the record of bindings %q is incomplete: %v", r.queue, err))
				continue
			}
			added, r.replaced[message.MessageId] = append(added, bindings...), false
			r.needsRewrite = r.needsRewrite || message.Redelivered
		}
	}
	r.depth = depth - removed
	return added, nil
}

// write stores a message that replaces all those read or written so far. The next read removes them from the queue.
func (r *record) write(ctx context.Context, bindings []amqp091.Binding) error {
	body, err := encodeRecord(bindings)
	if err != nil {
		return err
	}
	id := rand.Text()
	if err := r.control.Store(ctx, r.queue, amqp.Publishing{MessageId: id, Type: recordType, DeliveryMode: amqp.Persistent, Body: body}); err != nil {
		return err
	}
	for earlier := range r.replaced {
		r.replaced[earlier] = true
	}
	r.replaced[id], r.needsRewrite = false, false
	r.depth, r.justWritten = 1, true
	return nil
}

const (
	// recordType is the type property of a record, and names its format: gzipped JSON, a list of recordedBinding.
	recordType = "wanbridge.bindings.v1"
	maxRecord  = 128 << 20 // bytes, once unzipped
)

var errRecordFormat = errors.New("it holds a message that this release cannot read")

// recordedBinding is a binding in a record. Its arguments stay as AMQP encodes them, since only the very
// same types unbind it.
type recordedBinding struct {
	Exchange  string `json:"exchange"`
	Key       string `json:"key"`
	Arguments []byte `json:"arguments"`
}

func encodeRecord(bindings []amqp091.Binding) ([]byte, error) {
	list := make([]recordedBinding, len(bindings))
	for i, b := range bindings {
		list[i] = recordedBinding{b.Exchange, b.Key, []byte(b.Arguments)}
	}
	var body bytes.Buffer
	zipped := gzip.NewWriter(&body)
	err := errors.Join(json.NewEncoder(zipped).Encode(list), zipped.Close())
	return body.Bytes(), err
}

func decodeRecord(kind string, body []byte) ([]amqp091.Binding, error) {
	var list []recordedBinding
	zipped, err := gzip.NewReader(bytes.NewReader(body))
	if kind != recordType || err != nil || json.NewDecoder(io.LimitReader(zipped, maxRecord)).Decode(&list) != nil {
		return nil, errRecordFormat
	}
	bindings := make([]amqp091.Binding, len(list))
	for i, r := range list {
		if bindings[i] = (amqp091.Binding{Exchange: r.Exchange, Key: r.Key, Arguments: string(r.Arguments)}); !bindings[i].Valid() {
			return nil, errRecordFormat
		}
	}
	return bindings, nil
}

const (
	// recordRetry spaces out the attempts at a record that is refused, or discarded as soon as it is written.
	recordRetry = 15 * time.Second
	// idleRecordPeriod is the time between an idle link's reads. They only find a record that has gone, and it has the bindings in memory.
	idleRecordPeriod = 15 * time.Second
	// stopTimeout bounds how long a stop waits to write the record for the next run.
	stopTimeout = 3 * time.Second
)

// readRecord adds to the set what other replicas and earlier runs have recorded. It fails only if the connection does.
func (r *reconciler) readRecord(ctx context.Context, conn *amqp091.Conn) error {
	due := r.recordDue
	if r.control.Idle() && r.recordErr == nil && !r.control.RecordDiscarded.Load() {
		due = due.Add(idleRecordPeriod - rebindPeriod)
	}
	if time.Now().Before(due) {
		return nil
	}
	recorded, err := r.record.read(ctx, conn)
	r.inherit(recorded)
	if err == nil && r.unread && r.record.depth == 0 {
		err = r.detectLostRecord(ctx, conn)
	}
	if err != nil && amqp091.Code(err) == 0 {
		return err
	}
	r.unread = r.unread && err != nil
	r.dirty = r.binder.rewriteDue.Swap(false) || r.dirty || r.record.needsRewrite || r.record.depth > 1 && len(recorded) > 0
	if r.recordDue = time.Now().Add(rebindPeriod); err != nil {
		r.recordDue = time.Now().Add(recordRetry)
	}
	r.setRecordErr(err)
	return nil
}

// detectLostRecord tells a record that was discarded, whose marker exchange remains, from one that was never written.
func (r *reconciler) detectLostRecord(ctx context.Context, conn *amqp091.Conn) error {
	if written, err := control.HasMarker(ctx, conn, r.record.queue); !written || len(r.set) > 0 && r.dirty {
		return err
	}
	if _, found, err := control.Peek(ctx, conn, r.record.queue); found || err != nil {
		return err
	}
	if r.recordLost, r.dirty = true, true; !r.canList() {
		r.control.Reporter.Notice(fmt.Sprintf("the record of bindings %q was discarded while the link was stopped, as under a policy. "+
			"A key that was dropped meanwhile is still bound: see `rabbitmqctl list_bindings`, or set `management`", r.record.queue))
	}
	return nil
}

// inherit adds bindings that the buffer may have from before this run.
func (r *reconciler) inherit(bindings []amqp091.Binding) {
	for _, b := range bindings {
		if r.set[b] == nil {
			r.set[b] = &bindingState{inherited: true}
			if r.follower != nil {
				r.follower.inherit(b)
			}
		}
	}
}

// writeRecord never fails the round: without a record, the link still binds what it is told to.
func (r *reconciler) writeRecord(ctx context.Context, conn *amqp091.Conn) {
	if !r.dirty || r.recordErr != nil {
		return
	}
	err := r.record.write(ctx, r.set.all())
	if ctx.Err() == nil {
		r.setRecordErr(err)
	}
	if err != nil {
		return
	}
	if r.dirty, r.recordDue = false, (time.Time{}); r.record.discardedAtOnce {
		r.recordDue = time.Now().Add(recordRetry)
	}
	if !r.record.marked {
		r.record.marked = amqp091.IgnoreChannelError(control.SetMarker(ctx, conn, r.record.queue)) == nil
	}
}

// writeRecordOnStop is for a record that is behind the events, or that a policy discards: the next run then has as long as possible to read it.
func (r *reconciler) writeRecordOnStop(ctx context.Context) {
	if r.unread {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	conn, err := r.control.StoreConnector.Connect(ctx)
	if err != nil {
		return // the next run reports the record as lost
	}
	defer conn.Close()
	if _, _, err := control.Peek(ctx, conn, r.record.queue); amqp091.IsNotFound(err) { // the get restarts the clock of `expires`
		_ = control.Declare(ctx, conn, r.record.queue, control.QueueArguments(r.link))
	}
	_ = r.record.write(ctx, r.set.all())
}

// setRecordErr reports a failure of the record unless it is the same as the last.
func (r *reconciler) setRecordErr(err error) {
	if r.recordErr = err; err != nil && r.binder.recordWarning != err.Error() {
		r.binder.recordWarning = err.Error()
		r.control.Reporter.Notice(fmt.Sprintf("the bindings cannot be recorded in %q, so one that is no longer wanted after a reload or restart "+
			"may stay bound: %v. %s", r.record.queue, err, fault.Remedy(err)))
	}
}
