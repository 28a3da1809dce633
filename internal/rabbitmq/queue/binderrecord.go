package queue

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// lastRecord bounds how long a stop waits to write the record for the next binder.
const lastRecord = 3 * time.Second

// readRecord takes over what others have bound. It fails only if the connection does.
func (b *binder) readRecord(ctx context.Context, conn *amqp091.Conn) error {
	if time.Now().Before(b.recordDue) {
		return nil
	}
	recorded, err := b.record.read(ctx, conn)
	b.inherit(recorded)
	if err == nil && b.unread && b.record.depth == 0 {
		err = b.missRecord(ctx, conn)
	}
	if err != nil && amqp091.Code(err) == 0 {
		return err
	}
	b.unread = b.unread && err != nil
	b.dirty = b.rewrite.Swap(false) || b.dirty || b.record.worn || b.record.depth > 1 && len(recorded) > 0
	if b.recordDue = time.Now().Add(rebindPeriod); err != nil {
		b.recordDue = time.Now().Add(recordPeriod)
	}
	b.recordFailed(err)
	return nil
}

// missRecord says so if an empty record has once been written.
func (b *binder) missRecord(ctx context.Context, conn *amqp091.Conn) error {
	if written, err := control.HasMarker(ctx, conn, b.record.queue); !written || len(b.held) > 0 && b.dirty {
		return err
	}
	if _, found, err := control.Peek(ctx, conn, b.record.queue); found || err != nil {
		return err
	}
	if b.forgotten, b.dirty = true, true; !b.audits() {
		b.journal.Notice(fmt.Sprintf("the record of bindings %q was discarded while the link was stopped, as under a policy. "+
			"A key that was dropped meanwhile is still bound: see `rabbitmqctl list_bindings`, or set `management`", b.record.queue))
	}
	return nil
}

// recall makes up for a lost record with the management API's listing.
func (b *binder) recall() {
	if l := b.listing.Load(); b.forgotten && l != nil && l.err == nil {
		b.inherit(slices.DeleteFunc(slices.Collect(maps.Keys(l.bindings)), func(binding amqp091.Binding) bool {
			return binding.Exchange != b.link.From.Name
		}))
		b.forgotten = false
	}
}

func (b *binder) inherit(bindings []amqp091.Binding) {
	for _, binding := range bindings {
		if b.held[binding] == nil {
			b.held[binding] = &holding{inherited: true}
			if b.follower != nil {
				b.follower.Inherit(binding)
			}
		}
	}
}

// writeRecord never fails the round: without a record, the link still binds what it is told to.
func (b *binder) writeRecord(ctx context.Context, conn *amqp091.Conn) {
	if !b.dirty || b.recordErr != nil {
		return
	}
	err := b.record.write(ctx, slices.Collect(maps.Keys(b.held)))
	if ctx.Err() == nil {
		b.recordFailed(err)
	}
	if err != nil {
		return
	}
	if b.dirty, b.recordDue = false, (time.Time{}); b.record.fleeting {
		b.recordDue = time.Now().Add(recordPeriod)
	}
	if !b.record.marked {
		b.record.marked = amqp091.IgnoreChannelError(control.SetMarker(ctx, conn, b.record.queue)) == nil
	}
}

// leaveRecord gives the next binder as long as it can have to read a record that a policy discards.
func (b *binder) leaveRecord(ctx context.Context) {
	if !b.control.RecordDiscarded.Load() || b.unread {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastRecord)
	defer cancel()
	conn, err := b.control.StoreConnector.Connect(ctx)
	if err != nil {
		return // the next binder says that the record is lost
	}
	defer conn.Close()
	if _, _, err := control.Peek(ctx, conn, b.record.queue); amqp091.IsNotFound(err) { // the get restarts the clock of `expires`
		_ = control.Declare(ctx, conn, b.record.queue, control.QueueArguments(b.link))
	}
	_ = b.record.write(ctx, slices.Collect(maps.Keys(b.held)))
}

func (b *binder) recordFailed(err error) {
	if b.recordErr = err; err != nil && b.warned.Swap(err.Error()) != err.Error() {
		b.journal.Notice(fmt.Sprintf("the bindings cannot be recorded in %q, so one that is no longer wanted after a reload or restart "+
			"may stay bound: %v. %s", b.record.queue, err, fault.Remedy(err)))
	}
}
