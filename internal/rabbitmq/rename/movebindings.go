package rename

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/bindings"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// settleTime lets a publish that is being routed reach its queues before the bindings change again.
const settleTime = 300 * time.Millisecond

// moveBindings passes the bindings from each buffer to the next, and reports whether they have reached the link's
// own. They stop short of that while it has older messages to deliver. A link that needs none has them removed.
func (a *attempt) moveBindings(ctx context.Context) (switched bool, err error) {
	last := a.buffers[len(a.buffers)-1]
	for i, name := range a.buffers[1:] {
		if err := a.switchBuffers(ctx, a.buffers[i], name); err != nil {
			return false, err
		}
	}
	switch {
	case !a.options.Buffered || a.link.Draining:
		s := bufferSwitch{conn: a.conn, old: control.BufferQueue(last)}
		if s.bindings, _, err = a.bindingsOf(ctx, last); err != nil {
			return false, err
		}
		return false, settle(ctx, s.unbindOld(ctx, s.bindings...))
	case slices.Contains(a.buffers, a.own):
		return false, nil
	}
	if _, err = a.conn.Queue(ctx, control.BufferQueue(a.own)); amqp091.IsNotFound(err) {
		err = control.Declare(ctx, a.conn, control.BufferQueue(a.own), control.BufferArguments(a.control.Link))
	}
	if err == nil {
		err = a.switchBuffers(ctx, last, a.own)
	}
	return err == nil, err
}

// switchBuffers moves the bindings from one name's buffer to another's, and can be repeated after a crash at any step.
// A missing record of the old buffer shows that the new one has all the bindings.
func (a *attempt) switchBuffers(ctx context.Context, from, to string) error {
	s := bufferSwitch{conn: a.conn, old: control.BufferQueue(from), new: control.BufferQueue(to)}
	s.exchange, s.alternate = control.SwitchExchanges(to)
	recorded, hasRecord, err := a.bindingsOf(ctx, from)
	if err != nil {
		return err
	}
	if hasRecord {
		if s.bindings, err = withoutDeletedExchanges(ctx, a.conn, recorded); err != nil {
			return err
		}
		// The binder unbinds only what is recorded. It also reports a record that cannot be written.
		_ = bindings.AddToRecord(ctx, a.control, a.conn, to, recorded)
		if err := s.run(ctx); err != nil {
			return err
		}
		if err := control.DeleteQueues(ctx, a.conn, control.BindingsQueue(from)); err != nil {
			return err
		}
	}
	return s.deleteExchanges(ctx)
}

// bindingsOf returns what a name's buffer may be bound for, and whether it has a record at all.
func (a *attempt) bindingsOf(ctx context.Context, name string) (recorded []amqp091.Binding, hasRecord bool, err error) {
	if _, err := a.conn.Queue(ctx, control.BindingsQueue(name)); amqp091.IsNotFound(err) {
		return nil, false, nil
	}
	if recorded, err = bindings.Recorded(ctx, a.control, a.conn, name); err == nil && len(recorded) == 0 {
		// Either the queue only looked empty, or the record could never be written.
		if _, found, err := control.Peek(ctx, a.conn, control.BindingsQueue(name)); err != nil || !found {
			return bindings.Listed(a.linkNamed(name)), true, amqp091.WithPermissionRemedy(err, "read")
		}
		recorded, err = bindings.Recorded(ctx, a.control, a.conn, name)
	}
	return recorded, true, err
}

func withoutDeletedExchanges(ctx context.Context, conn *amqp091.Conn, all []amqp091.Binding) (kept []amqp091.Binding, err error) {
	exists := map[string]bool{}
	for _, b := range all {
		if _, known := exists[b.Exchange]; !known {
			err := conn.Exchange(ctx, b.Exchange)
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

// run skips the first two steps if the alternate exchange exists, since that shows them to be done.
func (s *bufferSwitch) run(ctx context.Context) error {
	steps := []func() error{
		// Give the old buffer a second path, through the switch exchange, and then remove its first.
		func() error {
			if err := s.declare(ctx, s.exchange, s.old, amqp.Table{"alternate-exchange": s.alternate}); err != nil {
				return err
			}
			return s.requireAll(s.conn.BindExchange(ctx, s.exchange, s.bindings))
		},
		func() error { return s.unbindOld(ctx, s.bindings...) },
		// Lead the alternate exchange to the new buffer, switch, and give the new buffer its own bindings.
		func() error { return s.declare(ctx, s.alternate, s.new, amqp.Table{}) },
		func() error { return s.unbindOld(ctx, amqp091.NewBinding(s.exchange, "", nil)) },
		func() error { return s.requireAll(s.conn.Bind(ctx, s.new, s.bindings)) },
	}
	if err := s.conn.Exchange(ctx, s.alternate); err == nil {
		steps = steps[2:]
	} else if !amqp091.IsNotFound(err) {
		return err
	}
	for _, step := range steps {
		if err := settle(ctx, step()); err != nil {
			return err
		}
	}
	return nil
}

// settle waits for settleTime after a change of bindings, unless that failed with err.
func settle(ctx context.Context, err error) error {
	if err == nil && !backoff.Sleep(ctx, settleTime) {
		return ctx.Err()
	}
	return err
}

func (s *bufferSwitch) unbindOld(ctx context.Context, bindings ...amqp091.Binding) error {
	return s.requireAll(s.conn.Unbind(ctx, s.old, bindings))
}

// declare makes an exchange that leads to a queue, and to which nobody can publish.
func (s *bufferSwitch) declare(ctx context.Context, exchange, queue string, arguments amqp.Table) error {
	arguments["x-internal-purpose"] = "wanbridge"
	if err := s.call(ctx, "declare", func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, true, false, arguments)
	}); err != nil {
		return err
	}
	return s.requireAll(s.conn.Bind(ctx, queue, []amqp091.Binding{amqp091.NewBinding(exchange, "", nil)}))
}

func (s *bufferSwitch) deleteExchanges(ctx context.Context) error {
	return s.call(ctx, "delete", func(ch *amqp.Channel) error {
		if err := ch.ExchangeDelete(s.exchange, false, false); err != nil {
			return err
		}
		return ch.ExchangeDelete(s.alternate, false, false)
	})
}

func (s *bufferSwitch) call(ctx context.Context, verb string, calls func(*amqp.Channel) error) error {
	if err := s.conn.Call(ctx, calls); err != nil {
		return amqp091.WithPermissionRemedy(fmt.Errorf("%s the exchanges %q and %q: %w", verb, s.exchange, s.alternate, err), "configure, write and read")
	}
	return nil
}

// requireAll fails if the broker refused any one binding.
func (s *bufferSwitch) requireAll(outcomes amqp091.Outcomes, err error) error {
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
