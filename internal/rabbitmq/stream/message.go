package stream

import (
	"bytes"
	"cmp"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
	"github.com/wanbridge/wanbridge/loopguard"
)

// streamMessage is an entry of a stream, as it is stored.
type streamMessage struct {
	content      amqp10.Message // empty if it is unreadable
	raw          []byte
	unreadable   bool
	stream       string
	streamID     streamID
	id           uint64 // its tag and its publishing id: the offset plus one, since a destination reports 0 for "nothing yet"
	fromReplaced bool   // it came from an earlier stream of the destination's name; see echoDetector
}

// newMessage returns a message even with an error, which says why it can only be parked.
func newMessage(stream string, id streamID, record streamwire.Record) (*streamMessage, error) {
	// A copy, or one message held would pin its whole chunk, beyond the count of bytes in flight.
	m := &streamMessage{raw: bytes.Clone(record.Data), stream: stream, streamID: id, id: record.Offset + 1}
	err := record.Err
	if err == nil {
		m.content, err = amqp10.Parse(m.raw)
	}
	if err != nil {
		m.unreadable, err = true, fmt.Errorf("offset %d of stream %q: %w", record.Offset, stream, err)
	}
	return m, err
}

func (m *streamMessage) Size() int { return len(m.raw) }

func (m *streamMessage) overhead() int { return memory.PerMessage + cap(m.raw) - len(m.raw) }

func (m *streamMessage) Route() engine.Route {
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
func (m *streamMessage) originalRoute() (engine.Route, bool) {
	exchange := m.content.Text(engine.OriginalExchangeHeader)
	if exchange == "" {
		return engine.Route{}, false
	}
	key := m.content.Text(engine.OriginalKeyHeader)
	trail, _ := m.Header(loopguard.Header).(string)
	_, recorded := loopguard.CutChecksum(trail)
	return engine.Route{Exchange: exchange, Key: key}, loopguard.RecordsRoute(trail, exchange, key) && !recorded.Differs(m.Checksum())
}

func (m *streamMessage) Content() *amqp10.Message { return &m.content }

func (m *streamMessage) Checksum() loopguard.Checksum { return m.content.Checksum() }

func (m *streamMessage) Incarnations() (uint64, bool) { return uint64(m.streamID), m.fromReplaced }

func (m *streamMessage) Header(name string) any { return m.content.Header(name) }

func (m *streamMessage) ZeroPriority() bool {
	priority, set := m.content.Priority()
	return set && priority == 0
}

// Publishing gives the stored bytes of an unreadable message as its body, for parking.
func (m *streamMessage) Publishing() (amqp.Publishing, error) {
	if m.unreadable {
		return amqp.Publishing{ContentType: "application/octet-stream", DeliveryMode: amqp.Persistent, Body: m.raw}, nil
	}
	// The stream had it on disk, and its position moves on at the confirm: a broker's restart must not lose it.
	p := m.content.Publishing()
	p.DeliveryMode = cmp.Or(p.DeliveryMode, amqp.Persistent)
	return p, nil
}
