package parking

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const annotationPrefix = "x-wanbridge-parked-"

// Message is a parked message, as it was before it was parked.
type Message struct {
	Position    int // in the parked queue, from 1
	At          time.Time
	Reason      string
	Detail      string
	Route       engine.Route
	Redelivered bool
	amqp.Publishing
	// Unrestorable says why the message cannot be restored. Its headers and body are then as the queue holds them.
	Unrestorable error

	tag          uint64
	info         amqp091.DeliveryInfo
	zeroPriority bool
	// encoded is the message if it came over AMQP 1.0. Publishing is then its conversion.
	encoded *publish.Encoded
}

// restore undoes what parking did.
func restore(d *amqp091.Delivery, position int) *Message {
	text := func(name string) string {
		s, _ := d.Headers[name].(string)
		return s
	}
	m := &Message{
		Position:     position,
		Reason:       text(engine.ParkedReasonHeader),
		Detail:       text(engine.ParkedDetailHeader),
		Route:        engine.Route{Exchange: text(publish.ParkedExchangeHeader), Key: text(publish.ParkedKeyHeader)},
		Publishing:   d.Publishing,
		tag:          d.Tag,
		info:         d.DeliveryInfo,
		zeroPriority: d.ZeroPriority,
		Redelivered:  d.Redelivered,
	}
	m.Headers = maps.Clone(d.Headers) // a replay changes them, and the delivery may yet be written afresh
	m.At, _ = d.Headers[engine.ParkedAtHeader].(time.Time)
	if m.Unrestorable = cmp.Or(d.Undecodable, checkFormat(d.Headers[publish.ParkedFormatHeader])); m.Unrestorable != nil {
		return m
	}
	if d.Headers[publish.ParkedFormatHeader] == publish.ParkedEncodedFormat {
		m.restoreEncoded()
		return m
	}

	headers := m.Headers
	if length, inBody := d.Headers[publish.ParkedHeaderBytesHeader]; inBody {
		own, body, err := publish.SplitBody(d.Body, length)
		if err != nil {
			m.Unrestorable = fmt.Errorf("its headers are kept at the start of its body, and cannot be restored: %w", err)
			return m
		}
		maps.Copy(own, headers)
		headers, m.Body = own, body
	}
	for name, parkedAs := range map[string]string{"CC": publish.ParkedCCHeader, "BCC": publish.ParkedBCCHeader} {
		if keys, ok := d.Headers[parkedAs]; ok {
			headers[name] = keys
		}
	}
	m.ReplyTo = cmp.Or(m.ReplyTo, text(publish.ParkedReplyToHeader))
	maps.DeleteFunc(headers, func(name string, _ any) bool { return strings.HasPrefix(name, annotationPrefix) })
	m.Headers, m.Expiration, m.UserId = publish.WithoutDeliveryHeaders(headers), text(publish.ParkedExpirationHeader), text(publish.ParkedUserIDHeader)
	return m
}

func (m *Message) restoreEncoded() {
	encoded, err := publish.NewEncoded(m.Body, "", false)
	if err != nil {
		m.Unrestorable = fmt.Errorf("its body is what the source delivered, which cannot be read: %w", err)
		return
	}
	resent := m.Headers[publish.ResentHeader]
	encoded.Origin, m.encoded = m.Route, encoded
	if m.Publishing, _ = encoded.Publishing(); resent != nil {
		m.Headers[publish.ResentHeader] = resent
	}
}

// Encoded returns the bytes of a message that came over AMQP 1.0, and nil for any other.
func (m *Message) Encoded() []byte {
	if m.encoded == nil {
		return nil
	}
	return m.encoded.Bytes()
}

func checkFormat(version any) error {
	switch version, ok := version.(int32); {
	case !ok:
		return errors.New("wanbridge did not park it")
	case version != publish.ParkedFormat && version != publish.ParkedEncodedFormat:
		return fmt.Errorf("it is in format %d, which needs a later release of wanbridge", version)
	}
	return nil
}

// ForEngine returns the message in the form that an inspector or a publisher takes, with any changes to its headers and user id.
func (m *Message) ForEngine() engine.Message {
	if m.encoded != nil {
		return m.encoded.With(m.Headers, m.UserId != "")
	}
	return &publish.Message{Content: m.Publishing, Origin: m.Route, Info: m.info, PriorityIsZero: m.zeroPriority}
}
