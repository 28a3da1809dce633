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

	tag  uint64
	info amqp091.DeliveryInfo
}

// restore undoes what parking did.
func restore(d *amqp.Delivery, info amqp091.DeliveryInfo, position int) *Message {
	text := func(name string) string {
		s, _ := d.Headers[name].(string)
		return s
	}
	m := &Message{
		Position:    position,
		Reason:      text(engine.ParkedReasonHeader),
		Detail:      text(engine.ParkedDetailHeader),
		Route:       engine.Route{Exchange: text(publish.ParkedExchangeHeader), Key: text(publish.ParkedKeyHeader)},
		Publishing:  publish.FromDelivery(d),
		tag:         d.DeliveryTag,
		info:        info,
		Redelivered: d.Redelivered,
	}
	m.Headers = maps.Clone(d.Headers) // a replay changes them, and the delivery may yet be written afresh
	m.At, _ = d.Headers[engine.ParkedAtHeader].(time.Time)
	if m.Unrestorable = cmp.Or(info.Undecodable, checkFormat(d.Headers[publish.ParkedFormatHeader])); m.Unrestorable != nil {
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

func checkFormat(version any) error {
	switch version, ok := version.(int32); {
	case !ok:
		return errors.New("wanbridge did not park it")
	case version != publish.ParkedFormat:
		return fmt.Errorf("it is in format %d, which needs a later release of wanbridge", version)
	}
	return nil
}

// ForEngine returns the message in the form that an inspector or a publisher takes.
func (m *Message) ForEngine() engine.Message {
	return &publish.Message{Content: m.Publishing, Origin: m.Route, Info: m.info}
}
