// Package bindings keeps an exchange link's buffer bound for the keys that the file lists, or for those that
// the destination exchange is bound for. AMQP cannot list bindings, so it also keeps a record of them at the source.
package bindings

import (
	"context"
	"sync/atomic"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/eventexchange"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Binder binds and unbinds one link's buffer. Any goroutine may use it, but only one Run may be under way.
type Binder struct {
	control      *control.ControlQueues
	following    Following
	exchangeType chan string // from NoteExchangeType to WatchMismatch

	wake                                  wake.Signal
	conn                                  atomic.Pointer[amqp091.Conn]
	pipeline                              atomic.Pointer[amqp091.BindPipeline] // nil unless an event may bind at once
	condition                             atomic.Pointer[engine.Condition]
	bufferIsNew, rewriteDue, hasAlternate atomic.Bool

	// Each Run leaves the rest to the next.
	unrecorded    []amqp091.Binding // what may be bound, if the record could not be written
	wasBound      bool              // some binding has been in place since the source exchange was last missing
	recordWarning string            // the last failure of the record that was reported
}

// Following is what only a link that follows needs.
type Following struct {
	// ReturnBuffers names the queues at the destination that lead only back to this source, whose bindings are therefore not copied.
	ReturnBuffers func() []string
	Events        *eventexchange.Hub // nil if the link only polls
}

// NewBinder returns the binder of a link's buffer.
func NewBinder(queues *control.ControlQueues, following Following) *Binder {
	b := &Binder{control: queues, following: following, exchangeType: make(chan string, 1), wake: wake.New()}
	b.condition.Store(&updating)
	return b
}

// Listed returns the bindings that the file lists for a link.
func Listed(link config.Link) (bindings []amqp091.Binding) {
	for _, binding := range link.From.Bindings {
		bindings = append(bindings, amqp091.NewBinding(link.From.Name, binding.Key, amqp091.Table(binding.Arguments)))
	}
	return bindings
}

// Run keeps the buffer bound until ctx ends. The source broker reports the given cluster name.
func (b *Binder) Run(ctx context.Context, sourceName string) {
	b.bufferIsNew.Store(false)
	b.rewriteDue.Store(false)
	defer b.hasAlternate.Store(false)
	defer b.condition.Store(&updating)
	r := newReconciler(b, sourceName)
	r.run(ctx)
	if r.stopHearing() || r.control.RecordDiscarded.Load() {
		r.writeRecordOnStop(ctx)
	}
	if b.unrecorded = nil; r.dirty {
		b.unrecorded = r.set.all()
	}
}

// UseConn gives Run the connection to work on, which must neither publish nor carry deliveries.
func (b *Binder) UseConn(conn *amqp091.Conn) {
	if b.conn.Swap(conn) != conn {
		b.wake.Send()
	}
}

// BindAgain tells Run that the buffer has been declared anew, and so has no bindings.
func (b *Binder) BindAgain() {
	b.bufferIsNew.Store(true)
	b.wake.Send()
}

// RewriteRecord has Run write the record of bindings although it has not changed.
func (b *Binder) RewriteRecord() { b.rewriteDue.Store(true) }

// SawAlternateExchange reports whether the Run under way has seen the source exchange with an alternate exchange.
func (b *Binder) SawAlternateExchange() bool { return b.hasAlternate.Load() }

// Condition is what the bindings add to the link's condition. It is zero while all is well.
func (b *Binder) Condition() engine.Condition { return *b.condition.Load() }
