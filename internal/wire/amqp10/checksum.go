package amqp10

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/loopguard"
)

// An echo whose checksum had changed would pass for a new message. So the checksum covers only what
// every conversion between AMQP 0-9-1, AMQP 1.0 and a stream keeps, on every version of RabbitMQ.

const (
	// propertiesHeader is where RabbitMQ 3 keeps the encoded properties of an AMQP 1.0 message. Converting
	// back, a broker prefers them to the message's own.
	propertiesHeader = "x-amqp-1.0-properties"
	// idTypeHeader says of what type an id was before RabbitMQ 3.10 made it a string.
	idTypeHeader = "x-message-id-type"

	uuidPrefix = "urn:uuid:"
	uuidLength = 36 // with its four dashes
)

// Checksum returns the loop guard's checksum of a message in AMQP 0-9-1 form.
func Checksum(p *amqp.Publishing) loopguard.Checksum {
	return checksum(p.Body, value{code: codeString8, body: []byte(p.MessageId)}, func(name string) any { return p.Headers[name] })
}

// Checksum returns the same for a stored message.
func (m *Message) Checksum() loopguard.Checksum {
	return m.checksumWith(m.members(properties).at(fieldMessageID))
}

func (m *Message) checksumWith(id value) loopguard.Checksum {
	if m.data != (span{}) {
		return checksum(m.raw[m.data.start:m.data.end], id, m.Header)
	}
	var p amqp.Publishing
	m.setBody(&p)
	return checksum(p.Body, id, m.Header)
}

func checksum(body []byte, id value, header func(name string) any) loopguard.Checksum {
	if original, err := parseHeader(header(propertiesHeader)); err == nil {
		id = original.members(properties).at(fieldMessageID)
	} else if len(id.body) > 0 && header(idTypeHeader) == "binary" {
		id = value{}
	}
	var scratch [uuidLength]byte
	return loopguard.ChecksumOf(bodyContent(body), idContent(scratch[:0], id))
}

// parseHeader parses the sections that a header holds.
func parseHeader(header any) (Message, error) {
	switch header := header.(type) {
	case string:
		return Parse([]byte(header))
	case []byte:
		return Parse(header)
	}
	return Message{}, errTruncated
}

// idContent returns a message id as the checksum takes it: a UUID in one spelling, and nothing for an id that AMQP 0-9-1 cannot hold.
func idContent(scratch []byte, id value) []byte {
	switch {
	case id.code == codeUUID:
		return hex.AppendEncode(scratch, id.body)
	case id.code == codeUlong0, id.code == codeSmallUlong, id.code == codeUlong:
		return strconv.AppendUint(scratch, id.unsigned(), 10)
	case !id.isText() || len(id.body) > maxShortString:
		return nil
	}
	text := bytes.TrimPrefix(id.body, []byte(uuidPrefix))
	if len(text) != uuidLength {
		return text
	}
	const lowerCase = 0x20 // which digits have set too
	for _, b := range text {
		if b != '-' {
			scratch = append(scratch, b|lowerCase)
		}
	}
	return scratch
}

// bodyContent takes the encoding off a body that is AMQP 1.0 sections, which a broker may decode, or
// encode again in other widths. It goes by the bytes, since a link may replace the type that marks them.
func bodyContent(body []byte) []byte {
	for depth := 0; depth < maxDepth && len(body) > 0 && body[0] == codeDescribed; depth++ {
		m, err := Parse(body)
		if err != nil {
			break
		}
		body = nil
		for s := range m.sections {
			if s.kind >= data && s.kind < footer {
				body = s.content.appendContent(body, 0)
			}
		}
	}
	return body
}

// appendContent appends what a value holds, in a form that does not depend on its encoding. It skips
// described values.
func (v value) appendContent(dst []byte, depth int) []byte {
	switch {
	case v.isText(), v.isBinary(), v.code == codeUUID:
		return append(dst, v.body...)
	case depth >= maxDepth:
	case v.isList(), v.isMap():
		for members, err := v.members(); err == nil && len(members) > 0; {
			dst = members.pop().appendContent(dst, depth+1)
		}
	default:
		field, _ := v.tableField(depth)
		return appendField(dst, field)
	}
	return dst
}

func appendField(dst []byte, field any) []byte {
	switch field := field.(type) {
	case nil:
	case string:
		return append(dst, field...)
	case []any:
		for _, element := range field {
			dst = appendField(dst, element)
		}
	default:
		if number, err := binary.Append(dst, binary.BigEndian, field); err == nil {
			return number
		}
	}
	return dst
}
