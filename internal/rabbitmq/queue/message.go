package queue

import (
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// newDelivery converts a delivery, and adds what the engine needs to keep the source from discarding it.
func (f *feed) newDelivery(d *amqp.Delivery, tag uint64, info amqp091.DeliveryInfo) engine.Delivery {
	s := f.source
	delivery := engine.Delivery{
		Message:       newMessage(d, info, s.replayLink),
		Tag:           tag,
		Redelivered:   d.Redelivered || s.former != nil && s.former.MaybeSent,
		Undecodable:   info.Undecodable,
		MaxDeliveries: f.settings.maxDeliveries,
		OnlyCopy:      f.settings.alternate || s.buffer != nil && s.buffer.binder.SawAlternateExchange(),
	}
	if d.Redelivered { // on a first delivery, the header can only be a publisher's
		count, _ := d.Headers["x-delivery-count"].(int64)
		delivery.Count = int(count)
	}
	if d.Expiration != "" && s.link.Expiration != config.ExpirationKeep && s.link.SetProperties.Expiration == nil {
		if ms, err := strconv.ParseUint(d.Expiration, 10, 40); err == nil {
			delivery.TTL = new(time.Duration(ms) * time.Millisecond)
		}
	}
	return delivery
}

// newMessage gives a replayed message back the exchange to which it was first published.
func newMessage(d *amqp.Delivery, info amqp091.DeliveryInfo, link string) *publish.Message {
	// Anyone can set the header, so it counts only on a message from the replay exchange, which takes write permission.
	if strings.HasPrefix(d.Exchange, control.Prefix) && d.Exchange == control.ReplayExchange(link) {
		d.Exchange, _ = d.Headers[control.ReplayedFromHeader].(string)
		delete(d.Headers, control.ReplayedFromHeader)
	}
	return &publish.Message{Content: publish.FromDelivery(d), Origin: engine.Route{Exchange: d.Exchange, Key: d.RoutingKey}, Info: info}
}
