package amqp10

import (
	"encoding/hex"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// CCAnnotation is the CC header in AMQP 1.0: further routing keys, on which RabbitMQ acts.
const CCAnnotation = "x-cc"

// SequenceAnnotation rises with each message that Service Bus stores. Its top 16 bits are the partition.
const SequenceAnnotation = "x-opt-sequence-number"

// RabbitMQ 3 keeps these sections of an AMQP 1.0 message in headers, as it does the properties.
const (
	applicationPropertiesHeader = "x-amqp-1.0-app-properties"
	footerHeader                = "x-amqp-1.0-footer"
)

var errNotEncoded = errors.New("its type is " + encodedType + ", but its body is not an AMQP 1.0 body")

// AppendPublishing appends an AMQP 0-9-1 message as RabbitMQ hands it to an AMQP 1.0 consumer.
// zeroPriority says that its priority is 0, and not absent.
func AppendPublishing(dst []byte, p *amqp.Publishing, zeroPriority bool) (_ []byte, err error) {
	var priority any
	if p.Priority != 0 || zeroPriority {
		priority = p.Priority
	}
	dst, _ = appendList(appendDescriptor(dst, header), []any{p.DeliveryMode == amqp.Persistent, priority, asTTL(p.Expiration)})

	headers := storedHeaders(p)
	names := slices.Sorted(maps.Keys(headers))
	if dst, err = appendHeaders(dst, annotations, headers, names); err != nil {
		return dst, err
	}
	dst = appendProperties(dst, p)
	if kept, ok := keptSection(headers[applicationPropertiesHeader], applicationProperties); ok {
		dst = append(dst, kept.raw...)
	} else if dst, err = appendHeaders(dst, applicationProperties, headers, names); err != nil {
		return dst, err
	}
	return appendBody(dst, p)
}

// storedHeaders returns the headers under their names in AMQP 1.0, with the properties that have no field there.
func storedHeaders(p *amqp.Publishing) amqp.Table {
	cc, hasCC := p.Headers["CC"].([]any)
	deaths, hasDied := optDeaths(p.Headers[deathHeader])
	outlasts := p.Expiration != "" && asTTL(p.Expiration) == nil // the header's field ends at 49 days, and a shorter time would lose the message
	if !hasCC && !hasDied && !outlasts && p.Type == "" {
		return p.Headers
	}
	headers := amqp.Table{}
	maps.Copy(headers, p.Headers)
	if hasCC {
		headers[CCAnnotation] = cc
	}
	if hasDied {
		headers[deathsAnnotation] = deaths
		delete(headers, deathHeader)
	}
	if outlasts {
		headers[basicPrefix+"expiration"] = p.Expiration
	}
	if p.Type != "" {
		headers[basicPrefix+"type"] = text(p.Type)
	}
	return headers
}

// appendHeaders appends a section with the headers that belong in it, unless there are none.
func appendHeaders(dst []byte, k sectionKind, headers amqp.Table, names []string) (_ []byte, err error) {
	before, count := len(dst), 0
	dst, start := openSection(dst, k)
	for _, name := range names {
		if place, kept := sectionOf(name, headers[name]); kept && place == k {
			if dst, err = appendPair(dst, k, name, headers[name]); err != nil {
				return dst, err
			}
			count += 2
		}
	}
	if count == 0 {
		return dst[:before], nil
	}
	return closeCompound(dst, start, count), nil
}

func appendProperties(dst []byte, p *amqp.Publishing) []byte {
	var user any
	if p.UserId != "" {
		user = []byte(p.UserId)
	}
	if kept, err := parseHeader(p.Headers[propertiesHeader]); err == nil && kept.has(properties) {
		// Any publisher can write that header, and a broker has checked only the user id in the property.
		checked, _ := appendValue(nil, user)
		dst, start := openSection(dst, properties)
		dst, count := appendFields(dst, kept.members(properties), [][]byte{fieldUserID: checked})
		return closeCompound(dst, start, count)
	}
	fields := [...]any{
		fieldMessageID:       unlessEmpty(p.MessageId, asID),
		fieldUserID:          user,
		fieldReplyTo:         unlessEmpty(p.ReplyTo, asQueueAddress),
		fieldCorrelationID:   unlessEmpty(p.CorrelationId, asID),
		fieldContentType:     unlessEmpty(p.ContentType, asSymbol),
		fieldContentEncoding: unlessEmpty(p.ContentEncoding, asSymbol),
		fieldGroupID:         unlessEmpty(p.AppId, asText),
	}
	if !p.Timestamp.IsZero() {
		fields[fieldCreationTime] = p.Timestamp
	}
	dst, _ = appendList(appendDescriptor(dst, properties), fields[:])
	return dst
}

func appendBody(dst []byte, p *amqp.Publishing) ([]byte, error) {
	if p.Type != encodedType {
		dst = appendSized(appendDescriptor(dst, data), codeBinary8, p.Body)
	} else {
		body, err := Parse(p.Body)
		if err != nil || body.meta != [data]span{} {
			return dst, errNotEncoded
		}
		dst = append(dst, p.Body...)
		for s := range body.sections {
			if s.kind == footer {
				return dst, nil
			}
		}
	}
	kept, _ := keptSection(p.Headers[footerHeader], footer)
	return append(dst, kept.raw...), nil
}

// keptSection returns the section that a header holds, if that is one section of the right kind.
func keptSection(header any, k sectionKind) (section, bool) {
	if m, err := parseHeader(header); err == nil {
		if s, _ := nextSection(m.raw); s.kind == k && len(s.raw) == len(m.raw) {
			return s, true
		}
	}
	return section{}, false
}

func unlessEmpty(property string, convert func(string) any) any {
	if property == "" {
		return nil
	}
	return convert(property)
}

func asText(s string) any   { return text(s) }
func asSymbol(s string) any { return symbol(s) }

// asID returns a message or correlation id, which is a UUID if it is written as the URN of one.
func asID(id string) any {
	if digits, ok := strings.CutPrefix(id, uuidPrefix); ok && len(digits) == uuidLength {
		if b, err := hex.DecodeString(strings.ReplaceAll(digits, "-", "")); err == nil && len(b) == len(uuid{}) {
			return uuid(b)
		}
	}
	return text(id)
}

func asQueueAddress(queue string) any {
	return text(queuePrefix + strings.ReplaceAll(url.QueryEscape(queue), "+", "%20"))
}
