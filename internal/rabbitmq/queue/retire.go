package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// drainPoll bounds how long the link's own source waits once a former buffer is empty.
	drainPoll = 200 * time.Millisecond
	// sweepPeriod is long enough for a standby with the old file to declare its queues again.
	sweepPeriod = 3 * control.SamplePeriod
	// parkedBatch bounds the messages that are in memory, and that a crash can repeat, while parked ones are moved.
	parkedBatch      = 200
	parkedBatchBytes = 8 << 20
)

// remnant is what is stored under a name.
type remnant struct {
	exists bool // some queue does
	buffer bool
	paused bool
	parked bool // some messages are
	hidden bool // the user may not look
}

// vacant reports whether a link could use the name without getting another's messages or pause.
func (r remnant) vacant() bool { return !r.buffer && !r.paused && !r.parked }

func survey(ctx context.Context, conn *amqp091.Conn, name string) (r remnant, err error) {
	for _, queue := range []string{control.BufferQueue(name), control.ParkedQueue(name), control.PauseQueue(name)} {
		switch state, err := conn.Queue(ctx, queue); {
		case err == nil:
			r.exists, r.buffer = true, r.buffer || queue == control.BufferQueue(name)
			r.parked = r.parked || queue == control.ParkedQueue(name) && state.Messages > 0
			r.paused = queue == control.PauseQueue(name) && state.Messages > 0
		case amqp091.IsAccessRefused(err):
			r.hidden = true
		case !amqp091.IsNotFound(err):
			return r, err
		}
	}
	marked, err := control.HasMarker(ctx, conn, control.PausedMarker(name))
	r.exists, r.paused = r.exists || marked, r.paused || marked
	return r, err
}

// tend works beside the flow of messages for as long as the lease lasts, and reports when the stage is over.
func (t *takeover) tend(ctx context.Context) (next Stage, over bool) {
	defer t.disconnect()
	received, sweepAt, retryAt := int64(-1), time.Now(), time.Now().Add(recordPeriod)
	for swept := false; ; {
		period := control.SamplePeriod
		if t.stage.drains() {
			period = drainPoll
		}
		if t.stage == (Stage{}) && swept {
			t.disconnect()
			if slices.ContainsFunc(t.held, t.past.Taken) || !t.link.Ordered && len(t.held) > 0 {
				return t.stage, true // which frees the former leases
			}
		} else if err := t.connect(ctx); err == nil {
			if time.Now().After(retryAt) {
				over, retryAt = t.retry(ctx), time.Now().Add(recordPeriod)
			}
			if !swept && time.Now().After(sweepAt) {
				swept, sweepAt = t.sweep(ctx), time.Now().Add(sweepPeriod)
			}
			if next, due, err := t.look(ctx, &received); due || over {
				return next, true
			} else if err != nil {
				t.disconnect()
			}
			if t.stage.interim && !t.stage.drains() && swept && slices.ContainsFunc(t.held, t.past.Taken) {
				return t.stage, true
			}
		}
		select {
		case <-time.After(period):
		case <-t.lease.Done():
			return next, false
		case <-ctx.Done():
			return next, false
		}
	}
}

// look reports whether another stage is due, and where to begin to find it.
func (t *takeover) look(ctx context.Context, received *int64) (next Stage, due bool, err error) {
	switch {
	case t.stage.drains() && !t.unswitched:
		due, err = t.drained(ctx, received)
		return Stage{interim: t.stage.interim}, due, err
	case t.stage.interim && !t.stage.drains():
		left, err := survey(ctx, t.conn, t.link.Name)
		return Stage{}, err == nil && left.vacant(), err
	}
	return t.stage, false, nil
}

// retry tries again what the broker refused, and reports whether the bindings have moved at last.
func (t *takeover) retry(ctx context.Context) (moved bool) {
	if t.known.Load() != nil && t.stored != nil && !t.unrecorded {
		queue, err := t.conn.Queue(ctx, control.LineageQueue(t.own()))
		t.unrecorded = amqp091.IsNotFound(err) || err == nil && queue.Messages == 0 // a policy has taken it
	}
	if t.unrecorded {
		t.unrecorded = t.write(ctx, *t.known.Load()) != nil
	}
	if !t.unswitched {
		return false
	}
	_, err := t.moveBindings(ctx)
	return err == nil
}

// sweep moves the parked messages of the former names, and once no buffer is left deletes their queues.
// It reports whether there is no more to do in this stage, which takes a look that finds nothing.
func (t *takeover) sweep(ctx context.Context) (done bool) {
	var left []string
	for _, name := range t.remains {
		found, err := t.retire(ctx, name)
		if err != nil && ctx.Err() == nil {
			t.notice(t.control, "the queues of the link's former name stay for now: %s", err)
		}
		if err != nil || found {
			left = append(left, name)
		}
	}
	if t.stage.drains() || len(left) > 0 {
		return len(left) == 0
	}
	t.remains = nil
	t.known.Store(nil)
	if t.stored == nil {
		return true
	}
	if t.stored.Displaced == "" {
		return control.DeleteQueues(ctx, t.conn, control.LineageQueue(t.own())) == nil
	}
	kept := *t.stored
	kept.Names, kept.Written = []string{t.own()}, kept.Written+1
	return len(t.stored.Names) == 1 || t.control.WriteLineage(ctx, t.conn, t.own(), kept) == nil
}

func (t *takeover) retire(ctx context.Context, name string) (found bool, err error) {
	parked := control.ParkedQueue(name)
	if _, err = t.conn.Queue(ctx, parked); err == nil {
		err = t.moveParked(ctx, parked)
	}
	if err != nil && !amqp091.IsNotFound(err) || t.stage.drains() {
		return false, err
	}
	found = err == nil
	if found {
		if empty, err := t.isEmpty(ctx, parked); !empty {
			return true, err
		}
	}
	// A command that was given the old file may have paused the former name since.
	if _, err := t.carryPause(ctx); err != nil {
		return true, err
	}
	err = control.DeleteQueues(ctx, t.conn, control.OriginQueue(name), control.ActiveQueue(name), control.PauseQueue(name), control.WitnessQueue(name), parked)
	if err == nil {
		err = amqp091.IgnoreChannelError(control.ClearMarkers(ctx, t.conn, control.PausedMarker(name), control.UnpausedMarker(name)))
	}
	return found && !t.past.Taken(name), err // its next link declares them again
}

// moveParked acks a message only after its copy is confirmed.
func (t *takeover) moveParked(ctx context.Context, from string) error {
	if empty, err := t.isEmpty(ctx, from); empty || err != nil {
		return err
	}
	to := control.ParkedQueue(t.own())
	if _, err := t.conn.Queue(ctx, to); amqp091.IsNotFound(err) {
		if err := control.Declare(ctx, t.conn, to, control.QueueArguments(t.control.Link)); err != nil {
			return err
		}
	}
	var ch *amqp.Channel
	if err := t.conn.Guard(ctx, func() (err error) {
		ch, err = t.conn.Channel()
		return err
	}); err != nil {
		return err
	}
	defer func() { _ = t.conn.Guard(ctx, ch.Close) }() // which puts back what was not moved
	for {
		var batch []amqp.Publishing
		var last uint64
		for size := 0; len(batch) < parkedBatch && size < parkedBatchBytes; {
			var d amqp.Delivery
			var ok bool
			if err := t.conn.Guard(ctx, func() (err error) {
				d, ok, err = ch.Get(from, false)
				return err
			}); err != nil {
				return amqp091.WithPermissionRemedy(fmt.Errorf("read queue %q: %w", from, err), "read")
			}
			if !ok {
				break
			}
			if d.Redelivered && d.Headers != nil {
				d.Headers[publish.ResentHeader] = true // an earlier attempt may have moved it
				delete(d.Headers, "x-delivery-count")
			}
			batch, last, size = append(batch, publish.FromDelivery(&d)), d.DeliveryTag, size+len(d.Body)
		}
		if len(batch) == 0 {
			return nil
		}
		if err := t.control.Store(ctx, to, batch...); err != nil {
			return fmt.Errorf("move the messages of queue %q to %q: %w", from, to, err)
		}
		if err := ch.Ack(last, true); err != nil {
			return errors.Join(err, ctx.Err())
		}
	}
}
