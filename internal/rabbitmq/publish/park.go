package publish

import (
	"errors"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// ParkedFormat is the version of the parked queue's format: these headers and the engine's.
const ParkedFormat = int32(1)

// ParkedEncodedFormat has the same headers. Its body is a whole AMQP 1.0 message, as the source delivered it.
const ParkedEncodedFormat = int32(2)

// The headers of a parked message that hold its routing, and what a broker would otherwise act on.
const (
	ParkedFormatHeader     = "x-wanbridge-parked-format"
	ParkedExchangeHeader   = "x-wanbridge-parked-exchange"
	ParkedKeyHeader        = "x-wanbridge-parked-routing-key"
	ParkedExpirationHeader = "x-wanbridge-parked-expiration"
	ParkedUserIDHeader     = "x-wanbridge-parked-user-id"
	ParkedCCHeader         = "x-wanbridge-parked-cc"
	ParkedBCCHeader        = "x-wanbridge-parked-bcc"
	ParkedReplyToHeader    = "x-wanbridge-parked-reply-to" // only for the name that asks for a direct reply
	// ParkedHeaderBytesHeader is set where the message's own headers could not be decoded, or left no
	// room for these. So many bytes at the start of the body are then its header table, as AMQP encodes it.
	ParkedHeaderBytesHeader = "x-wanbridge-parked-header-bytes"
)

// frameReserve leaves room for what a broker adds to a parked message's headers when it delivers it.
const frameReserve = 512

// NewParking returns a link's parked queue as a destination. It calls declare if the queue is missing.
func NewParking(to config.Destination, connector *amqp091.Connector, declare DeclareFunc, reporter engine.Reporter) *Destination {
	return &Destination{to: to, connectors: []*amqp091.Connector{connector}, composer: parkComposer{to.Name}, declare: declare, reporter: reporter}
}

// undecodedHeaders is a message that keeps its header table as AMQP encodes it, if that could not be decoded.
type undecodedHeaders interface{ RawHeaders() []byte }

// parkComposer composes messages for the parked queue.
type parkComposer struct{ queue string }

func (parkComposer) settingsError(string, error) error { return nil }

func (d *Destination) parks() bool {
	_, parks := d.composer.(parkComposer)
	return parks
}

func (p parkComposer) compose(d *composed, o engine.Outgoing, frameSize int) error {
	if m, ok := o.Message.(*Encoded); ok {
		return p.composeEncoded(d, o, m, frameSize)
	}
	if err := d.load(o); err != nil {
		return err
	}
	d.Exchange, d.Key = "", p.queue
	expiration, userID, replyTo := d.Expiration, d.UserId, d.ReplyTo
	var table []byte
	if m, ok := o.Message.(undecodedHeaders); ok {
		table = m.RawHeaders()
	}
	p.annotate(d, o)
	if table == nil && d.Validate(frameSize-frameReserve) != nil {
		original, _ := o.Message.Publishing()
		table = amqp091.AppendTable(nil, original.Headers)
		clear(d.Headers)
		d.Expiration, d.UserId, d.ReplyTo = expiration, userID, replyTo
		p.annotate(d, o)
	}
	if table != nil {
		d.Headers[ParkedHeaderBytesHeader] = int64(len(table))
		d.Body = slices.Concat(table, d.Body)
	}
	return d.Validate(frameSize)
}

// composeEncoded wraps an AMQP 1.0 message, since converting it would lose some of it.
func (p parkComposer) composeEncoded(d *composed, o engine.Outgoing, m *Encoded, frameSize int) error {
	wrapper := amqp.Publishing{Headers: amqp.Table{}, ContentType: "message/x-amqp", DeliveryMode: amqp.Persistent, Body: m.raw}
	*d = composed{amqp091.Message{Publishing: wrapper, Key: p.queue}}
	p.annotate(d, o)
	d.Headers[ParkedFormatHeader] = ParkedEncodedFormat
	return d.Validate(frameSize)
}

// annotate records the routing in headers, and moves there what the broker would act on in the parked queue.
func (parkComposer) annotate(d *composed, o engine.Outgoing) {
	route := o.Message.Route()
	// A replay acts on these, so a publisher's own must not pass for ours.
	for _, name := range []string{
		ParkedExpirationHeader, ParkedUserIDHeader, ParkedCCHeader, ParkedBCCHeader, ParkedReplyToHeader, ParkedHeaderBytesHeader,
	} {
		delete(d.Headers, name)
	}
	d.setHeaders(o.Edit.Headers)
	d.Headers[ParkedFormatHeader] = ParkedFormat
	d.Headers[ParkedExchangeHeader], d.Headers[ParkedKeyHeader] = route.Exchange, route.Key
	d.propertyToHeader(&d.Expiration, ParkedExpirationHeader)
	d.propertyToHeader(&d.UserId, ParkedUserIDHeader)
	d.renameHeader("CC", ParkedCCHeader)
	d.renameHeader("BCC", ParkedBCCHeader) // a message that came by another protocol can have one
	if d.ReplyTo == directReplyTo {
		d.propertyToHeader(&d.ReplyTo, ParkedReplyToHeader)
	}
	if o.Resent {
		d.Headers[ResentHeader] = true // a replay must not pass for the first copy
	}
}

// SplitBody takes apart a body that starts with its message's header table. Length is the value of the header that says how long that is.
func SplitBody(whole []byte, length any) (headers amqp.Table, body []byte, err error) {
	n, _ := length.(int64)
	if n <= 0 || n > int64(len(whole)) {
		return nil, nil, errors.New("their length is wrong")
	}
	headers, err = amqp091.ParseTable(whole[:n])
	return headers, whole[n:], err
}
