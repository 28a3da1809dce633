package amqp10

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/loopguard"
)

// Patch is a set of changes, encoded once for any number of messages. The zero value changes nothing.
type Patch struct {
	replaced []string     // names that both maps lose
	added    [data][]byte // pairs that a map gains
	fields   [data][][]byte
	trail    []byte // a pair that the annotations gain, but for the checksum at its end
}

// SetHeader sets an x- header as an annotation and any other as an application property, as RabbitMQ
// stores them. A nil value removes the header.
func (p *Patch) SetHeader(name string, v any) error {
	if strings.HasPrefix(name, "x-") {
		return p.setPair(annotations, name, v)
	}
	return p.setPair(applicationProperties, name, v)
}

// SetTrail sets the hop header, which Append ends in the checksum of each message that it writes.
func (p *Patch) SetTrail(trail string) error {
	var placeholder loopguard.Checksum
	encoded, err := encode(loopguard.WithChecksum(trail, placeholder))
	if err != nil {
		return fmt.Errorf("encode header %q: %w", loopguard.Header, err)
	}
	p.trail = append(symbol(loopguard.Header), encoded[:len(encoded)-len(placeholder)]...)
	return p.setPair(annotations, loopguard.Header, nil)
}

func (p *Patch) setPair(k kind, name string, v any) error {
	if slices.Contains(p.replaced, name) {
		p.forget(name)
	}
	p.replaced = append(p.replaced, name)
	if v == nil {
		return nil
	}
	key := symbol(name)
	if k == applicationProperties {
		key[0] = codeString32
	}
	encoded, err := encode(v)
	if err != nil {
		return fmt.Errorf("encode header %q: %w", name, err)
	}
	// The specification keeps lists and maps out of application properties, and so does RabbitMQ.
	if content, _, _ := next(encoded); k == annotations || !content.isList() && !content.isMap() {
		p.added[k] = append(append(p.added[k], key...), encoded...)
	}
	return nil
}

// forget drops an earlier value of a header, since a map with one key twice is malformed.
func (p *Patch) forget(name string) {
	for k, added := range p.added {
		p.added[k], _ = appendPairs(nil, added, []string{name})
	}
}

// Append appends m with the patch applied.
func (p *Patch) Append(dst []byte, m *Message) []byte {
	due := header // the first kind of section that the patch may still have to add
	addBefore := func(k kind) {
		for ; due < min(k, data); due++ {
			if m.meta[due].end == 0 && p.extends(due) {
				dst = p.appendSection(dst, due, m)
			}
		}
	}
	for s := range m.sections {
		addBefore(s.kind)
		if s.kind < data && p.touches(s.kind, m.members(s.kind)) {
			dst = p.appendSection(dst, s.kind, m)
		} else {
			dst = append(dst, s.raw...)
		}
	}
	addBefore(data)
	return dst
}

func (p *Patch) extends(k kind) bool {
	return p.added[k] != nil || p.fields[k] != nil || k == annotations && p.trail != nil
}

func (p *Patch) touches(k kind, members items) bool {
	if p.extends(k) {
		return true
	}
	return (k == annotations || k == applicationProperties) &&
		slices.ContainsFunc(p.replaced, func(name string) bool { return members.get(name).raw != nil })
}

func (p *Patch) appendSection(dst []byte, k kind, m *Message) []byte {
	members := m.members(k)
	dst = append(dst, codeDescribed, codeSmallUlong, firstDescriptor+byte(k), codeMap32, 0, 0, 0, 0, 0, 0, 0, 0)
	start := len(dst) - 8
	var count, more int
	if k.isList() {
		dst[start-1] = codeList32
		dst, count = appendFields(dst, members, p.fields[k])
	} else {
		dst, count = appendPairs(dst, members, p.replaced)
		dst, more = appendPairs(dst, p.added[k], nil)
	}
	if k == annotations && p.trail != nil {
		checksum := p.checksum(m)
		dst, more = append(append(dst, p.trail...), checksum[:]...), more+2
	}
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	binary.BigEndian.PutUint32(dst[start+4:], uint32(count+more))
	return dst
}

// checksum is that of m once it is patched.
func (p *Patch) checksum(m *Message) loopguard.Checksum {
	if set := p.fields[properties]; set != nil && set[fieldMessageID] != nil {
		return m.checksumWith(items(set[fieldMessageID]).at(0))
	}
	return m.Checksum()
}

func appendPairs(dst []byte, members items, except []string) (_ []byte, count int) {
	for key, v := range members.pairs {
		if !key.isText() || !slices.ContainsFunc(except, func(name string) bool { return name == string(key.body) }) {
			dst, count = append(append(dst, key.raw...), v.raw...), count+2
		}
	}
	return dst, count
}

func appendFields(dst []byte, members items, set [][]byte) (_ []byte, count int) {
	for len(set) > 0 && set[len(set)-1] == nil {
		set = set[:len(set)-1]
	}
	for ; len(members) > 0 || count < len(set); count++ {
		switch own := members.pop(); {
		case count < len(set) && set[count] != nil:
			dst = append(dst, set[count]...)
		case own.raw != nil:
			dst = append(dst, own.raw...)
		default:
			dst = append(dst, codeNull)
		}
	}
	return dst, count
}
