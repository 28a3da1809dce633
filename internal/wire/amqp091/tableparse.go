package amqp091

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The client library's limits. Brokers accept more.
const (
	maxDepth    = 32
	maxElements = 8192
)

var errTruncated = errors.New("its header table is cut short")

// widths are the sizes of the field types that have a fixed one.
var widths = [256]int{'t': 1, 'b': 1, 'B': 1, 's': 2, 'u': 2, 'I': 4, 'i': 4, 'f': 4, 'D': 5, 'l': 8, 'd': 8, 'T': 8}

// checkTable says why the client library could not decode an encoded table, if it could not.
func checkTable(table []byte) error {
	_, err := checkValue('F', table, 0)
	return err
}

// checkValue checks the value at the start of b, and returns what follows it.
func checkValue(kind byte, b []byte, depth int) (rest []byte, err error) {
	size := widths[kind]
	switch kind {
	case 'V':
	case 'S', 'x', 'A', 'F':
		if len(b) < 4 {
			return nil, errTruncated
		}
		size, b = int(binary.BigEndian.Uint32(b)), b[4:]
	default:
		if size == 0 {
			return nil, fmt.Errorf("a header has type %q, which the AMQP client cannot read", kind)
		}
	}
	if len(b) < size {
		return nil, errTruncated
	}
	if kind == 'A' || kind == 'F' {
		err = checkElements(b[:size], kind == 'F', depth)
	}
	return b[size:], err
}

func checkElements(b []byte, named bool, depth int) (err error) {
	if depth > maxDepth {
		return fmt.Errorf("its headers are nested more than %d deep", maxDepth)
	}
	for n := 0; len(b) > 0 && err == nil; n++ {
		if n == maxElements {
			return fmt.Errorf("a table or array in its headers has more than %d elements", maxElements)
		}
		name := 0
		if named {
			name = 1 + int(b[0])
		}
		if len(b) <= name {
			return errTruncated
		}
		b, err = checkValue(b[name], b[name+1:], depth+1)
	}
	return err
}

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
