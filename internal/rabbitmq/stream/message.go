package stream

import (
	"bytes"
	"cmp"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
	"github.com/wanbridge/wanbridge/loopguard"
)

// message is an entry of a stream, as it is stored.
type message struct {
	content    amqp10.Message // empty if it is unreadable
	raw        []byte
	unreadable bool
	stream     string
	id         uint64 // its offset plus one, since a destination reports 0 for "nothing yet"
	mark       mark   // of the stream
	replaced   bool   // see homecoming
}

func newDelivery(stream string, record streamwire.Record) engine.Delivery {
	// A copy, or one message held would pin its whole chunk, beyond the count of bytes in flight.
	m := &message{raw: bytes.Clone(record.Data), stream: stream, id: record.Offset + 1}
	err := record.Err
	if err == nil {
		m.content, err = amqp10.Parse(m.raw)
	}
	if err != nil {
		m.unreadable, err = true, fmt.Errorf("offset %d of stream %q: %w", record.Offset, stream, err)
	}
	return engine.Delivery{Message: m, Tag: m.id, Undecodable: err}
}

func (m *message) Size() int { return len(m.raw) }

func (m *message) Route() engine.Route {
	exchange, key, routed := m.content.Route()
	if exchange == "" {
		if original, ok := m.originalRoute(); ok {
			return original
		}
	}
	if !routed {
		key = m.stream
	}
	return engine.Route{Exchange: exchange, Key: key}
}

// originalRoute returns how a message was published before a link put it into a stream. A publisher can
// write the two headers, so they count only if the hop that the link recorded for this message agrees.
func (m *message) originalRoute() (engine.Route, bool) {
	exchange := m.content.Text(engine.OriginalExchangeHeader)
	if exchange == "" {
		return engine.Route{}, false
	}
	key := m.content.Text(engine.OriginalKeyHeader)
	trail, _ := m.Header(loopguard.Header).(string)
	_, recorded := loopguard.CutChecksum(trail)
	return engine.Route{Exchange: exchange, Key: key}, loopguard.RecordsRoute(trail, exchange, key) && !recorded.Differs(m.Checksum())
}

func (m *message) Checksum() loopguard.Checksum { return m.content.Checksum() }

func (m *message) Incarnations() (uint64, bool) { return uint64(m.mark), m.replaced }

func (m *message) Header(name string) any { return m.content.Header(name) }

func (m *message) ZeroPriority() bool {
	priority, set := m.content.Priority()
	return set && priority == 0
}

// Publishing gives the stored bytes of an unreadable message as its body, for parking.
func (m *message) Publishing() (amqp.Publishing, error) {
	if m.unreadable {
		return amqp.Publishing{ContentType: "application/octet-stream", DeliveryMode: amqp.Persistent, Body: m.raw}, nil
	}
	// The stream had it on disk, and its position moves on at the confirm: a broker's restart must not lose it.
	p := m.content.Publishing()
	p.DeliveryMode = cmp.Or(p.DeliveryMode, amqp.Persistent)
	return p, nil
}
