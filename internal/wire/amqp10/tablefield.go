package amqp10

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// maxDepth keeps a converted header within the nesting that AMQP 0-9-1 clients read.
	maxDepth = 30
	// maxShortString is the longest name or property that AMQP 0-9-1 can carry.
	maxShortString = 255
	// maxEmptyElements bounds an array of values that take no bytes, such as nulls, whose count
	// nothing else limits.
	maxEmptyElements = 16
)

// tableField converts a value to a field of an AMQP 0-9-1 table, as RabbitMQ does. It is false for a value
// with no such form: a decimal, a char, a UUID, a described value or a malformed one.
func (v value) tableField(depth int) (any, bool) {
	n := uint64(0)
	if len(v.body) <= 8 {
		n = v.unsigned()
	}
	switch v.code {
	case codeNull:
		return nil, true
	case codeTrue, codeFalse, codeBool:
		return v.code == codeTrue || n != 0, true
	case codeUbyte:
		return uint8(n), true
	case codeUshort:
		return uint16(n), true
	case codeUint0, codeSmallUint, codeUint:
		return uint32(n), true
	case codeUlong0, codeSmallUlong, codeUlong, codeLong:
		return int64(n), true
	case codeByte:
		return int8(n), true
	case codeShort:
		return int16(n), true
	case codeSmallInt:
		return int32(int8(n)), true
	case codeInt:
		return int32(n), true
	case codeSmallLong:
		return int64(int8(n)), true
	case codeFloat:
		return math.Float32frombits(uint32(n)), true
	case codeDouble:
		return math.Float64frombits(n), true
	case codeTimestamp:
		return time.Unix(int64(n)/1000, 0), true
	}
	switch {
	case v.isText(), v.isBinary():
		return string(v.body), true
	case depth >= maxDepth:
		return nil, false
	case v.isList():
		return v.list(depth + 1)
	case v.isMap():
		return v.table(depth + 1)
	case v.code&^wide == codeArr8:
		return v.array(depth + 1)
	}
	return nil, false
}

func (v value) list(depth int) (any, bool) {
	members, err := v.members()
	if err != nil {
		return nil, false
	}
	list := []any{}
	for len(members) > 0 {
		if field, ok := members.pop().tableField(depth); ok {
			list = append(list, field)
		}
	}
	return list, true
}

func (v value) table(depth int) (any, bool) {
	members, err := v.members()
	if err != nil {
		return nil, false
	}
	table := amqp.Table{}
	for key, member := range members.pairs {
		setField(table, key.text(), member, depth)
	}
	return table, true
}

// array converts values that share one format code.
func (v value) array(depth int) (any, bool) {
	count, rest, err := cutLength(v.code, v.body)
	if err != nil || len(rest) == 0 || count > uint64(len(rest))+maxEmptyElements {
		return nil, false
	}
	element, rest := value{code: rest[0]}, rest[1:]
	list := []any{}
	for range count {
		if element.body, rest, err = cutBody(element.code, rest); err != nil {
			return nil, false
		}
		element.raw = element.body
		if field, ok := element.tableField(depth); ok {
			list = append(list, field)
		}
	}
	return list, true
}

// setField leaves out what a table cannot hold.
func setField(table amqp.Table, name string, v value, depth int) {
	if name == "" || len(name) > maxShortString {
		return
	}
	if field, ok := v.tableField(depth); ok {
		table[name] = field
	}
}
