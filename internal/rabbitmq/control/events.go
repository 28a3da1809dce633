package control

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// eventPeriod is the time between looks at a record that exists, which cost the broker's log nothing.
	eventPeriod = 5 * time.Second
	// rewriteAfter keeps a link that loses messages all the time from declaring a queue each second.
	rewriteAfter = time.Minute
	// finalWriteTimeout bounds how long a stop waits to record what has only just happened.
	finalWriteTimeout = 2 * time.Second
)

// eventArguments hold the time of each cause's last event, in Unix seconds, or 0. They are in the order
// in which a broker compares them.
var eventArguments = []struct {
	cause health.Cause
	name  string
}{{health.Gap, amqp.QueueMaxLenArg}, {health.Discarding, amqp.QueueMaxLenBytesArg}}

// Events is a replica's memory of a link's losses.
type Events interface {
	Events() []health.Event
	Record(event health.Event)
	Recorded() <-chan struct{}
}

// eventRecord shares a link's losses with its other replicas, and with the process after this one.
//
// The times are arguments of an empty queue, which a broker quotes when it refuses a declaration with others. So no TTL,
// length limit or alarm touches them. Against `expires` the queue has a consumer, and a replica that
// finds it gone declares it again.
type eventRecord struct {
	queues *ControlQueues
	stored map[health.Cause]int64 // empty while there is no queue

	conn      *amqp091.Conn // of the last look
	consumer  *amqp.Channel // on conn
	standby   bool          // at the last call of due
	lookedAt  time.Time
	writtenAt time.Time
	refusedAt time.Time
}

// sync exchanges events with the broker if that is due. It fails only if the connection does.
func (r *eventRecord) sync(ctx context.Context, conn *amqp091.Conn) error {
	if r.queues.Events == nil || !r.queues.MayDeclare() || !r.due(conn) {
		return nil
	}
	if conn != r.conn {
		r.conn, r.consumer = conn, nil
	}
	r.lookedAt = time.Now()
	err := r.reconcile(ctx)
	if amqp091.Code(err) == 0 {
		return err
	}
	if r.refusedAt = time.Now(); len(r.current()) > 0 {
		r.queues.Reporter.Notice(fmt.Sprintf("the loss is not recorded at the source, so a restart will forget it: %v", err))
	}
	return nil
}

// due keeps looks rare, since each that finds no queue is an error in the broker's log. A healthy link
// looks when it connects or takes over, and a standby once in each stall_timeout.
func (r *eventRecord) due(conn *amqp091.Conn) bool {
	wasStandby, idle := r.standby, time.Since(r.lookedAt)
	r.standby = r.queues.standby.Load()
	switch {
	case conn != r.conn, wasStandby && !r.standby:
		return true
	case time.Since(r.refusedAt) < rewriteAfter:
		return false
	case r.outdated():
		return true
	case len(r.stored) > 0:
		return idle >= eventPeriod
	}
	return r.standby && idle >= max(eventPeriod, r.queues.Link.StallTimeout)
}

// close records what has happened since the last look.
func (r *eventRecord) close(ctx context.Context) {
	if r.writtenAt = (time.Time{}); r.conn != nil && r.outdated() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalWriteTimeout)
		defer cancel()
		_ = r.reconcile(ctx) // the log has the event, and nobody is left to tell
	}
}

// current returns the times of this replica's events that still ask for attention.
func (r *eventRecord) current() map[health.Cause]int64 {
	times := map[health.Cause]int64{}
	for _, event := range r.queues.Events.Events() {
		if event.Stands(time.Now()) {
			times[event.Cause] = event.Time.Unix()
		}
	}
	return times
}

// outdated reports whether this replica knows of an event that is worth a write.
func (r *eventRecord) outdated() bool {
	current := r.current()
	for _, argument := range eventArguments {
		known, stored := current[argument.cause], r.stored[argument.cause]
		if known > stored && (stored == 0 || time.Since(r.writtenAt) >= rewriteAfter) {
			return true
		}
	}
	return false
}

// reconcile learns the stored times, and declares the queue anew if this replica knows later ones.
func (r *eventRecord) reconcile(ctx context.Context) error {
	name := EventsQueue(r.queues.Link.Name)
	queue, err := r.conn.Queue(ctx, name)
	exists := err == nil
	if exists {
		err = r.read(ctx, name)
	} else if amqp091.IsNotFound(err) {
		r.stored, err = nil, nil
	}
	if err != nil {
		return err
	}

	current := r.current()
	if exists && (len(current) == 0 || r.outdated()) { // arguments cannot be changed
		if err := DeleteQueues(ctx, r.conn, name); err != nil {
			return err
		}
		r.stored, exists = nil, false
	}
	if exists && queue.Consumers > 0 {
		return nil
	}
	if r.consumer != nil {
		_ = r.conn.Guard(ctx, r.consumer.Close) // its queue has gone, and a failed connection shows at the next call
		r.consumer = nil
	}
	if len(current) == 0 {
		return nil
	}
	if !exists {
		err := Declare(ctx, r.conn, name, r.arguments(current))
		if _, value := probe.InequivalentArg(err); value != "" {
			return nil // another replica has just written it, which the next look reads
		} else if err != nil {
			return err
		}
		r.stored, r.writtenAt = current, time.Now()
	}
	r.consumer, err = r.conn.ConsumeAsMarker(ctx, name, func() {})
	return err
}

// read declares the queue as it was last seen. Each refusal gives one time that has changed.
func (r *eventRecord) read(ctx context.Context, name string) error {
	stored := map[health.Cause]int64{}
	maps.Copy(stored, r.stored)
	err := Declare(ctx, r.conn, name, r.arguments(stored))
	for _, argument := range eventArguments {
		setting, value := probe.InequivalentArg(err)
		if setting != argument.name {
			continue
		}
		if at, cutOff := strconv.ParseInt(value, 10, 64); cutOff == nil {
			stored[argument.cause] = at
			err = Declare(ctx, r.conn, name, r.arguments(stored))
		} else if stored[argument.cause] == 0 {
			stored[argument.cause] = time.Now().Unix() // long names leave no room for it in the refusal
		}
	}
	if err != nil && amqp091.Code(err) != amqp.PreconditionFailed {
		return err
	}
	r.stored = stored
	for cause, at := range stored {
		// The replica's own event, of the same second, has the better reason.
		if at > r.current()[cause] {
			r.queues.Events.Record(health.Recalled(cause, time.Unix(at, 0)))
		}
	}
	return nil
}

func (r *eventRecord) arguments(times map[health.Cause]int64) amqp.Table {
	arguments := QueueArguments(r.queues.Link)
	arguments[amqp.QueueTTLArg] = health.EventLife.Milliseconds() // for a link that never comes back
	for _, argument := range eventArguments {
		arguments[argument.name] = times[argument.cause]
	}
	return arguments
}
