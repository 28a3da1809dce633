package amqp091

import (
	"bytes"
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Binding leads from an exchange to a queue. Two are equal exactly when a broker treats them as the same.
type Binding struct {
	Exchange, Key string
	Arguments     string // as AppendTable encodes them
}

// NewBinding returns a binding.
func NewBinding(exchange, key string, arguments amqp.Table) Binding {
	return Binding{exchange, key, string(AppendTable(nil, arguments))}
}

// Valid reports whether a binding that was read from elsewhere can be sent.
func (b Binding) Valid() bool {
	rest, err := checkValue('F', []byte(b.Arguments), 0)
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
