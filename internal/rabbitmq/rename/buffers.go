package rename

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/bindings"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// ownBufferIsFormer reports whether a buffer under the link's own name could only be left from when it read an exchange.
func (a *attempt) ownBufferIsFormer() bool {
	return !a.options.Buffered && a.link.From.Name != control.BufferQueue(a.own)
}

// findBuffers lists the buffers to deliver. The link's own is among them if it holds messages older
// than a former one's, or if the link no longer reads an exchange.
func (a *attempt) findBuffers(ctx context.Context) error {
	for i, name := range a.names {
		last := i == len(a.names)-1
		if last && !a.ownBufferIsFormer() || name != a.own && !slices.Contains(a.withQueues, name) ||
			control.BufferQueue(name) == a.link.From.Name || slices.Contains(a.buffers, name) {
			continue
		}
		if _, err := a.conn.Queue(ctx, control.BufferQueue(name)); err == nil {
			a.buffers = append(a.buffers, name)
		} else if !amqp091.IsNotFound(err) {
			return amqp091.WithPermissionRemedy(err, "read")
		}
	}
	if n := len(a.buffers); n > 0 && a.buffers[n-1] == a.own && !a.ownBufferIsFormer() {
		a.buffers = a.buffers[:n-1]
	}
	if slices.Contains(a.buffers, a.own) && !a.control.TakesLease() {
		return a.takeLease(ctx, a.own, true)
	}
	return nil
}

// reportDeletedBuffers reports each former buffer of which only the marker exchange is left.
func (a *attempt) reportDeletedBuffers(ctx context.Context) error {
	for _, name := range a.names {
		if name == a.own || a.options.NameInUse(name) || slices.Contains(a.buffers, name) {
			continue
		}
		buffer := control.BufferQueue(name)
		marked, err := control.HasMarker(ctx, a.conn, buffer)
		if marked {
			if _, lookup := a.conn.Queue(ctx, buffer); amqp091.IsQueueAbsent(lookup) {
				err = a.reportDeletedBuffer(ctx, buffer)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reportDeletedBuffer reports a gap, and deletes the buffer's marker so that it is reported only once.
func (a *attempt) reportDeletedBuffer(ctx context.Context, buffer string) error {
	a.control.Reporter.Gap(fmt.Sprintf("the former buffer %q was deleted before the link had delivered it", buffer), 0)
	return amqp091.IgnoreChannelError(control.ClearMarkers(ctx, a.conn, buffer))
}

// findOverlap notes a buffer of the link's own that is older than the takeover. The link then ran for a while
// without renamed_from, or beside a replica with the old file, and both buffers have had the same messages.
func (a *attempt) findOverlap(ctx context.Context) error {
	switch {
	case len(a.buffers) == 0 || slices.Contains(a.buffers, a.own):
	case a.stored != nil && slices.Contains(a.stored.Names, a.buffers[len(a.buffers)-1]):
		a.overlap = a.stored.Overlap
	default:
		_, err := a.conn.Queue(ctx, control.BufferQueue(a.own))
		if a.overlap = err == nil; amqp091.Code(err) == 0 {
			return err
		}
	}
	return nil
}

// advanceBuffers moves the bindings on, deletes the former buffers that are empty, and returns the phase that is due.
func (a *attempt) advanceBuffers(ctx context.Context) (phase, error) {
	due := phase{interim: a.phase.interim}
	for len(a.buffers) > 0 {
		first := a.buffers[0]
		if err := queue.AwaitNoConsumer(ctx, a.conn, control.BufferQueue(first), a.link.Ordered); err != nil {
			return due, err
		}
		switched, err := a.moveBindings(ctx)
		if a.unswitched = amqp091.Code(err) != 0; a.unswitched {
			a.notice("the link keeps using its former buffer, since it cannot move the bindings", err)
		} else if err != nil {
			return due, err
		}
		empty, err := a.isEmpty(ctx, control.BufferQueue(first))
		if err != nil {
			return due, err
		}
		if !empty || a.unswitched {
			due.former, due.exchange, due.switched, due.overlap = first, a.formerExchange(ctx), switched, a.overlap
			return due, nil
		}
		if err := a.dropFirstBuffer(ctx); err != nil {
			return due, err
		}
	}
	return due, nil
}

// formerExchange names where the former buffers' messages were published, which the loop guard must be told.
// It is empty for a link that still reads an exchange.
func (a *attempt) formerExchange(ctx context.Context) string {
	if a.options.Buffered {
		return ""
	}
	last := a.buffers[len(a.buffers)-1]
	recorded, _ := bindings.Recorded(ctx, a.control, a.conn, last) // moveBindings has reported a failure
	if len(recorded) == 0 {
		return control.BufferQueue(last)
	}
	return slices.MinFunc(recorded, func(x, y amqp091.Binding) int { return cmp.Compare(x.Exchange, y.Exchange) }).Exchange
}

// dropFirstBuffer takes the first buffer, which is empty and unbound, off the list. It deletes it unless the link needs it again.
func (a *attempt) dropFirstBuffer(ctx context.Context) error {
	name := a.buffers[0]
	a.buffers = a.buffers[1:]
	if name == a.own && !a.ownBufferIsFormer() {
		return a.recordLineage(ctx) // it is about to hold the newest messages
	}
	a.reportDelayedMessages(ctx, control.BufferQueue(name))
	// The record goes first: without its buffer it would pass for a gap, if a link takes the name again.
	err := control.DeleteQueues(ctx, a.conn, control.BindingsQueue(name), control.BufferQueue(name))
	if amqp091.IsAccessRefused(err) {
		a.notice("the former buffer is empty, and is left for `wanbridge prune`", err)
		return nil
	}
	return err
}

// reportDelayedMessages purges a buffer that looks empty and is about to be deleted. Without the management API, only
// a purge counts what RabbitMQ 4.3's delayed retry hides in a buffer that was declared without the arguments that turn it off.
func (a *attempt) reportDelayedMessages(ctx context.Context, buffer string) {
	if !a.conn.Version().AtLeast(4, 3) || probe.CheckConfigure(ctx, a.conn, buffer) != nil {
		return
	}
	if hidden, _ := control.Purge(ctx, a.conn, buffer); hidden > 0 {
		a.control.Reporter.Gap(fmt.Sprintf("delayed retry hid messages in the former buffer %q, and they were deleted with it", buffer), int64(hidden))
	}
}
