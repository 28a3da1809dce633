package rename

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// These bound the parked messages that are in memory while they are moved, and that a crash can repeat.
const (
	parkedBatch      = 200
	parkedBatchBytes = 8 << 20
)

// cleanUp moves the parked messages of the former names, and once no buffer is left deletes their queues.
// It reports whether there is no more to do in this phase, which takes a pass that finds nothing.
func (a *attempt) cleanUp(ctx context.Context) (done bool) {
	done = true
	for _, name := range a.withQueues {
		again, err := a.cleanUpName(ctx, name)
		if err != nil && ctx.Err() == nil {
			a.notice("the queues of the link's former name stay for now", err)
		}
		done = done && err == nil && !again
	}
	if a.phase.drains() || !done {
		return done
	}
	a.withQueues = nil
	return a.endLineage(ctx) == nil
}

// cleanUpName is cleanUp for one former name, and reports whether that needs another pass.
func (a *attempt) cleanUpName(ctx context.Context, name string) (again bool, err error) {
	parked := control.ParkedQueue(name)
	if _, err = a.conn.Queue(ctx, parked); err == nil {
		err = a.moveParked(ctx, parked)
	}
	if err != nil && !amqp091.IsNotFound(err) || a.phase.drains() {
		return false, err
	}
	found := err == nil
	if found {
		if empty, err := a.isEmpty(ctx, parked); !empty {
			return true, err
		}
	}
	// A command that was given the old file may have paused the former name since.
	if _, err := a.carryPause(ctx); err != nil {
		return true, err
	}
	err = control.DeleteQueues(ctx, a.conn, control.OriginQueue(name), control.ActiveQueue(name), control.PauseQueue(name), control.WitnessQueue(name), parked)
	if err == nil {
		err = amqp091.IgnoreChannelError(control.ClearMarkers(ctx, a.conn, control.PausedMarker(name), control.UnpausedMarker(name)))
	}
	return found && !a.options.NameInUse(name), err // a link that has the name now declares them again, so no pass would find none
}

// moveParked moves the messages of a former parked queue to the link's own. It acks each only after its copy is confirmed.
func (a *attempt) moveParked(ctx context.Context, from string) error {
	if empty, err := a.isEmpty(ctx, from); empty || err != nil {
		return err
	}
	to := control.ParkedQueue(a.own)
	if _, err := a.conn.Queue(ctx, to); amqp091.IsNotFound(err) {
		if err := control.Declare(ctx, a.conn, to, control.QueueArguments(a.control.Link)); err != nil {
			return err
		}
	}
	ch, err := a.conn.OpenChannel(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = a.conn.Guard(ctx, ch.Close) }() // which puts back what was not moved
	for {
		batch, lastTag, err := a.getParked(ctx, ch, from)
		if err != nil || len(batch) == 0 {
			return err
		}
		if err := a.control.Store(ctx, to, batch...); err != nil {
			return fmt.Errorf("move the messages of queue %q to %q: %w", from, to, err)
		}
		if err := ch.Ack(lastTag, true); err != nil {
			return errors.Join(err, ctx.Err())
		}
	}
}

// getParked fetches a batch of parked messages, and leaves them unacked.
func (a *attempt) getParked(ctx context.Context, ch *amqp.Channel, from string) (batch []amqp.Publishing, lastTag uint64, err error) {
	for size := 0; len(batch) < parkedBatch && size < parkedBatchBytes; {
		d, ok, err := a.conn.Get(ctx, ch, from)
		if err != nil {
			return nil, 0, readError(from, err)
		}
		if !ok {
			break
		}
		if d.Redelivered && d.Headers != nil {
			d.Headers[publish.ResentHeader] = true // an earlier attempt may have moved it
			delete(d.Headers, "x-delivery-count")
		}
		batch, lastTag, size = append(batch, publish.FromDelivery(&d)), d.DeliveryTag, size+len(d.Body)
	}
	return batch, lastTag, nil
}
