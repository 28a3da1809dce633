package publish

import (
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	"github.com/wanbridge/wanbridge/loopguard"
)

// Encoded is an AMQP 1.0 message as an engine.Message. It stays in the bytes that its source delivered.
type Encoded struct {
	Origin engine.Route // how it was published

	raw        []byte
	content    amqp10.Message
	unreadable error
}

// NewEncoded keeps raw. It returns a message even with an error, which says why the message can only be parked.
// Only RabbitMQ records a route in a message. On another broker those annotations would be the publisher's own.
func NewEncoded(raw []byte, address string, fromRabbitMQ bool) (*Encoded, error) {
	m := &Encoded{Origin: engine.Route{Key: address}, raw: raw}
	m.content, m.unreadable = amqp10.Parse(raw)
	if exchange, key, routed := m.content.Route(); routed && fromRabbitMQ {
		m.Origin = engine.Route{Exchange: exchange, Key: key}
	}
	return m, m.unreadable
}

func (m *Encoded) Size() int                    { return len(m.raw) }
func (m *Encoded) Bytes() []byte                { return m.raw }
func (m *Encoded) Content() *amqp10.Message     { return &m.content }
func (m *Encoded) Route() engine.Route          { return m.Origin }
func (m *Encoded) Header(name string) any       { return m.content.Header(name) }
func (m *Encoded) Checksum() loopguard.Checksum { return m.content.Checksum() }

// Overhead is the heap that the message takes beyond its size.
func (m *Encoded) Overhead() int { return memory.PerMessage + cap(m.raw) - len(m.raw) }

// Deliveries returns the header's delivery-count and first-acquirer.
func (m *Encoded) Deliveries() (count int, first bool) { return m.content.Deliveries() }

// TTL returns the message's time to live, or nil.
func (m *Encoded) TTL() *time.Duration {
	if ttl, ok := m.content.TTL(); ok {
		return &ttl
	}
	return nil
}

func (m *Encoded) ZeroPriority() bool {
	priority, set := m.content.Priority()
	return set && priority == 0
}

// alwaysStored reports whether the message is from Service Bus, whose publishers need not ask for it to be kept on disk.
func (m *Encoded) alwaysStored() bool { return m.Header(amqp10.SequenceAnnotation) != nil }

// Publishing converts the message anew at each call.
func (m *Encoded) Publishing() (amqp.Publishing, error) {
	if m.unreadable != nil {
		return amqp.Publishing{}, m.unreadable
	}
	p := m.content.Publishing()
	switch {
	case p.DeliveryMode == amqp.Transient:
		p.DeliveryMode = 0 // which means the same, and is what a queue delivers
	case m.alwaysStored():
		p.DeliveryMode = amqp.Persistent
	}
	delete(p.Headers, "BCC") // it routed nothing at the source, and would let a publisher choose queues at the destination
	for _, name := range lockAnnotations {
		delete(p.Headers, name)
	}
	return p, nil
}

// With returns the message with the marks that a link leaves as they are in headers, and perhaps without its user id.
func (m *Encoded) With(headers amqp.Table, keepUserID bool) *Encoded {
	var patch amqp10.Patch
	before, _ := m.Publishing()
	for _, name := range []string{loopguard.Header, receivedFromHeader, engine.UserIDHeader, ResentHeader} {
		if !reflect.DeepEqual(before.Headers[name], headers[name]) {
			_ = patch.SetHeader(name, headers[name]) // none is ever a decimal
		}
	}
	if !keepUserID && before.UserId != "" {
		patch.RemoveUserID()
	}
	changed, _ := NewEncoded(patch.Append(nil, &m.content), "", false)
	changed.Origin = m.Origin
	return changed
}
