package queue

import (
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// ReplayedFromHeader holds the exchange to which a replayed message was first published.
const ReplayedFromHeader = "x-wanbridge-replayed-from"

// message is an AMQP 0-9-1 delivery as an engine.Message.
type message struct {
	publishing   amqp.Publishing
	route        engine.Route
	size         int
	rawHeaders   []byte // in place of headers that could not be decoded
	zeroPriority bool
}

func newMessage(d *amqp.Delivery, label amqp091.Label, link string) *message {
	// Anyone can set the header, but only those with write permission on the replay exchange can come by it.
	if strings.HasPrefix(d.Exchange, Prefix) && d.Exchange == ReplayExchange(link) {
		d.Exchange, _ = d.Headers[ReplayedFromHeader].(string)
		delete(d.Headers, ReplayedFromHeader)
	}
	return &message{
		publishing:   Publishing(d),
		route:        engine.Route{Exchange: d.Exchange, Key: d.RoutingKey},
		size:         label.Size,
		rawHeaders:   label.RawHeaders,
		zeroPriority: label.ZeroPriority,
	}
}

// Publishing returns a delivery's properties and body.
func Publishing(d *amqp.Delivery) amqp.Publishing {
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

func (m *message) Size() int                            { return m.size }
func (m *message) ZeroPriority() bool                   { return m.zeroPriority }
func (m *message) Route() engine.Route                  { return m.route }
func (m *message) Header(name string) any               { return m.publishing.Headers[name] }
func (m *message) Publishing() (amqp.Publishing, error) { return m.publishing, nil }
