package amqp10

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// maxText is the longest header that RabbitMQ looks at to see whether it is text. A longer one becomes binary.
const maxText = 4096

var errDecimal = errors.New("it holds a decimal, which has no AMQP 1.0 form")

// The types of AMQP 1.0 that a table lacks.
type (
	symbol string
	text   string // a string, whatever it holds
	uuid   [16]byte

	preencoded []byte // any other value, in its encoding
)

// StringMap is a table whose keys are to be strings. RabbitMQ makes them symbols.
type StringMap map[string]any

// appendValue appends a field of an AMQP 0-9-1 table with the type that RabbitMQ gives it.
func appendValue(dst []byte, v any) ([]byte, error) {
	switch v := v.(type) {
	case string:
		if len(v) > maxText || !isText(v) {
			return appendSized(dst, codeBinary8, v), nil
		}
		return appendSized(dst, codeString8, v), nil
	case preencoded:
		return append(dst, v...), nil
	case text:
		return appendSized(dst, codeString8, v), nil
	case symbol:
		return appendSized(dst, codeSymbol8, v), nil
	case []byte:
		return appendSized(dst, codeBinary8, v), nil
	case config.Table:
		return appendTable(dst, v, codeSymbol8)
	case amqp.Table:
		return appendTable(dst, v, codeSymbol8)
	case StringMap:
		return appendTable(dst, v, codeString8)
	case []any:
		return appendList(dst, v)
	}
	return appendScalar(dst, v)
}

func isText(s string) bool { return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 }

func appendScalar(dst []byte, v any) ([]byte, error) {
	be := binary.BigEndian
	switch v := v.(type) {
	case nil:
		return append(dst, codeNull), nil
	case bool:
		if v {
			return append(dst, codeTrue), nil
		}
		return append(dst, codeFalse), nil
	case int8:
		return append(dst, codeByte, byte(v)), nil
	case uint8:
		return append(dst, codeUbyte, v), nil
	case int16:
		return be.AppendUint16(append(dst, codeShort), uint16(v)), nil
	case uint16:
		return be.AppendUint16(append(dst, codeUshort), v), nil
	case int32:
		return be.AppendUint32(append(dst, codeInt), uint32(v)), nil
	case uint32:
		return be.AppendUint32(append(dst, codeUint), v), nil
	case int:
		return appendScalar(dst, int64(v))
	case int64:
		return be.AppendUint64(append(dst, codeLong), uint64(v)), nil
	case uint64:
		return be.AppendUint64(append(dst, codeUlong), v), nil
	case float32:
		return be.AppendUint32(append(dst, codeFloat), math.Float32bits(v)), nil
	case float64:
		return be.AppendUint64(append(dst, codeDouble), math.Float64bits(v)), nil
	case time.Time:
		return be.AppendUint64(append(dst, codeTimestamp), uint64(v.UnixMilli())), nil
	case uuid:
		return append(append(dst, codeUUID), v[:]...), nil
	case amqp.Decimal:
		return dst, errDecimal
	}
	return dst, fmt.Errorf("it holds a %T, which has no AMQP 1.0 form", v)
}

// appendSized appends a binary, a string or a symbol, given the code of its short form.
func appendSized[T ~string | ~[]byte](dst []byte, code byte, content T) []byte {
	if len(content) <= math.MaxUint8 {
		return append(append(dst, code, byte(len(content))), content...)
	}
	return append(binary.BigEndian.AppendUint32(append(dst, code|wide), uint32(len(content))), content...)
}

func appendList(dst []byte, list []any) (_ []byte, err error) {
	dst, start := openCompound(dst, codeList32)
	for _, member := range list {
		if dst, err = appendValue(dst, member); err != nil {
			return dst, err
		}
	}
	return closeCompound(dst, start, len(list)), nil
}

func appendTable(dst []byte, table map[string]any, keyCode byte) (_ []byte, err error) {
	dst, start := openCompound(dst, codeMap32)
	for _, name := range slices.Sorted(maps.Keys(table)) {
		if dst, err = appendValue(appendSized(dst, keyCode, name), table[name]); err != nil {
			return dst, err
		}
	}
	return closeCompound(dst, start, 2*len(table)), nil
}

// appendPair appends a header to the members of the annotations or of the application properties.
func appendPair(dst []byte, k sectionKind, name string, v any) ([]byte, error) {
	code := byte(codeSymbol8)
	if k == applicationProperties {
		code = codeString8
	}
	dst, err := appendValue(appendSized(dst, code, name), v)
	if err != nil {
		return dst, fmt.Errorf("encode header %q: %w", name, err)
	}
	return dst, nil
}

// sectionOf returns where RabbitMQ keeps a header. It keeps no list or table among the application
// properties, since the specification forbids that.
func sectionOf(name string, v any) (k sectionKind, kept bool) {
	if strings.HasPrefix(name, "x-") {
		return annotations, true
	}
	switch v.(type) {
	case []any, amqp.Table, config.Table, StringMap:
		return applicationProperties, false
	}
	return applicationProperties, true
}

func appendDescriptor(dst []byte, k sectionKind) []byte {
	return append(dst, codeDescribed, codeSmallUlong, firstDescriptor+byte(k))
}

// openSection starts a section that is a list or a map, which closeCompound ends.
func openSection(dst []byte, k sectionKind) (_ []byte, start int) {
	if k.isList() {
		return openCompound(appendDescriptor(dst, k), codeList32)
	}
	return openCompound(appendDescriptor(dst, k), codeMap32)
}

// openCompound starts a list or a map, and leaves room at start for its size and its count.
func openCompound(dst []byte, code byte) (_ []byte, start int) {
	return append(dst, code, 0, 0, 0, 0, 0, 0, 0, 0), len(dst) + 1
}

func closeCompound(dst []byte, start, count int) []byte {
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	binary.BigEndian.PutUint32(dst[start+4:], uint32(count))
	return dst
}
