package amqp10

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// encodedType is RabbitMQ's mark on a body that is still in AMQP 1.0 encoding.
	encodedType = "amqp-1.0"
	// queuePrefix makes an AMQP 1.0 address of a queue's name.
	queuePrefix = "/queues/"
	// basicPrefix starts the names under which RabbitMQ keeps properties that AMQP 1.0 lacks.
	basicPrefix = "x-basic-"
)

// Publishing returns the message as RabbitMQ hands it to an AMQP 0-9-1 consumer.
func (m *Message) Publishing() amqp.Publishing {
	fields := m.members(properties)
	p := amqp.Publishing{
		Headers:         m.headers(),
		ContentType:     shortString(fields.at(fieldContentType).text()),
		ContentEncoding: shortString(fields.at(fieldContentEncoding).text()),
		ReplyTo:         shortString(fields.at(fieldReplyTo).text()),
		Type:            shortString(m.lookup(basicPrefix + "type").text()),
		AppId:           shortString(cmp.Or(fields.at(fieldGroupID).text(), m.lookup(basicPrefix+"app-id").text())),
	}
	p.MessageId = idString(fields.at(fieldMessageID), p.Headers, "x-message-id")
	p.CorrelationId = idString(fields.at(fieldCorrelationID), p.Headers, "x-correlation-id")
	p.UserId = shortString(m.UserID())
	if queue, ok := strings.CutPrefix(p.ReplyTo, queuePrefix); ok {
		p.ReplyTo, _ = url.PathUnescape(queue)
	}
	p.Timestamp, _ = fieldAs[time.Time](fields.at(fieldCreationTime))
	m.setDelivery(&p)
	m.setBody(&p)
	return p
}

func (m *Message) headers() amqp.Table {
	table := amqp.Table{}
	for key, v := range m.members(applicationProperties).pairs {
		if name := key.text(); !strings.HasPrefix(name, basicPrefix) {
			setField(table, name, v, 0)
		}
	}
	for key, v := range m.members(annotations).pairs {
		switch name := key.text(); {
		case name == CCAnnotation:
			setField(table, "CC", v, 0)
		case name == "x-opt-rabbitmq-received-time" && v.code == codeTimestamp:
			table["timestamp_in_ms"] = int64(v.unsigned())
		case name == deathsAnnotation:
			table[deathHeader] = xDeath(v)
		case name == "x-exchange", name == "x-routing-key", name == deathHeader, strings.HasPrefix(name, basicPrefix):
		case strings.HasPrefix(name, "x-"):
			setField(table, name, v, 0)
		}
	}
	return table
}

// setDelivery reads the header section, or the annotations that brokers before 3.13 write in its place.
func (m *Message) setDelivery(p *amqp.Publishing) {
	switch durable, ok := m.Durable(); {
	case !ok:
		p.DeliveryMode, _ = fieldAs[uint8](m.lookup(basicPrefix + "delivery-mode"))
	case durable:
		p.DeliveryMode = amqp.Persistent
	default:
		p.DeliveryMode = amqp.Transient
	}
	p.Priority, _ = m.Priority()
	p.Expiration = shortString(m.lookup(basicPrefix + "expiration").text())
	if ttl, ok := m.TTL(); ok {
		p.Expiration = strconv.FormatInt(ttl.Milliseconds(), 10)
	}
}

// Priority tells a priority of 0 from none, which a Publishing does not.
func (m *Message) Priority() (priority uint8, set bool) {
	if priority, set = fieldAs[uint8](m.members(header).at(fieldPriority)); set {
		return priority, true
	}
	return fieldAs[uint8](m.lookup(basicPrefix + "priority"))
}

// setBody joins the data sections. Any other body stays encoded, with its footer, and is marked so.
func (m *Message) setBody(p *amqp.Publishing) {
	encoded := false
	for s := range m.sections {
		switch {
		case s.kind == data && p.Body == nil:
			p.Body = s.content.body[:len(s.content.body):len(s.content.body)] // appending must not overwrite the message
		case s.kind == data:
			p.Body = append(p.Body, s.content.body...)
		case s.kind == sequence, s.kind == amqpValue:
			encoded = true
		}
	}
	if !encoded {
		return
	}
	p.Type, p.Body = encodedType, nil
	for s := range m.sections {
		if s.kind >= data {
			p.Body = append(p.Body, s.raw...)
		}
	}
}

// idString returns a message or correlation id as a string, or moves it to a header if it fits none.
func idString(v value, headers amqp.Table, overflow string) string {
	switch {
	case v.code == codeUUID:
		return fmt.Sprintf("urn:uuid:%x-%x-%x-%x-%x", v.body[:4], v.body[4:6], v.body[6:8], v.body[8:10], v.body[10:])
	case v.code == codeUlong0, v.code == codeSmallUlong, v.code == codeUlong:
		return strconv.FormatUint(v.unsigned(), 10)
	case v.isBinary():
		headers[overflow] = v.body
	case v.isText() && len(v.body) > maxShortString:
		headers[overflow] = v.text()
	default:
		return v.text()
	}
	return ""
}

func fieldAs[T any](v value) (T, bool) {
	field, _ := v.tableField(0)
	typed, ok := field.(T)
	return typed, ok
}

func shortString(s string) string {
	if len(s) > maxShortString {
		return ""
	}
	return s
}
