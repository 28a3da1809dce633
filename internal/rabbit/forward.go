package rabbit

import (
	"errors"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
)

var errDecimal = errors.New("a header holds a decimal, which a stream cannot store")

// forwarder composes messages for a link's destination.
type forwarder struct {
	trustUserID bool
	keepCC      bool
	toStream    bool
	fixedUserID bool
}

func newForwarder(link config.Link) forwarder {
	return forwarder{
		trustUserID: link.TrustUserID,
		// CC routes again wherever it is published. Only between two exchanges is that the same routing.
		keepCC: link.From.Kind == config.Exchange && link.To.Kind == config.Exchange &&
			link.To.Name != "" && link.To.RoutingKey == nil,
		toStream:    link.To.Kind == config.Stream,
		fixedUserID: link.SetProperties.UserID != nil,
	}
}

func (f forwarder) setsUserID() bool { return f.fixedUserID }

func (f forwarder) compose(d *draft, o engine.Outgoing, frameSize int) error {
	if err := d.load(o); err != nil {
		return err
	}
	if !f.trustUserID {
		d.propertyToHeader(&d.UserId, UserIDHeader)
	}
	if !f.keepCC {
		d.renameHeader("CC", CCHeader)
	}
	d.set(o.Edit.Headers)
	if o.Resent {
		d.Headers[ResentHeader] = true
	}
	if o.Edit.Properties != nil {
		setProperties(&d.Publishing, o.Edit.Properties)
	}
	if f.toStream && hasDecimal(d.Headers) {
		return errDecimal // the broker would close the connection
	}
	return d.check(frameSize)
}

func setProperties(p *amqp.Publishing, set *config.Properties) {
	override(&p.ContentType, set.ContentType)
	override(&p.ContentEncoding, set.ContentEncoding)
	override(&p.DeliveryMode, set.DeliveryMode)
	override(&p.Priority, set.Priority)
	override(&p.CorrelationId, set.CorrelationID)
	override(&p.ReplyTo, set.ReplyTo)
	override(&p.Expiration, set.Expiration)
	override(&p.MessageId, set.MessageID)
	override(&p.Timestamp, set.Timestamp)
	override(&p.Type, set.Type)
	override(&p.UserId, set.UserID)
	override(&p.AppId, set.AppID)
}

func override[T comparable](property, value *T) {
	if value != nil {
		*property = *value
	}
}

func hasDecimal(value any) bool {
	switch v := value.(type) {
	case amqp.Decimal:
		return true
	case []any:
		return slices.ContainsFunc(v, hasDecimal)
	case amqp.Table:
		for _, element := range v {
			if hasDecimal(element) {
				return true
			}
		}
	}
	return false
}
