package amqp091

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/message"
)

// AppendTable appends a table as AMQP 0-9-1 encodes it, length first and fields in order of name.
func AppendTable(b []byte, table amqp.Table) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0)
	names := make([]string, 0, smallMap) // which spares most messages an allocation
	for name := range table {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		b = appendValue(appendShort(b, name), table[name])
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
	case int:
		return be.AppendUint32(append(b, 'I'), uint32(v)) // as the library does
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

// The client library's limits. Brokers accept more.
const (
	maxDepth    = 32
	maxElements = 8192
)

var errTruncated = errors.New("its header table is cut short")

// widths are the sizes of the field types that have a fixed one.
var widths = [256]int{'t': 1, 'b': 1, 'B': 1, 's': 2, 'u': 2, 'I': 4, 'i': 4, 'f': 4, 'D': 5, 'l': 8, 'd': 8, 'T': 8}

// What the parts of a decoded table take in the heap, at most. Maps and slices grow by doubling.
const (
	emptyMapHeap = 336 // with room for smallMap entries
	smallMap     = 8
	mapEntryHeap = 84
	elementHeap  = 36
	boxHeap      = 24 // a value that an interface points to
)

// checkTable returns the heap that an encoded table takes once it is decoded, or why the client library could not decode it.
func checkTable(table []byte) (heap int, err error) {
	_, heap, err = checkValue('F', table, 0)
	return heap, err
}

// checkValue checks the value at the start of b, and returns what follows it.
func checkValue(kind byte, b []byte, depth int) (rest []byte, heap int, err error) {
	size := widths[kind]
	switch kind {
	case 'V':
	case 'S', 'x', 'A', 'F':
		if len(b) < 4 {
			return nil, 0, errTruncated
		}
		size, b = int(binary.BigEndian.Uint32(b)), b[4:]
	default:
		if size == 0 {
			return nil, 0, fmt.Errorf("a header has type %q, which the AMQP client cannot read", kind)
		}
	}
	if len(b) < size {
		return nil, 0, errTruncated
	}
	switch kind {
	case 'A', 'F':
		heap, err = checkElements(b[:size], kind == 'F', depth)
	case 'S', 'x':
		heap = memory.Allocation(size)
	}
	return b[size:], boxHeap + heap, err
}

func checkElements(b []byte, named bool, depth int) (heap int, err error) {
	if depth > maxDepth {
		return 0, fmt.Errorf("its headers are nested more than %d deep", maxDepth)
	}
	n := 0
	for ; len(b) > 0 && err == nil; n++ {
		if n == maxElements {
			return 0, fmt.Errorf("a table or array in its headers has more than %d elements", maxElements)
		}
		name := 0
		if named {
			name = 1 + int(b[0])
		}
		if len(b) <= name {
			return 0, errTruncated
		}
		var value int
		b, value, err = checkValue(b[name], b[name+1:], depth+1)
		heap += memory.Allocation(name) + value
	}
	switch {
	case !named:
		return heap + n*elementHeap, err
	case n > smallMap:
		heap += n * mapEntryHeap
	}
	return heap + emptyMapHeap, err
}

// ParseTable is the inverse of AppendTable. It refuses what the client library could not decode.
func ParseTable(encoded []byte) (amqp.Table, error) {
	if _, err := checkTable(encoded); err != nil {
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

// RetentionArguments are the queue arguments that give a stream a retention. A broker takes an age in
// whole seconds, so that is rounded up: nothing is discarded sooner than the file says.
func RetentionArguments(retention config.Retention) amqp.Table {
	arguments := amqp.Table{}
	if retention.MaxAge > 0 {
		arguments[amqp.StreamMaxAgeArg] = fmt.Sprintf("%ds", (retention.MaxAge+time.Second-1)/time.Second)
	}
	if retention.MaxBytes > 0 {
		arguments[amqp.StreamMaxLenBytesArg] = retention.MaxBytes
	}
	if retention.MaxSegmentBytes > 0 {
		arguments[amqp.StreamMaxSegmentSizeBytesArg] = retention.MaxSegmentBytes
	}
	return arguments
}
