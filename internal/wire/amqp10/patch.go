package amqp10

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/loopguard"
)

// Patch is a set of changes, encoded once for any number of messages. The zero value changes nothing.
type Patch struct {
	replaced []string       // names to remove from the annotations and the application properties
	added    [data][]byte   // encoded pairs to add, by kind of section
	fields   [data][][]byte // encoded fields to set, by kind of section and position
	trail    []byte         // the hop header's encoded pair, without the checksum at its end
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

func (p *Patch) setPair(k sectionKind, name string, v any) error {
	if slices.Contains(p.replaced, name) {
		p.dropAdded(name)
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
	if content, _, _ := cutValue(encoded); k == annotations || !content.isList() && !content.isMap() {
		p.added[k] = append(append(p.added[k], key...), encoded...)
	}
	return nil
}

// dropAdded drops an earlier value of a header, since a map with one key twice is malformed.
func (p *Patch) dropAdded(name string) {
	for k, added := range p.added {
		p.added[k], _ = appendPairs(nil, added, []string{name})
	}
}

// Append appends m with the patch applied.
func (p *Patch) Append(dst []byte, m *Message) []byte {
	pending := header // the first kind of section that the patch may still have to add
	addBefore := func(k sectionKind) {
		for ; pending < min(k, data); pending++ {
			if m.meta[pending].end == 0 && p.addsTo(pending) {
				dst = p.appendSection(dst, pending, m)
			}
		}
	}
	for s := range m.sections {
		addBefore(s.kind)
		if s.kind < data && p.changes(s.kind, m.members(s.kind)) {
			dst = p.appendSection(dst, s.kind, m)
		} else {
			dst = append(dst, s.raw...)
		}
	}
	addBefore(data)
	return dst
}

func (p *Patch) addsTo(k sectionKind) bool {
	return p.added[k] != nil || p.fields[k] != nil || k == annotations && p.trail != nil
}

func (p *Patch) changes(k sectionKind, members valueList) bool {
	if p.addsTo(k) {
		return true
	}
	return (k == annotations || k == applicationProperties) &&
		slices.ContainsFunc(p.replaced, func(name string) bool { return members.get(name).raw != nil })
}

func (p *Patch) appendSection(dst []byte, k sectionKind, m *Message) []byte {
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
		return m.checksumWith(valueList(set[fieldMessageID]).at(0))
	}
	return m.Checksum()
}

func appendPairs(dst []byte, members valueList, except []string) (_ []byte, count int) {
	for key, v := range members.pairs {
		if !key.isText() || !slices.ContainsFunc(except, func(name string) bool { return name == string(key.body) }) {
			dst, count = append(append(dst, key.raw...), v.raw...), count+2
		}
	}
	return dst, count
}

func appendFields(dst []byte, members valueList, set [][]byte) (_ []byte, count int) {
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

// preencoded is a value in its encoding, for the one type that the client library does not export.
type preencoded []byte

func symbol(name string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{codeSymbol32}, uint32(len(name))), name...)
}

// encode has the client library write a value, as the body of a message that holds nothing else.
func encode(v any) ([]byte, error) {
	switch v := v.(type) {
	case nil:
		return []byte{codeNull}, nil
	case preencoded:
		return v, nil
	}
	section, err := (&streamamqp.Message{Value: encodable(v)}).MarshalBinary()
	if err != nil {
		return nil, err
	}
	const descriptorSize = 3
	return section[descriptorSize:], nil
}

// encodable turns a field of an AMQP 0-9-1 table into the library's types.
func encodable(v any) any {
	switch v := v.(type) {
	case string:
		if !utf8.ValidString(v) {
			return []byte(v)
		}
	case config.Table:
		return encodable(amqp.Table(v))
	case amqp.Table:
		table := streamamqp.Annotations{} // whose keys become symbols
		for name, member := range v {
			table[name] = encodable(member)
		}
		return table
	case []any:
		list := make([]any, len(v))
		for i, member := range v {
			list[i] = encodable(member)
		}
		return list
	}
	return v
}

// SetProperties sets AMQP 0-9-1 properties in the places where a version of RabbitMQ reads them.
func (p *Patch) SetProperties(set config.Properties, broker wire.Version) error {
	address := unchanged[string]
	if broker.AtLeast(4, 2) {
		address = func(queue string) any { return queuePrefix + url.PathEscape(queue) }
	}
	errs := []error{
		setProperty(p, fieldMessageID, set.MessageID, unchanged),
		setProperty(p, fieldCorrelationID, set.CorrelationID, unchanged),
		setProperty(p, fieldReplyTo, set.ReplyTo, address),
		setProperty(p, fieldCreationTime, set.Timestamp, unchanged),
		setProperty(p, fieldContentType, set.ContentType, asSymbol),
		setProperty(p, fieldContentEncoding, set.ContentEncoding, asSymbol),
		setProperty(p, fieldUserID, set.UserID, func(user string) any { return []byte(user) }),
	}
	if !broker.AtLeast(3, 13) { // an older broker drops an AMQP 0-9-1 consumer that meets a header section
		return errors.Join(append(errs,
			setBasic(p, annotations, "delivery-mode", set.DeliveryMode),
			setBasic(p, annotations, "priority", set.Priority),
			setBasic(p, annotations, "expiration", set.Expiration),
			setBasic(p, applicationProperties, "type", set.Type),
			setBasic(p, applicationProperties, "app-id", set.AppID),
		)...)
	}
	return errors.Join(append(errs,
		setProperty(p, fieldGroupID, set.AppID, unchanged),
		setBasic(p, annotations, "type", set.Type),
		setListField(p, header, fieldDurable, set.DeliveryMode, func(mode uint8) any { return mode == amqp.Persistent }),
		setListField(p, header, fieldPriority, set.Priority, unchanged),
		setListField(p, header, fieldTTL, set.Expiration, asTTL),
	)...)
}

func unchanged[T any](v T) any { return v }
func asSymbol(s string) any    { return preencoded(symbol(s)) }

// asTTL returns nil, which removes the message's TTL, for an expiration that is no number, such as the empty one.
func asTTL(expiration string) any {
	if ttl, err := strconv.ParseUint(expiration, 10, 32); err == nil {
		return uint32(ttl)
	}
	return nil
}

func setBasic[T any](p *Patch, k sectionKind, name string, v *T) error {
	if v == nil {
		return nil
	}
	return p.setPair(k, basicPrefix+name, *v)
}

func setProperty[T any](p *Patch, field int, v *T, convert func(T) any) error {
	return setListField(p, properties, field, v, convert)
}

func setListField[T any](p *Patch, k sectionKind, field int, v *T, convert func(T) any) (err error) {
	if v == nil {
		return nil
	}
	if p.fields[k] == nil {
		p.fields[k] = make([][]byte, fieldGroupID+1)
	}
	p.fields[k][field], err = encode(convert(*v))
	return err
}
