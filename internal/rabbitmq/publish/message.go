package publish

import (
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	"github.com/wanbridge/wanbridge/loopguard"
)

// deliveryHeaders describe one delivery from the source, and would mislead the destination's consumers.
var deliveryHeaders = []string{"x-delivery-count", "x-acquired-count", "x-stream-offset"}

// WithoutDeliveryHeaders returns a copy of headers, less the broker's account of one delivery. It is never nil.
func WithoutDeliveryHeaders(headers amqp.Table) amqp.Table { return copyHeaders(amqp.Table{}, headers) }

func copyHeaders(to, from amqp.Table) amqp.Table {
	maps.Copy(to, from)
	for _, name := range deliveryHeaders {
		delete(to, name)
	}
	return to
}

// composer turns an outgoing message into what is published.
type composer interface {
	// compose fills d, or says why the message can never be published.
	compose(d *composed, o engine.Outgoing, frameSize int) error
	// settingsError returns an error if the link's settings or login caused a refusal, going by the broker's words.
	settingsError(words string, refusal error) error
}

// composed is a message about to be published. Its headers are its own, so the original stays as it was.
type composed struct {
	amqp091.Message
}

// zeroPrioritized is a message that can tell a priority of 0 from none.
type zeroPrioritized interface{ ZeroPriority() bool }

// load copies a message, without the headers that describe its delivery.
func (d *composed) load(o engine.Outgoing) error {
	original, err := o.Message.Publishing()
	if err != nil {
		return err
	}
	if d.Headers == nil {
		d.Headers = amqp.Table{}
	}
	d.Publishing, d.Headers = original, copyHeaders(d.Headers, original.Headers)
	d.Exchange, d.Key = o.Edit.Route.Exchange, o.Edit.Route.Key
	m, ok := o.Message.(zeroPrioritized)
	d.ZeroPriority = ok && m.ZeroPriority()
	return nil
}

func (d *composed) setHeaders(headers []engine.Header) {
	for _, header := range headers {
		if header.Value == nil {
			delete(d.Headers, header.Name)
		} else {
			d.Headers[header.Name] = header.Value
		}
	}
}

// reset drops the references to the message, and keeps the memory for the next.
func (d *composed) reset() {
	clear(d.Headers)
	d.Publishing = amqp.Publishing{Headers: d.Headers}
}

func (d *composed) renameHeader(from, to string) {
	if value, ok := d.Headers[from]; ok {
		d.Headers[to] = value
		delete(d.Headers, from)
	}
}

// propertyToHeader moves a property that a broker would act on to where it will not.
func (d *composed) propertyToHeader(property *string, header string) {
	if *property != "" {
		d.Headers[header], *property = *property, ""
	}
}

// FromDelivery returns a delivery's properties and body.
func FromDelivery(d *amqp.Delivery) amqp.Publishing {
	return amqp.Publishing{
		Headers:         d.Headers,
		ContentType:     d.ContentType,
		ContentEncoding: d.ContentEncoding,
		DeliveryMode:    d.DeliveryMode,
		Priority:        d.Priority,
		CorrelationId:   d.CorrelationId,
		ReplyTo:         d.ReplyTo,
		Expiration:      d.Expiration,
		MessageId:       d.MessageId,
		Timestamp:       d.Timestamp,
		Type:            d.Type,
		UserId:          d.UserId,
		AppId:           d.AppId,
		Body:            d.Body,
	}
}

// Message is an AMQP 0-9-1 message as an engine.Message.
type Message struct {
	Content amqp.Publishing
	Origin  engine.Route // how it was published
	Info    amqp091.DeliveryInfo
	// PriorityIsZero says that the priority is 0, and not absent.
	PriorityIsZero bool
}

// Delivered returns a delivery's message.
func Delivered(d *amqp091.Delivery) Message {
	return Message{d.Publishing, engine.Route{Exchange: d.Exchange, Key: d.Key}, d.DeliveryInfo, d.ZeroPriority}
}

func (m *Message) Size() int                            { return m.Info.Size }
func (m *Message) ZeroPriority() bool                   { return m.PriorityIsZero }
func (m *Message) RawHeaders() []byte                   { return m.Info.RawHeaders }
func (m *Message) Route() engine.Route                  { return m.Origin }
func (m *Message) Header(name string) any               { return m.Content.Headers[name] }
func (m *Message) Checksum() loopguard.Checksum         { return amqp10.Checksum(&m.Content) }
func (m *Message) Publishing() (amqp.Publishing, error) { return m.Content, nil }
