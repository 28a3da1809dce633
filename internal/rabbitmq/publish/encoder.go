package publish

import (
	"cmp"
	"slices"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	"github.com/wanbridge/wanbridge/loopguard"
)

// receivedFromHeader is the Federation plugin's list of hops.
const receivedFromHeader = "x-received-from"

// lockAnnotations describe one delivery from Service Bus, as deliveryHeaders do one from RabbitMQ.
var lockAnnotations = []string{"x-opt-lock-token", "x-opt-locked-until"}

// standardPlaces is a version of RabbitMQ that reads properties where the specification has them, and
// takes a reply address as it is written. So do other brokers.
const standardPlaces wire.Version = "4.0.0"

// maxScratch is the largest buffer that an Encoder keeps, since the memory budget does not count it.
const maxScratch = 64 << 10

// Encoder turns outgoing messages of any protocol into AMQP 1.0 messages. One goroutine uses it.
type Encoder struct {
	trustUserID bool
	keepCC      bool
	rabbitMQ    wire.Version

	loaded  composed
	scratch []byte
}

// NewEncoder returns an encoder for a link's destination. rabbitMQ is its version, or "" if it is another broker.
func NewEncoder(link config.Link, options Options, rabbitMQ wire.Version) *Encoder {
	return &Encoder{trustUserID: link.TrustUserID, keepCC: options.KeepCC, rabbitMQ: rabbitMQ}
}

// Append appends a message with its edit applied, or says why the message can never be sent.
func (e *Encoder) Append(dst []byte, o engine.Outgoing) ([]byte, error) {
	m, err := e.content(o)
	if err != nil {
		return dst, err
	}
	patch, err := e.patch(o, m)
	if err != nil {
		return dst, err
	}
	return patch.Append(dst, m), nil
}

// storedAsAMQP10 is a message that needs no conversion.
type storedAsAMQP10 interface{ Content() *amqp10.Message }

// content returns the message in AMQP 1.0. A converted one is valid until the next call.
func (e *Encoder) content(o engine.Outgoing) (*amqp10.Message, error) {
	if m, ok := o.Message.(storedAsAMQP10); ok {
		return m.Content(), nil
	}
	d := &e.loaded
	defer d.reset()
	if err := d.load(o); err != nil {
		return nil, err
	}
	removeEncodedSections(d.Headers, true)
	route := o.Message.Route()
	d.Headers["x-exchange"], d.Headers["x-routing-key"] = route.Exchange, route.Key
	raw, err := amqp10.AppendPublishing(e.scratch[:0], &d.Publishing, d.ZeroPriority)
	if err != nil {
		return nil, err
	}
	if cap(raw) <= maxScratch {
		e.scratch = raw
	}
	m, err := amqp10.Parse(raw)
	return &m, err
}

// patch returns the changes that forwardComposer makes to an AMQP 0-9-1 message, and in the same order.
func (e *Encoder) patch(o engine.Outgoing, m *amqp10.Message) (*amqp10.Patch, error) {
	patch := &amqp10.Patch{NewDelivery: true, NeedsBody: e.rabbitMQ != ""}
	patch.Remove(deliveryHeaders...)
	patch.Remove(lockAnnotations...)
	if e.rabbitMQ != "" { // 4.2 accepts a null annotation, and then ends the session of each consumer that is to get it
		patch.Remove(m.NullAnnotations()...)
	}
	edit := *o.Edit
	edit.Resent = edit.Resent || o.Resent
	if cc := m.Header(amqp10.CCAnnotation); cc != nil && !e.keepCC {
		edit.Headers = append([]engine.Header{{Name: amqp10.CCAnnotation}, {Name: CCHeader, Value: cc}}, edit.Headers...)
	}
	if cc, set := lastValue(edit.Headers, "CC"); set {
		edit.Headers = withHeader(edit.Headers, amqp10.CCAnnotation, cc)
	}
	if hops, ok := editedHeader(m, &edit, receivedFromHeader).([]any); ok && e.rabbitMQ == "" {
		edit.Headers = withHeader(edit.Headers, receivedFromHeader, withStringKeys(hops))
	}
	if user := m.UserID(); user != "" && !e.trustUserID {
		patch.RemoveUserID()
		edit.Headers = withHeader(edit.Headers, engine.UserIDHeader, user)
	}
	if editedHeader(m, &edit, engine.UserIDHeader) != nil { // the checksum ties a user id to its message
		trail, _ := editedHeader(m, &edit, loopguard.Header).(string)
		edit.Headers, edit.Checksum = withHeader(edit.Headers, loopguard.Header, cmp.Or(trail, loopguard.NoHops)), true
	}

	var set config.Properties
	if edit.Properties != nil {
		set = *edit.Properties
	}
	if o.TTL > 0 {
		set.Expiration = new(strconv.FormatInt(o.TTL.Milliseconds(), 10))
	}
	if _, said := m.Durable(); !said && wasOnDisk(o.Message) { // a broker's restart must not lose it
		set.DeliveryMode = cmp.Or(set.DeliveryMode, new(amqp.Persistent))
	}
	if set != (config.Properties{}) {
		edit.Properties = &set
	}
	broker := standardPlaces
	if e.rabbitMQ.AtLeast(4) {
		broker = e.rabbitMQ
	}
	return patch, applyEdit(patch, &edit, broker)
}

// withStringKeys is for the tables that links add to every message from an exchange. ActiveMQ refuses a map of symbols.
func withStringKeys(list []any) []any {
	list = slices.Clone(list)
	for i, member := range list {
		if table, ok := member.(amqp.Table); ok {
			list[i] = amqp10.StringMap(table)
		}
	}
	return list
}

// wasOnDisk is for a message that does not say whether it is durable: one from a stream, or from an AMQP 1.0 source.
func wasOnDisk(m engine.Message) bool {
	encoded, ok := m.(*Encoded)
	return !ok || encoded.alwaysStored()
}

func withHeader(headers []engine.Header, name string, value any) []engine.Header {
	return append(slices.Clip(headers), engine.Header{Name: name, Value: value})
}

func lastValue(headers []engine.Header, name string) (value any, set bool) {
	for _, header := range slices.Backward(headers) {
		if header.Name == name {
			return header.Value, true
		}
	}
	return nil, false
}

// editedHeader returns a header as it will be after an edit.
func editedHeader(m *amqp10.Message, edit *engine.Edit, name string) any {
	if value, set := lastValue(edit.Headers, name); set {
		return value
	}
	return m.Header(name)
}

// NewPatch returns an edit as changes to AMQP 1.0 messages, for a version of RabbitMQ.
func NewPatch(edit *engine.Edit, to wire.Version) (*amqp10.Patch, error) {
	patch := &amqp10.Patch{}
	return patch, applyEdit(patch, edit, to)
}

func applyEdit(patch *amqp10.Patch, edit *engine.Edit, to wire.Version) (err error) {
	for _, header := range edit.Headers {
		if trail, ok := header.Value.(string); ok && header.Name == loopguard.Header && edit.Checksum {
			err = patch.SetTrail(trail)
		} else {
			err = patch.SetHeader(header.Name, header.Value)
		}
		if err != nil {
			return err
		}
	}
	if edit.Resent {
		err = patch.SetHeader(ResentHeader, true)
	}
	if err != nil || edit.Properties == nil {
		return err
	}
	return patch.SetProperties(*edit.Properties, to)
}
