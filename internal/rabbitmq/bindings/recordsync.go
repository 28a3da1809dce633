package bindings

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// recordRetry spaces out the attempts at a record that is refused, or discarded as soon as it is written.
	recordRetry = 15 * time.Second
	// stopTimeout bounds how long a stop waits to write the record for the next run.
	stopTimeout = 3 * time.Second
)

// readRecord adds to the set what other replicas and earlier runs have recorded. It fails only if the connection does.
func (r *reconciler) readRecord(ctx context.Context, conn *amqp091.Conn) error {
	if time.Now().Before(r.recordDue) {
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

// refreshRecordOnStop writes a record that a policy discards once more, so that the next run has as long as possible to read it.
func (r *reconciler) refreshRecordOnStop(ctx context.Context) {
	if !r.control.RecordDiscarded.Load() || r.unread {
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
