package scripted

import (
	"encoding/binary"
	"fmt"
)

// Table is an AMQP table as read. Integers are int64, text is a string, and a value of a rarer type is its bytes.
type Table = map[string]any

// The kinds of text, by the size of the length that comes before them.
type (
	text8  string
	text16 string
	text32 string
)

// encode lays out text, plain bytes, and integers of a fixed size.
func encode(values ...any) (out []byte) {
	for _, value := range values {
		switch v := value.(type) {
		case text8:
			out = append(append(out, byte(len(v))), v...)
		case text16:
			out = append(binary.BigEndian.AppendUint16(out, uint16(len(v))), v...)
		case text32:
			out = append(binary.BigEndian.AppendUint32(out, uint32(len(v))), v...)
		default:
			var err error
			if out, err = binary.Append(out, binary.BigEndian, v); err != nil {
				panic(fmt.Sprintf("encode %T: %v", v, err))
			}
		}
	}
	return out
}

// decoder reads what encode lays out. Past its end it yields zeros.
type decoder struct{ rest []byte }

func (d *decoder) take(n int) []byte {
	n = min(n, len(d.rest))
	taken := d.rest[:n:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) number(size int) (n int) {
	for _, b := range d.take(size) {
		n = n<<8 | int(b)
	}
	return n
}

// text reads text whose length takes size bytes.
func (d *decoder) text(size int) string { return string(d.take(d.number(size))) }

func (d *decoder) table() Table {
	table := Table{}
	for entries := (&decoder{d.take(d.number(4))}); len(entries.rest) > 0; {
		name := entries.text(1)
		table[name] = entries.value()
	}
	return table
}

func (d *decoder) value() any {
	kind := byte(d.number(1))
	if size := map[byte]int{'b': 1, 's': 2, 'I': 4, 'l': 8}[kind]; size > 0 {
		return int64(d.number(size)) << (64 - 8*size) >> (64 - 8*size)
	}
	if size := map[byte]int{'B': 1, 'u': 2, 'i': 4, 'T': 8}[kind]; size > 0 {
		return int64(d.number(size))
	}
	switch kind {
	case 't':
		return d.number(1) != 0
	case 'S':
		return d.text(4)
	case 'F':
		return d.table()
	case 'A', 'x':
		return d.take(d.number(4))
	}
	return d.take(map[byte]int{'f': 4, 'D': 5, 'd': 8}[kind])
}

const hasHeaders = 1 << 13

// splitProperties cuts a message's properties around the entries of its headers.
func splitProperties(properties []byte) (flags int, before, headers, after []byte) {
	d := &decoder{properties}
	flags = d.number(2)
	for _, contentTypeOrEncoding := range []int{1 << 15, 1 << 14} {
		if flags&contentTypeOrEncoding != 0 {
			before = append(before, encode(text8(d.text(1)))...)
		}
	}
	if flags&hasHeaders != 0 {
		headers = d.take(d.number(4))
	}
	return flags, before, headers, d.rest
}

// withCount adds a header to a message's properties.
func withCount(properties []byte, name string, count int) []byte {
	flags, before, headers, after := splitProperties(properties)
	return encode(uint16(flags|hasHeaders), before, text32(encode(headers, text8(name), byte('l'), int64(count))), after)
}
