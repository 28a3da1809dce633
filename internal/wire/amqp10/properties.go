package amqp10

import (
	"errors"
	"net/url"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire"
)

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
