package queue

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// settleTime lets a publish that is being routed reach its queues before the bindings change again.
const settleTime = 300 * time.Millisecond

// bufferSwitch moves bindings from one buffer to another, so that each message reaches exactly one of
// the two, and every message after the first that reaches the new one does too.
//
// A message that reaches a queue by two paths arrives once, so a path can be added and another removed
// with no effect. That way all bindings are led through one exchange, which leads to the old buffer and
// has an alternate exchange that leads to the new. Removing that one binding switches them all at once.
type bufferSwitch struct {
	conn                *amqp091.Conn
	old, new            string // queues
	exchange, alternate string
	bindings            []amqp091.Binding
}

// switchBuffers can be repeated after a crash at any step. The alternate exchange shows that the old
// buffer has only the one binding left, and a missing record that the new buffer has them all.
func (t *takeover) switchBuffers(ctx context.Context, from, to string) error {
	s := bufferSwitch{conn: t.conn, old: control.BufferQueue(from), new: control.BufferQueue(to)}
	s.exchange, s.alternate = control.SwitchExchanges(to)
	bindings, recorded, err := t.bindingsOf(ctx, from)
	if err != nil {
		return err
	}
	if recorded {
		if s.bindings, err = s.existing(ctx, bindings); err != nil {
			return err
		}
		// The binder unbinds only what is recorded. It also reports a record that cannot be written.
		record := newRecord(t.control, to)
		if has, err := record.read(ctx, t.conn); err == nil {
			_ = record.write(ctx, slices.Concat(has, bindings))
		}
		if err = t.conn.Exchange(ctx, s.alternate); amqp091.IsNotFound(err) {
			err = s.take(ctx, s.detour, s.unbindOld)
		}
		if err == nil {
			err = s.take(ctx, s.leadToNew, s.flip, s.bindNew)
		}
		if err == nil {
			err = control.DeleteQueues(ctx, t.conn, control.BindingsQueue(from))
		}
		if err != nil {
			return err
		}
	}
	return s.call(ctx, "delete", func(ch *amqp.Channel) error {
		if err := ch.ExchangeDelete(s.exchange, false, false); err != nil {
			return err
		}
		return ch.ExchangeDelete(s.alternate, false, false)
	})
}

// unbindBuffer stops a buffer from filling.
func (t *takeover) unbindBuffer(ctx context.Context, name string) error {
	s := bufferSwitch{conn: t.conn, old: control.BufferQueue(name)}
	bindings, _, err := t.bindingsOf(ctx, name)
	if s.bindings = bindings; err != nil {
		return err
	}
	return s.take(ctx, s.unbindOld)
}

// bindingsOf returns what a buffer may be bound for, and whether it has a record at all.
func (t *takeover) bindingsOf(ctx context.Context, name string) (bindings []amqp091.Binding, recorded bool, err error) {
	if _, err := t.conn.Queue(ctx, control.BindingsQueue(name)); amqp091.IsNotFound(err) {
		return nil, false, nil
	}
	if bindings, err = newRecord(t.control, name).read(ctx, t.conn); err == nil && len(bindings) == 0 {
		// Either the queue only looked empty, or the record could never be written.
		if _, found, err := control.Peek(ctx, t.conn, control.BindingsQueue(name)); err != nil || !found {
			return listedBindings(t.as(name)), true, amqp091.WithPermissionRemedy(err, "read")
		}
		bindings, err = newRecord(t.control, name).read(ctx, t.conn)
	}
	return bindings, true, err
}

// existing leaves out the bindings of exchanges that have been deleted.
func (s *bufferSwitch) existing(ctx context.Context, bindings []amqp091.Binding) (kept []amqp091.Binding, err error) {
	exists := map[string]bool{}
	for _, b := range bindings {
		if _, known := exists[b.Exchange]; !known {
			err := s.conn.Exchange(ctx, b.Exchange)
			if exists[b.Exchange] = !amqp091.IsNotFound(err); err != nil && amqp091.Code(err) == 0 {
				return nil, err
			}
		}
		if exists[b.Exchange] {
			kept = append(kept, b)
		}
	}
	return kept, nil
}

func (s *bufferSwitch) take(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
		if !backoff.Sleep(ctx, settleTime) {
			return ctx.Err()
		}
	}
	return nil
}

func (s *bufferSwitch) detour(ctx context.Context) error {
	if err := s.declare(ctx, s.exchange, s.old, amqp.Table{"alternate-exchange": s.alternate}); err != nil {
		return err
	}
	return s.all(s.conn.BindExchange(ctx, s.exchange, s.bindings))
}

func (s *bufferSwitch) unbindOld(ctx context.Context) error {
	return s.all(s.conn.Unbind(ctx, s.old, s.bindings))
}

func (s *bufferSwitch) leadToNew(ctx context.Context) error {
	return s.declare(ctx, s.alternate, s.new, amqp.Table{})
}

func (s *bufferSwitch) flip(ctx context.Context) error {
	return s.all(s.conn.Unbind(ctx, s.old, []amqp091.Binding{amqp091.NewBinding(s.exchange, "", nil)}))
}

func (s *bufferSwitch) bindNew(ctx context.Context) error {
	return s.all(s.conn.Bind(ctx, s.new, s.bindings))
}

// declare makes an exchange that leads to a queue, and to which nobody can publish.
func (s *bufferSwitch) declare(ctx context.Context, exchange, queue string, arguments amqp.Table) error {
	arguments["x-internal-purpose"] = "wanbridge"
	if err := s.call(ctx, "declare", func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, true, false, arguments)
	}); err != nil {
		return err
	}
	return s.all(s.conn.Bind(ctx, queue, []amqp091.Binding{amqp091.NewBinding(exchange, "", nil)}))
}

func (s *bufferSwitch) call(ctx context.Context, verb string, calls func(*amqp.Channel) error) error {
	if err := s.conn.Call(ctx, calls); err != nil {
		return amqp091.WithPermissionRemedy(fmt.Errorf("%s the exchanges %q and %q: %w", verb, s.exchange, s.alternate, err), "configure, write and read")
	}
	return nil
}

// all fails unless every binding was dealt with.
func (s *bufferSwitch) all(outcomes amqp091.Outcomes, err error) error {
	for _, refusal := range outcomes {
		err = cmp.Or(err, refusal)
	}
	if err == nil {
		return nil
	}
	err = fmt.Errorf("move the bindings of queue %q: %w", s.old, err)
	if amqp091.IsAccessRefused(err) {
		return fault.With(err, "Grant the user what it names; `wanbridge check --online` lists all that is missing.")
	}
	return err
}
