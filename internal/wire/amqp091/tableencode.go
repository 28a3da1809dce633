package amqp091

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/message"
)

// AppendTable appends a table as AMQP 0-9-1 encodes it, length first and fields in order of name.
func AppendTable(b []byte, table amqp.Table) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0)
	for _, name := range slices.Sorted(maps.Keys(table)) {
		b = append(append(b, byte(len(name))), name...)
		b = appendValue(b, table[name])
	}
	return withLength(b, start)
}

func withLength(b []byte, start int) []byte {
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start-4))
	return b
}

func appendValue(b []byte, value any) []byte {
	switch v := value.(type) {
	case string:
		return append(binary.BigEndian.AppendUint32(append(b, 'S'), uint32(len(v))), v...)
	case []byte:
		return append(binary.BigEndian.AppendUint32(append(b, 'x'), uint32(len(v))), v...)
	case amqp.Table:
		return AppendTable(append(b, 'F'), v)
	case []any:
		start := len(b) + 1
		b = append(b, 'A', 0, 0, 0, 0)
		for _, element := range v {
			b = appendValue(b, element)
		}
		return withLength(b, start)
	}
	return appendScalar(b, value)
}

func appendScalar(b []byte, value any) []byte {
	be := binary.BigEndian
	switch v := value.(type) {
	case bool:
		if v {
			return append(b, 't', 1)
		}
		return append(b, 't', 0)
	case int8:
		return append(b, 'b', byte(v))
	case uint8:
		return append(b, 'B', v)
	case int16:
		return be.AppendUint16(append(b, 's'), uint16(v))
	case uint16:
		return be.AppendUint16(append(b, 'u'), v)
	case int32:
		return be.AppendUint32(append(b, 'I'), uint32(v))
	case uint32:
		return be.AppendUint32(append(b, 'i'), v)
	case int64:
		return be.AppendUint64(append(b, 'l'), uint64(v))
	case float32:
		return be.AppendUint32(append(b, 'f'), math.Float32bits(v))
	case float64:
		return be.AppendUint64(append(b, 'd'), math.Float64bits(v))
	case amqp.Decimal:
		return be.AppendUint32(append(b, 'D', v.Scale), uint32(v.Value))
	case time.Time:
		return be.AppendUint64(append(b, 'T'), uint64(v.Unix()))
	}
	return append(b, 'V')
}

// TableSize is the length of a table's encoding. It allocates nothing, since every publish asks.
func TableSize(table amqp.Table) int {
	size := 4
	for name, value := range table {
		size += 1 + len(name) + valueSize(value)
	}
	return size
}

func valueSize(value any) int {
	const prefix = 1 + 4 // type and length
	switch v := value.(type) {
	case string:
		return prefix + len(v)
	case []byte:
		return prefix + len(v)
	case amqp.Table:
		return 1 + TableSize(v)
	case []any:
		size := prefix
		for _, element := range v {
			size += valueSize(element)
		}
		return size
	}
	var scalar [9]byte
	return len(appendScalar(scalar[:0], value))
}

// Table converts arguments from the file to the client library's type.
func Table(arguments config.Table) amqp.Table { return message.TableOf(arguments) }
