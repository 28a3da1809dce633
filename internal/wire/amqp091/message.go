package amqp091

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Message is what crosses a connection. As in the library, an empty property is one that is absent.
type Message struct {
	amqp.Publishing
	Exchange, Key string
	// ZeroPriority tells a priority of 0 from none. From RabbitMQ 4.3, a quorum queue ranks a message that has none at 4.
	ZeroPriority bool
}

// The flags of a header frame, in the order of their properties.
const (
	flagContentType = 1 << (15 - iota)
	flagContentEncoding
	flagHeaders
	flagDeliveryMode
	flagPriority
	flagCorrelationID
	flagReplyTo
	flagExpiration
	flagMessageID
	flagTimestamp
	flagType
	flagUserID
	flagAppID
)

// text returns the property that a flag stands for, or nil if that is no string.
func (m *Message) text(flag uint16) *string {
	switch flag {
	case flagContentType:
		return &m.ContentType
	case flagContentEncoding:
		return &m.ContentEncoding
	case flagCorrelationID:
		return &m.CorrelationId
	case flagReplyTo:
		return &m.ReplyTo
	case flagExpiration:
		return &m.Expiration
	case flagMessageID:
		return &m.MessageId
	case flagType:
		return &m.Type
	case flagUserID:
		return &m.UserId
	case flagAppID:
		return &m.AppId
	}
	return nil
}

// readProperties takes a header frame's flags and properties. It leaves the headers encoded, and returns them.
func (m *Message) readProperties(f *fields) (table []byte) {
	flags := uint16(f.number(2))
	for flag := uint16(flagContentType); flag >= flagAppID; flag >>= 1 {
		switch flags & flag {
		case 0:
		case flagHeaders:
			table = f.table()
		case flagDeliveryMode:
			m.DeliveryMode = uint8(f.number(1))
		case flagPriority:
			m.Priority = uint8(f.number(1))
			m.ZeroPriority = m.Priority == 0
		case flagTimestamp:
			m.Timestamp = time.Unix(int64(f.number(8)), 0)
		default:
			*m.text(flag) = string(f.shortString())
		}
	}
	return table
}

// appendProperties is the inverse of readProperties, for a message that is valid.
func (m *Message) appendProperties(b []byte) []byte {
	flagsAt, flags := len(b), uint16(0)
	b = append(b, 0, 0)
	for flag := uint16(flagContentType); flag >= flagAppID; flag >>= 1 {
		switch text := m.text(flag); {
		case text != nil && *text != "":
			b = appendShort(b, *text)
		case flag == flagHeaders && len(m.Headers) > 0:
			b = AppendTable(b, m.Headers)
		case flag == flagDeliveryMode && m.DeliveryMode > 0:
			b = append(b, m.DeliveryMode)
		case flag == flagPriority && (m.Priority > 0 || m.ZeroPriority):
			b = append(b, m.Priority)
		case flag == flagTimestamp && !m.Timestamp.IsZero():
			b = binary.BigEndian.AppendUint64(b, uint64(m.Timestamp.Unix()))
		default:
			continue
		}
		flags |= flag
	}
	binary.BigEndian.PutUint16(b[flagsAt:], flags)
	return b
}

// Validate finds what would cost the whole connection, rather than the channel, if it were sent. A frame size of 0 is no limit.
func (m *Message) Validate(frameSize int) error {
	longest := max(len(m.Exchange), len(m.Key))
	for flag := uint16(flagContentType); flag >= flagAppID; flag >>= 1 {
		if text := m.text(flag); text != nil {
			longest = max(longest, len(*text))
		}
	}
	if longest > math.MaxUint8 {
		return errTooLong
	}
	if err := validateValue(m.Headers); err != nil {
		return err
	}
	if size := m.HeaderFrameSize(); frameSize > 0 && size > frameSize {
		return fmt.Errorf("its headers take %d bytes, and the broker's frame_max is %d", size, frameSize)
	}
	return nil
}

var errTooLong = errors.New("its routing key, a property or a header's name is longer than 255 bytes")

func validateValue(value any) (err error) {
	switch v := value.(type) {
	case nil, bool, int, int8, uint8, int16, uint16, int32, uint32, int64, float32, float64, string, []byte, amqp.Decimal, time.Time:
	case []any:
		for _, element := range v {
			err = cmp.Or(err, validateValue(element))
		}
	case amqp.Table:
		for name, element := range v {
			if err = cmp.Or(err, validateValue(element)); len(name) > math.MaxUint8 {
				return errTooLong
			}
		}
	default:
		return fmt.Errorf("a header holds a %T, which AMQP 0-9-1 has no type for", value)
	}
	return err
}

// HeaderFrameSize is the size of the frame with the properties and headers, or a few bytes more.
func (m *Message) HeaderFrameSize() int {
	const fixed = frameOverhead + 14 + 10 // class, body size and flags; delivery mode, priority and timestamp
	size := fixed + TableSize(m.Headers)
	for flag := uint16(flagContentType); flag >= flagAppID; flag >>= 1 {
		if text := m.text(flag); text != nil {
			size += 1 + len(*text)
		}
	}
	return size
}
