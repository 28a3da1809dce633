package amqp10

import (
	"errors"
	"slices"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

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

	// NewDelivery removes the header's first-acquirer and delivery-count, which describe a delivery that is over.
	NewDelivery bool
	// NeedsBody gives an empty body to a message that has none, which some clients send and RabbitMQ refuses.
	NeedsBody bool
}

// SetHeader sets an x- header as an annotation and any other as an application property, as RabbitMQ
// stores them. A nil value removes the header.
func (p *Patch) SetHeader(name string, v any) error {
	k, kept := sectionOf(name, v)
	if !kept {
		v = nil
	}
	if s, ok := v.(string); ok && isText(s) {
		v = text(s) // of any length
	}
	return p.setPair(k, name, v)
}

// Remove removes headers that the patch has not set.
func (p *Patch) Remove(names ...string) { p.replaced = append(p.replaced, names...) }

// SetTrail sets the hop header, which Append ends in the checksum of each message that it writes.
func (p *Patch) SetTrail(trail string) (err error) {
	var placeholder loopguard.Checksum
	if p.trail, err = appendPair(nil, annotations, loopguard.Header, loopguard.WithChecksum(trail, placeholder)); err != nil {
		return err
	}
	p.trail = p.trail[:len(p.trail)-len(placeholder)]
	return p.setPair(annotations, loopguard.Header, nil)
}

func (p *Patch) setPair(k sectionKind, name string, v any) (err error) {
	if slices.Contains(p.replaced, name) {
		p.dropAdded(name)
	}
	p.replaced = append(p.replaced, name)
	if v != nil {
		p.added[k], err = appendPair(p.added[k], k, name, v)
	}
	return err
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
			if !m.has(pending) && p.addsTo(pending) {
				dst = p.appendSection(dst, pending, m)
			}
		}
	}
	lacksBody := p.NeedsBody && !m.hasBody
	addBody := func() {
		if lacksBody {
			dst, lacksBody = appendSized(appendDescriptor(dst, data), codeBinary8, ""), false
		}
	}
	for s := range m.sections {
		if addBefore(s.kind); s.kind == footer {
			addBody()
		}
		if s.kind < data && p.changes(s.kind, m.members(s.kind)) {
			dst = p.appendSection(dst, s.kind, m)
		} else {
			dst = append(dst, s.raw...)
		}
	}
	addBefore(data)
	addBody()
	return dst
}

func (p *Patch) addsTo(k sectionKind) bool {
	return p.added[k] != nil || p.fields[k] != nil || k == annotations && p.trail != nil
}

func (p *Patch) changes(k sectionKind, members valueList) bool {
	if p.addsTo(k) {
		return true
	}
	if k.isList() {
		return k == header && p.NewDelivery && members.at(fieldFirstAcquirer).raw != nil
	}
	return slices.ContainsFunc(p.replaced, func(name string) bool { return members.get(name).raw != nil })
}

func (p *Patch) appendSection(dst []byte, k sectionKind, m *Message) []byte {
	members := m.members(k)
	if k == header && p.NewDelivery {
		members = members.before(fieldFirstAcquirer)
	}
	dst, start := openSection(dst, k)
	var count, more int
	if k.isList() {
		dst, count = appendFields(dst, members, p.fields[k])
	} else {
		dst, count = appendPairs(dst, members, p.replaced)
		dst, more = appendPairs(dst, p.added[k], nil)
	}
	if k == annotations && p.trail != nil {
		checksum := p.checksum(m)
		dst, more = append(append(dst, p.trail...), checksum[:]...), more+2
	}
	return closeCompound(dst, start, count+more)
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

// RemoveUserID removes the user id from a message that has one.
func (p *Patch) RemoveUserID() {
	_ = setProperty(p, fieldUserID, new(""), func(string) any { return nil }) // a null always has an encoding
}

// SetProperties sets AMQP 0-9-1 properties in the places where a version of RabbitMQ reads them.
func (p *Patch) SetProperties(set config.Properties, broker wire.Version) error {
	address := unchanged[string]
	if broker.AtLeast(4, 2) {
		address = asQueueAddress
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
	p.fields[k][field], err = appendValue(nil, convert(*v))
	return err
}
