package queue

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// advance moves the bindings on, deletes the former buffers that are empty, and returns the stage that is due.
func (t *takeover) advance(ctx context.Context) (Stage, error) {
	due := Stage{interim: t.stage.interim}
	for len(t.buffers) > 0 {
		first := t.buffers[0]
		if err := t.awaitUnused(ctx, control.BufferQueue(first)); err != nil {
			return due, err
		}
		binds, err := t.moveBindings(ctx)
		if t.unswitched = amqp091.Code(err) != 0; t.unswitched {
			t.notice(t.control, "the link keeps using its former buffer, since it cannot move the bindings: %s", err)
		} else if err != nil {
			return due, err
		}
		empty, err := t.isEmpty(ctx, control.BufferQueue(first))
		if err != nil {
			return due, err
		}
		if !empty || t.unswitched {
			due.former, due.exchange, due.binds, due.overlap = first, t.exchange(ctx), binds, t.overlap
			return due, nil
		}
		if err := t.dropBuffer(ctx); err != nil {
			return due, err
		}
	}
	return due, nil
}

// awaitUnused waits for the former consumer's messages to be back in its buffer.
func (t *takeover) awaitUnused(ctx context.Context, buffer string) error {
	for began := time.Now(); ; {
		queue, err := t.conn.Queue(ctx, buffer)
		switch {
		case err != nil || queue.Consumers == 0:
			return err
		case !t.link.Ordered && time.Since(began) > queueHandover:
			return engine.ErrStandby
		case time.Since(began) > bufferHandover:
			return fault.With(fmt.Errorf("the former buffer %q has another consumer", buffer),
				"Give every replica the new file, and stop whatever else consumes the queue.")
		case !backoff.Sleep(ctx, 50*time.Millisecond):
			return ctx.Err()
		}
	}
}

// isEmpty looks at the depth first, since a message that is fetched and put back is later flagged as resent.
func (t *takeover) isEmpty(ctx context.Context, name string) (bool, error) {
	queue, err := t.conn.Queue(ctx, name)
	if err != nil || queue.Messages+queue.Consumers > 0 {
		return false, err
	}
	if err := probe.AwaitRetries(ctx, t.conn, t.control.Network.Dialer, t.link.From.Endpoint, name); err != nil {
		t.notice(t.control, "the link waits for the queue of its former name: %s", err)
		return false, ctx.Err()
	}
	_, found, err := control.Peek(ctx, t.conn, name)
	if err != nil {
		return false, amqp091.WithPermissionRemedy(fmt.Errorf("read queue %q: %w", name, err), "read")
	}
	return !found, nil
}

// moveBindings passes the bindings from each buffer to the next, and reports whether they have reached
// the link's own. They stop short of that while it has yet to deliver older messages.
func (t *takeover) moveBindings(ctx context.Context) (arrived bool, err error) {
	last := len(t.buffers) - 1
	for i, name := range t.buffers[:last] {
		if err := t.switchBuffers(ctx, name, t.buffers[i+1]); err != nil {
			return false, err
		}
	}
	switch {
	case t.link.From.Kind != config.Exchange || t.link.Draining:
		return false, t.unbindBuffer(ctx, t.buffers[last])
	case slices.Contains(t.buffers, t.own()):
		return false, nil
	}
	if _, err = t.conn.Queue(ctx, control.BufferQueue(t.own())); amqp091.IsNotFound(err) {
		err = control.Declare(ctx, t.conn, control.BufferQueue(t.own()), control.BufferArguments(t.control.Link))
	}
	if err == nil {
		err = t.switchBuffers(ctx, t.buffers[last], t.own())
	}
	return err == nil, err
}

// exchange names where the former buffers' messages were published, which the loop guard must be told.
func (t *takeover) exchange(ctx context.Context) string {
	if t.link.From.Kind == config.Exchange {
		return ""
	}
	last := t.buffers[len(t.buffers)-1]
	bindings, _ := newRecord(t.control, last).read(ctx, t.conn) // moveBindings has reported a failure
	if len(bindings) == 0 {
		return control.BufferQueue(last)
	}
	return slices.MinFunc(bindings, func(a, b amqp091.Binding) int { return cmp.Compare(a.Exchange, b.Exchange) }).Exchange
}

// dropBuffer is done with the first buffer, which is empty and unbound.
func (t *takeover) dropBuffer(ctx context.Context) error {
	name := t.buffers[0]
	t.buffers = t.buffers[1:]
	if name == t.own() && !t.hadBuffer() {
		return t.record(ctx) // it is about to hold the newest messages
	}
	t.reportHidden(ctx, control.BufferQueue(name))
	// A record without its buffer would pass for a gap, if the name returns.
	err := control.DeleteQueues(ctx, t.conn, control.BindingsQueue(name), control.BufferQueue(name))
	if amqp091.IsAccessRefused(err) {
		t.notice(t.control, "the former buffer is empty, and is left for `wanbridge prune`: %s", err)
		return nil
	}
	return err
}

// reportHidden comes before the deletion of a queue that looks empty. Without the management API, only a purge shows
// what delayed retry hides in a queue that was made without noDelays.
func (t *takeover) reportHidden(ctx context.Context, name string) {
	if !t.conn.AtLeast(4, 3) || probe.Configure(ctx, t.conn, name) != nil {
		return
	}
	_ = t.conn.Call(ctx, func(ch *amqp.Channel) error {
		hidden, err := ch.QueuePurge(name, false)
		if hidden > 0 {
			t.control.Journal.Gap(fmt.Sprintf("delayed retry hid messages in the former buffer %q, and they were deleted with it", name), int64(hidden))
		}
		return err
	})
}

// drainSource delivers a former buffer, while the link's own source waits.
type drainSource struct {
	*Source
	waiting string // the queue to be read next, if any
}

// Source returns the source of a queue or exchange link, or of any link while it drains a former buffer.
func (s *Succession) Source(queues *control.ControlQueues, returning func() []string) engine.Source {
	source := NewSource(queues)
	source.Returning = returning
	if !s.stage.drains() {
		return source
	}
	d := drainSource{Source: source}
	switch {
	case s.stage.binds:
		d.waiting = source.queue
	case s.link.From.Kind == config.Queue:
		d.waiting = s.link.From.Name
	}
	if source.queue, source.owner = control.BufferQueue(s.stage.former), s.stage.former; !s.stage.binds {
		source.buffer = nil
	}
	source.resends = s.stage.overlap
	s.drain.Store(source)
	return d
}

// Watch implements engine.Source. What waits behind the former buffer counts as backlog too.
func (d drainSource) Watch(ctx context.Context, report func(engine.Sample)) {
	d.watchWith(ctx, func(ctx context.Context, conn *amqp091.Conn) (engine.Sample, error) {
		sample, err := d.probe(ctx, conn)
		if err != nil {
			return sample, err
		}
		if d.waiting != "" {
			queue, _ := conn.Queue(ctx, d.waiting) // the next stage reports a source that is missing
			sample.Ready += queue.Messages
		}
		if sample.Upkeep.State == "" {
			sample.Upkeep = engine.Condition{State: engine.Running, Reason: fmt.Sprintf("delivering the former buffer %q first", d.queue)}
		}
		return sample, nil
	}, report)
}

// drained reports whether the former buffer is empty and the link holds nothing from it. The bytes
// that were received at the last look show whether deliveries are still on their way.
func (t *takeover) drained(ctx context.Context, received *int64) (bool, error) {
	queue, err := t.conn.Queue(ctx, control.BufferQueue(t.stage.former))
	if amqp091.IsNotFound(err) {
		t.control.Journal.Gap(fmt.Sprintf("the former buffer %q was deleted before the link had delivered it", control.BufferQueue(t.stage.former)), 0)
		return true, amqp091.IgnoreChannelError(control.ClearMarkers(ctx, t.conn, control.BufferQueue(t.stage.former)))
	}
	f, before := t.drain.Load().active.Load(), *received
	if *received = -1; err != nil || queue.Messages > 0 || f == nil || f.acks.unackedAfter(0)+f.overflowCount() > 0 {
		return false, err
	}
	*received = f.Received()
	return *received == before, nil
}
