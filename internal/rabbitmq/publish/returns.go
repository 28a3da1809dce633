package publish

import (
	"bytes"
	"errors"
	"reflect"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
)

// A return carries no sequence number, and may come ahead of the confirms of earlier messages, so
// it is matched by content. Every doubt is settled toward "not routed": that can repeat a message,
// but never lose one. The functions here are called with the publisher's lock held.

var errStrayReturn = errors.New("the broker returned a message that matches none in flight")

func (p *publisher) drainReturns() error {
	for len(p.returns) > 0 {
		r := <-p.returns
		if err := p.noteReturn(&r); err != nil {
			return err
		}
	}
	return nil
}

func (p *publisher) noteReturn(r *amqp.Return) error {
	if to := p.destination.to; to.Kind != config.Exchange {
		return p.destination.gone()
	}
	p.noticeDelay(r)
	if i := p.markTwin(r, p.cursor); i >= 0 {
		p.cursor = i + 1
		return nil
	}
	// The broker has changed it, as its message interceptors do: mark all that it could have been.
	var candidates []*pendingPublish
	for i := p.cursor; i < p.pending.Len(); i++ {
		if candidate := p.pending.At(i); resembles(candidate, r) {
			candidates = append(candidates, candidate)
		}
	}
	if len(candidates) == 0 {
		return errStrayReturn
	}
	for _, candidate := range candidates {
		candidate.returned, candidate.inDoubt = r, candidate.inDoubt || len(candidates) > 1
	}
	return nil
}

// markTwin marks the oldest unmarked message that equals r, and returns its index or -1. If that
// is the wrong one of two equal messages, they have only swapped outcomes.
func (p *publisher) markTwin(r *amqp.Return, from int) int {
	for i := from; i < p.pending.Len(); i++ {
		if candidate := p.pending.At(i); candidate.returned == nil && resembles(candidate, r) && p.equals(candidate, r) {
			candidate.returned = r
			return i
		}
	}
	return -1
}

// passReturnOn corrects a swap that would matter: a nacked message was routed, so its twin was not.
func (p *publisher) passReturnOn(nacked *pendingPublish) {
	if nacked.returned != nil {
		p.markTwin(nacked.returned, 0)
	}
}

func resembles(candidate *pendingPublish, r *amqp.Return) bool {
	if candidate.Edit.Route != (engine.Route{Exchange: r.Exchange, Key: r.RoutingKey}) || candidate.refusal.Load() != nil {
		return false
	}
	sent, err := candidate.Message.Publishing()
	return err == nil && bytes.Equal(sent.Body, r.Body)
}

func (p *publisher) equals(candidate *pendingPublish, r *amqp.Return) bool {
	var sent composed
	if p.compose(&sent, candidate.Outgoing) != nil {
		return false
	}
	sent.Body = nil
	return reflect.DeepEqual(sent.Publishing, amqp.Publishing{
		Headers: r.Headers, ContentType: r.ContentType, ContentEncoding: r.ContentEncoding,
		DeliveryMode: r.DeliveryMode, Priority: r.Priority, CorrelationId: r.CorrelationId, ReplyTo: r.ReplyTo,
		Expiration: r.Expiration, MessageId: r.MessageId, Timestamp: r.Timestamp, Type: r.Type,
		UserId: r.UserId, AppId: r.AppId,
	})
}
