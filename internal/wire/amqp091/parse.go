package amqp091

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// ParseTable is the inverse of AppendTable. It refuses what the client library could not decode.
func ParseTable(encoded []byte) (amqp.Table, error) {
	if err := checkTable(encoded); err != nil {
		return nil, err
	}
	value, _ := parseValue('F', encoded)
	return value.(amqp.Table), nil
}

// parseValue returns the checked value at the start of b, and what follows it.
func parseValue(kind byte, b []byte) (value any, rest []byte) {
	size := widths[kind]
	if size == 0 && kind != 'V' {
		size, b = int(binary.BigEndian.Uint32(b)), b[4:]
	}
	b, rest = b[:size], b[size:]
	switch kind {
	case 'F':
		table := amqp.Table{}
		for len(b) > 0 {
			end := 1 + int(b[0])
			name := string(b[1:end])
			table[name], b = parseValue(b[end], b[end+1:])
		}
		return table, rest
	case 'A':
		array := []any{}
		for len(b) > 0 {
			value, b = parseValue(b[0], b[1:])
			array = append(array, value)
		}
		return array, rest
	}
	return parseScalar(kind, b), rest
}

func parseScalar(kind byte, b []byte) any {
	be := binary.BigEndian
	switch kind {
	case 'S':
		return string(b)
	case 'x':
		return slices.Clone(b)
	case 't':
		return b[0] != 0
	case 'b':
		return int8(b[0])
	case 'B':
		return b[0]
	case 's':
		return int16(be.Uint16(b))
	case 'u':
		return be.Uint16(b)
	case 'I':
		return int32(be.Uint32(b))
	case 'i':
		return be.Uint32(b)
	case 'l':
		return int64(be.Uint64(b))
	case 'f':
		return math.Float32frombits(be.Uint32(b))
	case 'd':
		return math.Float64frombits(be.Uint64(b))
	case 'D':
		return amqp.Decimal{Scale: b[0], Value: int32(be.Uint32(b[1:]))}
	case 'T':
		return time.Unix(int64(be.Uint64(b)), 0)
	}
	return nil
}
