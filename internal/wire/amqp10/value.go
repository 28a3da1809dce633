package amqp10

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// The format codes that are told apart here (AMQP 1.0, part 1, section 1.6).
const (
	codeDescribed = 0x00

	codeNull, codeTrue, codeFalse, codeBool  = 0x40, 0x41, 0x42, 0x56
	codeUbyte, codeUshort                    = 0x50, 0x60
	codeUint0, codeSmallUint, codeUint       = 0x43, 0x52, 0x70
	codeUlong0, codeSmallUlong, codeUlong    = 0x44, 0x53, 0x80
	codeByte, codeShort                      = 0x51, 0x61
	codeSmallInt, codeInt                    = 0x54, 0x71
	codeSmallLong, codeLong                  = 0x55, 0x81
	codeFloat, codeDouble                    = 0x72, 0x82
	codeTimestamp, codeUUID                  = 0x83, 0x98
	codeBinary8, codeString8, codeSymbol8    = 0xa0, 0xa1, 0xa3
	codeBinary32, codeString32, codeSymbol32 = 0xb0, 0xb1, 0xb3
	codeList0, codeList8, codeMap8, codeArr8 = 0x45, 0xc0, 0xc1, 0xe0
	codeList32, codeMap32, codeArr32         = 0xd0, 0xd1, 0xf0
	wide                                     = 0x10 // set in the code of a value whose size takes four bytes
)

var (
	errTruncated = errors.New("a value runs past its end")
	errCode      = errors.New("a value has no AMQP 1.0 format code")
)

// value is one encoded value. Its zero is a value that is absent.
type value struct {
	raw  []byte // all of it
	code byte   // codeDescribed if it has a descriptor
	body []byte // what follows the code and the size
}

// cutValue cuts the first value off b. A format code says how long its value is, so types that nothing
// here understands pass through like any other.
func cutValue(b []byte) (v value, rest []byte, err error) {
	rest = b
	// A described value is two values: the descriptor and the content. A count, unlike recursion, keeps the stack bounded.
	for remaining := 1; remaining > 0; {
		if len(rest) == 0 {
			return value{}, nil, errTruncated
		}
		if rest[0] == codeDescribed {
			remaining, rest = remaining+1, rest[1:]
			continue
		}
		if v.body, rest, err = cutBody(rest[0], rest[1:]); err != nil {
			return value{}, nil, err
		}
		remaining--
	}
	v.raw, v.code = b[:len(b)-len(rest)], b[0]
	return v, rest, nil
}

// cutBody takes the body of a value with the given code off b.
func cutBody(code byte, b []byte) (body, rest []byte, err error) {
	var size uint64
	switch category := code >> 4; {
	case category < 0x4:
		return nil, nil, errCode
	case category <= 0x9:
		size = 1 << (category - 0x4) >> 1 // 0, 1, 2, 4, 8 or 16 bytes
	default:
		if size, b, err = cutLength(code, b); err != nil {
			return nil, nil, err
		}
	}
	if size > uint64(len(b)) {
		return nil, nil, errTruncated
	}
	return b[:size], b[size:], nil
}

// cutLength takes a size or a count off b.
func cutLength(code byte, b []byte) (n uint64, rest []byte, err error) {
	switch {
	case code&wide == 0 && len(b) >= 1:
		return uint64(b[0]), b[1:], nil
	case code&wide != 0 && len(b) >= 4:
		return uint64(binary.BigEndian.Uint32(b)), b[4:], nil
	}
	return 0, nil, errTruncated
}

func (v value) isNull() bool   { return v.raw == nil || v.code == codeNull }
func (v value) isList() bool   { return v.code == codeList0 || v.code&^wide == codeList8 }
func (v value) isMap() bool    { return v.code&^wide == codeMap8 }
func (v value) isBinary() bool { return v.code&^wide == codeBinary8 }
func (v value) isText() bool   { return v.code&^wide == codeString8 || v.code&^wide == codeSymbol8 }

// text returns a string or a symbol, and "" for any other value.
func (v value) text() string {
	if !v.isText() {
		return ""
	}
	return string(v.body)
}

// unsigned reads the body of an integer of any width.
func (v value) unsigned() (n uint64) {
	for _, b := range v.body {
		n = n<<8 | uint64(b)
	}
	return n
}

// members returns the encoded members of a list or a map, having checked that they fill it exactly.
func (v value) members() (valueList, error) {
	if v.isNull() || v.code == codeList0 {
		return nil, nil
	}
	count, members, err := cutLength(v.code, v.body)
	for rest := members; err == nil && len(rest) > 0; count-- {
		_, rest, err = cutValue(rest)
	}
	if err == nil && count != 0 {
		err = errors.New("a list or map does not hold as many values as it says")
	}
	return members, err
}

// valueList is encoded values, end to end, that have been checked.
type valueList []byte

// pop returns the first value, or an absent one once there are no more.
func (i *valueList) pop() value {
	v, rest, _ := cutValue(*i)
	*i = rest
	return v
}

// at returns a field of a list.
func (i valueList) at(index int) value {
	for range index {
		i.pop()
	}
	return i.pop()
}

// before returns the fields of a list up to an index.
func (i valueList) before(index int) valueList {
	rest := i
	for range index {
		rest.pop()
	}
	return i[:len(i)-len(rest)]
}

// pairs iterates over a map's keys and values.
func (i valueList) pairs(yield func(key, v value) bool) {
	for len(i) > 0 {
		if !yield(i.pop(), i.pop()) {
			return
		}
	}
}

// get returns the value that a map has for a name.
func (i valueList) get(name string) value {
	if !bytes.Contains(i, []byte(name)) { // most names are absent, and this is far quicker than decoding
		return value{}
	}
	for key, v := range i.pairs {
		if key.isText() && string(key.body) == name {
			return v
		}
	}
	return value{}
}
