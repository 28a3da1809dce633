package publish

import (
	"bytes"
	"errors"
	"reflect"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// A return carries no sequence number, and may come ahead of the confirms of earlier messages, so
// it is matched by content. Every doubt is settled toward "not routed": that can repeat a message,
// but never lose one. The functions here are called with the publisher's lock held.

var errStrayReturn = errors.New("the broker returned a message that matches none in flight")

// onReturn is called by the connection's reader, and takes that lock.
func (p *publisher) onReturn(r *amqp091.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failure == nil {
		p.failure = p.matchReturn(new(*r))
	}
	p.changed.Send()
}

func (p *publisher) matchReturn(r *amqp091.Message) error {
	if !p.destination.options.ToExchange {
		return p.destination.errGone()
	}
	p.noticeDelay(r)
	if i := p.markEqual(r, p.cursor); i >= 0 {
		p.cursor = i + 1
		return nil
	}
	// The broker has changed it, as its message interceptors do: mark all that it could have been.
	var candidates []*pendingPublish
	for i := p.cursor; i < p.pending.Len(); i++ {
		if candidate := p.pending.At(i); sameRouteAndBody(candidate, r) {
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

// markEqual marks the oldest unmarked message that equals r, and returns its index or -1. If that
// is the wrong one of two equal messages, they have only swapped outcomes.
func (p *publisher) markEqual(r *amqp091.Message, from int) int {
	for i := from; i < p.pending.Len(); i++ {
		if candidate := p.pending.At(i); candidate.returned == nil && sameRouteAndBody(candidate, r) && p.equals(candidate, r) {
			candidate.returned = r
			return i
		}
	}
	return -1
}

// moveReturn corrects a return that was matched to the wrong one of two equal messages. A nacked message
// was routed, so the return was the other one's.
func (p *publisher) moveReturn(nacked *pendingPublish) {
	if nacked.returned != nil {
		p.markEqual(nacked.returned, 0)
	}
}

func sameRouteAndBody(candidate *pendingPublish, r *amqp091.Message) bool {
	if candidate.Edit.Route != (engine.Route{Exchange: r.Exchange, Key: r.Key}) || candidate.refusal.Load() != nil {
		return false
	}
	sent, err := candidate.Message.Publishing()
	return err == nil && bytes.Equal(sent.Body, r.Body)
}

func (p *publisher) equals(candidate *pendingPublish, r *amqp091.Message) bool {
	var sent composed
	if p.compose(&sent, candidate.Outgoing) != nil {
		return false
	}
	sent.Body = nil
	if queue := candidate.replyTo.Load(); queue != nil {
		sent.ReplyTo = *queue
	}
	got := r.Publishing
	got.Body = nil
	return reflect.DeepEqual(sent.Publishing, got)
}
