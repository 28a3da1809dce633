package amqp091

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
)

// Binding leads from an exchange to a queue. Two are equal exactly when a broker treats them as the same.
type Binding struct {
	Exchange, Key string
	Arguments     string // as AppendTable encodes them
}

func NewBinding(exchange, key string, arguments amqp.Table) Binding {
	return Binding{exchange, key, string(AppendTable(nil, arguments))}
}

// Valid reports whether a binding that was read from elsewhere can be sent.
func (b Binding) Valid() bool {
	rest, _, err := checkValue('F', []byte(b.Arguments), 0)
	return err == nil && len(rest) == 0 && max(len(b.Exchange), len(b.Key)) <= math.MaxUint8
}

// A broker tells bindings apart by the order of the fields in their nested tables, and the library
// writes fields in a new order each time: binding again would add a binding, and unbinding would miss.
// So the library is given the encoded arguments as the one value of a table, which the socket unwraps.
func (b Binding) wrapped() amqp.Table { return amqp.Table{"": []byte(b.Arguments[4:])} }

// wrapping is what precedes the value's own length: the table's length, an empty name and a type.
const wrapping = 4 + 1 + 1

var (
	bindMethod         = []byte{0, 50, 0, 20}
	unbindMethod       = []byte{0, 50, 0, 50}
	exchangeBindMethod = []byte{0, 40, 0, 30}
)

// bindUnwrapper rewrites the queue.bind, queue.unbind and exchange.bind frames of a connection. It relies on the
// library starting each frame with a new write, and would mistake a message body that looks like such a frame,
// so it is only for a connection that does not publish.
type bindUnwrapper struct {
	partial []byte // a frame that is longer than the library's buffer
}

func isBinding(method []byte) bool {
	return bytes.HasPrefix(method, bindMethod) || bytes.HasPrefix(method, unbindMethod) || bytes.HasPrefix(method, exchangeBindMethod)
}

// pass returns what to send in place of p.
func (u *bindUnwrapper) pass(p []byte) []byte {
	if u.partial == nil && (len(p) < framePrefix || p[0] != frameMethod || !isBinding(p[framePrefix:])) {
		return p
	}
	frame := slices.Concat(u.partial, p)
	length := frameLength(frame)
	if len(frame) < length {
		u.partial = frame
		return nil
	}
	u.partial = nil

	at := framePrefix + len(bindMethod) + 2 // a reserved field
	for range 3 {                           // queue, exchange, key
		at += 1 + int(frame[at])
	}
	if !bytes.HasPrefix(frame[framePrefix:], unbindMethod) {
		at++ // no-wait
	}
	setFrameLength(frame, length-wrapping)
	return slices.Delete(frame, at, at+wrapping)
}

const (
	// A broker stores each channel's bindings one at a time, but those of several channels together.
	bindChannels = 32
	// queue.unbind has no no-wait, so only more channels can hide its round trip.
	unbindChannels = 128
	bindBatch      = 32
	// unbindsPerChannel is the fewest that make another channel worth its two round trips.
	unbindsPerChannel = 8
	// maxRefusals ends a call early, since each refusal is an error in the broker's log.
	maxRefusals = 16
	// bindOverhead is the most that a frame holds beside the arguments: three names and a few numbers.
	bindOverhead = 800
)

var errTooLarge = errors.New("its arguments do not fit in a frame")

// Outcomes holds the bindings that Bind or Unbind tried: nil for those done, else the broker's refusal.
type Outcomes map[Binding]error

// Bind binds a queue, in a number of round trips that hardly depends on the number of bindings.
// One binding that is refused does not stop the others; an error does. The connection must be one
// that never publishes, and that binds only through these methods.
func (c *Conn) Bind(ctx context.Context, queue string, bindings []Binding) (Outcomes, error) {
	return c.inBatches(ctx, bindings, min(bindChannels, 1+len(bindings)/bindBatch), func(ch *amqp.Channel, b Binding, last bool) error {
		return ch.QueueBind(queue, b.Key, b.Exchange, !last, b.wrapped())
	})
}

// BindExchange is Bind for an exchange as the destination.
func (c *Conn) BindExchange(ctx context.Context, exchange string, bindings []Binding) (Outcomes, error) {
	return c.inBatches(ctx, bindings, min(bindChannels, 1+len(bindings)/bindBatch), func(ch *amqp.Channel, b Binding, last bool) error {
		return ch.ExchangeBind(exchange, b.Key, b.Exchange, !last, b.wrapped())
	})
}

// Unbind is the reverse of Bind. A binding that does not exist is no error.
func (c *Conn) Unbind(ctx context.Context, queue string, bindings []Binding) (Outcomes, error) {
	return c.inBatches(ctx, bindings, min(unbindChannels, 1+len(bindings)/unbindsPerChannel), func(ch *amqp.Channel, b Binding, _ bool) error {
		return ch.QueueUnbind(queue, b.Key, b.Exchange, b.wrapped())
	})
}

// bindCall sends one binding of a batch. Only the last waits for a reply, which shows that the others succeeded too.
type bindCall func(ch *amqp.Channel, b Binding, last bool) error

func (c *Conn) inBatches(ctx context.Context, bindings []Binding, channels int, call bindCall) (Outcomes, error) {
	c.socket.unwrapBindings()
	var (
		mu       sync.Mutex
		outcomes = Outcomes{}
		group    errgroup.Group
	)
	if channels = max(1, min(channels, c.spareChannels())); channels == 1 {
		w := bindWorker{conn: c, call: call, alone: true, outcomes: outcomes, refusalsLeft: maxRefusals}
		return outcomes, w.run(ctx, bindings)
	}
	for share := range slices.Chunk(bindings, len(bindings)/channels+1) {
		group.Go(func() error {
			w := bindWorker{conn: c, call: call, outcomes: Outcomes{}, refusalsLeft: max(1, maxRefusals/channels)}
			err := w.run(ctx, share)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(outcomes, w.outcomes)
			return err
		})
	}
	return outcomes, group.Wait()
}

// bindWorker is one channel's share of a call.
type bindWorker struct {
	conn         *Conn
	call         bindCall
	alone        bool // it uses the channel of Call: opening one costs a broker more than a few bindings do
	ch           *amqp.Channel
	outcomes     Outcomes
	refusalsLeft int // before it gives up
}

func (w *bindWorker) run(ctx context.Context, bindings []Binding) error {
	defer func() {
		if w.ch != nil {
			_ = w.conn.Guard(ctx, w.ch.Close) // the outcomes stand, however this goes
		}
	}()
	for batch := range slices.Chunk(bindings, bindBatch) {
		if len(batch) > 1 && w.send(ctx, batch) == nil {
			continue
		}
		// The broker does not say which binding of a batch it refused.
		for i, b := range batch {
			err := w.send(ctx, batch[i:i+1])
			if code := Code(err); code == amqp.AccessRefused || code == amqp.PreconditionFailed || errors.Is(err, errTooLarge) {
				w.outcomes[b] = fmt.Errorf("key %q: %w", b.Key, err)
				if w.refusalsLeft--; w.refusalsLeft == 0 {
					return nil
				}
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *bindWorker) send(ctx context.Context, batch []Binding) error {
	for _, b := range batch {
		if limit := w.conn.FrameSize(); limit > 0 && len(b.Arguments)+bindOverhead > limit {
			return errTooLarge
		}
	}
	err := w.onChannel(ctx, func(ch *amqp.Channel) (err error) {
		for i := 0; i < len(batch) && err == nil; i++ {
			err = w.call(ch, batch[i], i == len(batch)-1)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, b := range batch {
		w.outcomes[b] = nil
	}
	return nil
}

func (w *bindWorker) onChannel(ctx context.Context, calls func(*amqp.Channel) error) error {
	if w.alone {
		return w.conn.Call(ctx, calls)
	}
	return w.conn.Guard(ctx, func() (err error) {
		if w.ch == nil || w.ch.IsClosed() {
			if w.ch, err = w.conn.Channel(); err != nil {
				return err
			}
		}
		return calls(w.ch)
	})
}
