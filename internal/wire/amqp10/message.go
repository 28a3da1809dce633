// Package amqp10 reads AMQP 1.0 messages, converts them to and from AMQP 0-9-1 as RabbitMQ does, and
// edits them without decoding them: whatever an edit does not name is copied byte for byte.
package amqp10

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// sectionKind is a kind of section. Kinds are in the order that a message holds them.
type sectionKind int

const (
	header sectionKind = iota
	deliveryAnnotations
	annotations
	properties
	applicationProperties
	data
	sequence
	amqpValue
	footer
)

// A section's descriptor is either the number firstDescriptor plus its kind, or one of descriptorNames.
const firstDescriptor = 0x70

var descriptorNames = []string{
	"amqp:header:list", "amqp:delivery-annotations:map", "amqp:message-annotations:map", "amqp:properties:list",
	"amqp:application-properties:map", "amqp:data:binary", "amqp:amqp-sequence:list", "amqp:amqp-value:*", "amqp:footer:map",
}

// The fields of the header section and of the properties section, by position.
const (
	fieldDurable, fieldPriority, fieldTTL, fieldFirstAcquirer, fieldDeliveryCount = 0, 1, 2, 3, 4

	fieldMessageID, fieldUserID, fieldTo, fieldSubject, fieldReplyTo, fieldCorrelationID = 0, 1, 2, 3, 4, 5
	fieldContentType, fieldContentEncoding, fieldCreationTime, fieldGroupID              = 6, 7, 9, 10
)

// Message is an encoded message whose sections are known to be well formed.
type Message struct {
	raw  []byte
	meta [data]span // the members of each section before the body
	data span       // the content of a body that is one data section; else empty

	hasBody bool
}

type span struct{ start, end int32 }

type section struct {
	kind    sectionKind
	raw     []byte
	content value
}

// Parse checks a message, and keeps raw, which must be under 2 GiB.
func Parse(raw []byte) (Message, error) {
	if len(raw) == 0 {
		return Message{}, errors.New("it is empty")
	}
	m, bodySections := Message{raw: raw}, 0
	for rest := raw; len(rest) > 0; {
		at := len(raw) - len(rest)
		s, err := nextSection(rest)
		if err == nil {
			err = m.index(s, at+len(s.raw))
		}
		if err != nil {
			return Message{}, fmt.Errorf("not an AMQP 1.0 message: at byte %d, %w", at, err)
		}
		if s.kind >= data && s.kind < footer {
			bodySections++
		}
		rest = rest[len(s.raw):]
	}
	if m.hasBody = bodySections > 0; bodySections > 1 {
		m.data = span{}
	}
	return m, nil
}

// index notes where the members or the data of a section that ends at end are.
func (m *Message) index(s section, end int) error {
	if s.kind >= data {
		if s.kind != data {
			return nil
		}
		if !s.content.isBinary() {
			return errors.New("a data section is not binary")
		}
		m.data = span{int32(end - len(s.content.body)), int32(end)}
		return nil
	}
	if m.has(s.kind) {
		return errors.New("a section is repeated")
	}
	if !s.content.isNull() && (s.kind.isList() && !s.content.isList() || !s.kind.isList() && !s.content.isMap()) {
		return errors.New("a section holds a value of the wrong type")
	}
	members, err := s.content.members()
	if err != nil {
		return err
	}
	if count, _, _ := cutLength(s.content.code, s.content.body); s.content.isMap() && count%2 != 0 {
		return errors.New("a map has a key without a value")
	}
	m.meta[s.kind].start, m.meta[s.kind].end = int32(end-len(members)), int32(end)
	return nil
}

func (k sectionKind) isList() bool { return k == header || k == properties }

func nextSection(b []byte) (section, error) {
	if b[0] != codeDescribed {
		return section{}, errors.New("no section starts")
	}
	descriptor, rest, err := cutValue(b[1:])
	if err != nil {
		return section{}, err
	}
	k := sectionKind(-1)
	if descriptor.isText() {
		k = sectionKind(slices.Index(descriptorNames, descriptor.text()))
	} else if n := descriptor.unsigned() - firstDescriptor; n <= uint64(footer) && (descriptor.code == codeSmallUlong || descriptor.code == codeUlong) {
		k = sectionKind(n)
	}
	if k < 0 {
		return section{}, errors.New("a section is of no known kind")
	}
	content, rest, err := cutValue(rest)
	return section{k, b[:len(b)-len(rest)], content}, err
}

// sections iterates over the message as it is stored.
func (m *Message) sections(yield func(section) bool) {
	for rest := m.raw; len(rest) > 0; {
		s, _ := nextSection(rest)
		if !yield(s) {
			return
		}
		rest = rest[len(s.raw):]
	}
}

func (m *Message) has(k sectionKind) bool { return m.meta[k].end != 0 }

func (m *Message) members(k sectionKind) valueList { return m.raw[m.meta[k].start:m.meta[k].end] }

// lookup looks in both maps, because brokers before 3.13 store x- headers as application properties.
func (m *Message) lookup(name string) value {
	if v := m.members(annotations).get(name); v.raw != nil {
		return v
	}
	return m.members(applicationProperties).get(name)
}

// Header returns an annotation or an application property as an AMQP 0-9-1 table holds it, or nil.
func (m *Message) Header(name string) any {
	v, _ := m.lookup(name).tableField(0)
	return v
}

var textProperties = map[string]int{"properties.to": fieldTo, "properties.subject": fieldSubject, "properties.group_id": fieldGroupID}

// Text returns the string at a place, or "". A place is the name of an annotation or of an application
// property, or one of properties.to, properties.subject and properties.group_id.
func (m *Message) Text(place string) string {
	if field, ok := textProperties[place]; ok {
		return m.members(properties).at(field).text()
	}
	return m.lookup(place).text()
}

// NullAnnotations returns the names of the annotations that have no value.
func (m *Message) NullAnnotations() (names []string) {
	for key, v := range m.members(annotations).pairs {
		if v.isNull() {
			names = append(names, key.text())
		}
	}
	return names
}

// UserID returns the user id, or "".
func (m *Message) UserID() string {
	if user := m.members(properties).at(fieldUserID); user.isBinary() {
		return string(user.body)
	}
	return ""
}

// TTL returns the header's time to live, if it has one.
func (m *Message) TTL() (time.Duration, bool) {
	ms, ok := fieldAs[uint32](m.members(header).at(fieldTTL))
	return time.Duration(ms) * time.Millisecond, ok
}

// Durable returns the header's durable field, if it is set.
func (m *Message) Durable() (durable, set bool) {
	return fieldAs[bool](m.members(header).at(fieldDurable))
}

// Deliveries returns how many deliveries of the message have failed, and whether the sender says that no link has had it before.
func (m *Message) Deliveries() (failed int, first bool) {
	count, _ := fieldAs[uint32](m.members(header).at(fieldDeliveryCount))
	first, _ = fieldAs[bool](m.members(header).at(fieldFirstAcquirer))
	return int(count), first
}

// Route returns the exchange and routing key of a message that reached RabbitMQ through an exchange.
func (m *Message) Route() (exchange, key string, ok bool) {
	members := m.members(annotations)
	routed := members.get("x-routing-key")
	return members.get("x-exchange").text(), routed.text(), routed.isText()
}
