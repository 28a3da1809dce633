package publish

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// This file tells a message's fault from the link's, when a broker closes the channel or the connection.
// A refusal that every message would meet is the link's fault: then messages wait, and none is parked.

// ErrNotImpersonator is the refusal of a user id that is not the login's own.
var ErrNotImpersonator = errors.New("the user lacks the impersonator tag")

// blame returns an *engine.Refusal for a message's fault, an *engine.SuspectedPoison where it may be one, and a plain
// error for the link's. Some cases differ only in the broker's words. It matches their start, which no message can choose.
func (p *publisher) blame(err error) error {
	reason := amqp091.Reason(err)
	_, words, _ := strings.Cut(reason, " - ")
	if own := p.blameReplyQueue(err, words); own != nil {
		return own
	}
	switch amqp091.Code(err) {
	case amqp.PreconditionFailed, amqp.ContentTooLarge:
		if own := p.destination.composer.settingsError(words, err); own != nil {
			return own
		}
		return &engine.Refusal{Detail: reason}
	case amqp.AccessRefused:
		return p.blameAccess(err, words)
	case amqp.NotFound:
		if p.destination.to.KeepExchange {
			return &engine.Refusal{Detail: reason, Unroutable: true}
		}
		return fault.With(err, "Create the exchange and bind it; messages wait until then.")
	case amqp.ResourceError:
		// The other texts with this code are for a stream that is unavailable for a while.
		if strings.HasPrefix(words, "failed to deliver message") {
			return p.blameCrash(err)
		}
	case amqp.InternalError, amqp.FrameError, amqp.SyntaxError:
		return p.blameCrash(err)
	}
	return p.conn.Explain(err)
}

func (p *publisher) blameAccess(err error, words string) error {
	to, reason := p.destination.to, amqp091.Reason(err)
	topic := strings.HasPrefix(strings.TrimPrefix(words, "write "), "access to topic")
	switch {
	case topic && to.RoutingKey != nil && !to.KeepExchange:
		return fault.With(err, "Grant the user topic permission for routing_key, or change the key; messages wait until then.")
	case topic && (p.unanswered() > 1 || p.mayStillUseKey()): // the engine parks one of several only after it has failed alone
		return &engine.Refusal{Detail: reason}
	case topic:
		return &engine.SuspectedPoison{
			Err:     fault.With(err, "Grant the user topic permission for the messages' keys; messages wait until one of them gets through."),
			Outcome: engine.Outcome{Result: engine.Refused, Detail: reason},
		}
	case !p.destination.options.ToExchange:
		return fault.With(err, "Grant the user write permission on amq.default; messages wait until then.")
	case !to.KeepExchange:
		return fault.With(err, "Grant the user write permission on the exchange, which must not be internal; messages wait until then.")
	case strings.HasPrefix(words, "cannot publish to internal"), p.mayStillWrite():
		return &engine.Refusal{Detail: reason, Unroutable: true}
	}
	return &engine.SuspectedPoison{
		Err:     fault.With(err, "Grant the user write permission on the exchange; messages wait until one of them gets through."),
		Outcome: engine.Outcome{Result: engine.Returned, Detail: reason},
	}
}

// mayStillWrite reports whether the login may publish to the exchange that last took a message.
func (p *publisher) mayStillWrite() bool {
	route := p.destination.lastRoute.Load()
	return route != nil && p.answersProbe(route.Exchange)
}

// mayStillUseKey reports whether the login's topic permission still allows the key of the last message that was taken.
func (p *publisher) mayStillUseKey() bool {
	route := p.destination.lastRoute.Load()
	return route != nil && probe.CheckWriteKey(p.ctx, p.connector, route.Exchange, route.Key) == nil
}

func (p *publisher) unanswered() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pending.Len()
}

// answersProbe reports whether the broker allows a publish to the exchange. The probe's message is never routed.
func (p *publisher) answersProbe(exchange string) bool {
	_, err := probe.CheckWrite(p.ctx, p.connector, exchange)
	return err == nil
}

// blameCrash is for a connection that the broker has closed, as it does when a channel's process crashes.
// Interceptors, routing and the conversion for a stream all run in that process.
func (p *publisher) blameCrash(err error) error {
	p.mu.Lock()
	var alone *pendingPublish
	if p.pending.Len() == 1 {
		alone = p.pending.At(0)
	}
	unanswered := p.pending.Len()
	p.mu.Unlock()
	if unanswered == 0 {
		return p.conn.Explain(err)
	}
	s := &engine.SuspectedPoison{
		Err: fault.With(fmt.Errorf("the broker closed the connection on a publish: %w", err),
			"Look for the crash in the broker's log. Messages wait; one that causes it is parked as soon as another gets through."),
		Outcome: engine.Outcome{Result: engine.Refused, Detail: "the broker closes the connection over it: " + amqp091.Reason(err)},
	}
	if alone == nil || p.destination.parks() {
		return s
	}
	message, _ := alone.Message.Publishing() // it has been sent
	if hazard := conversionHazard(&message); hazard != "" && p.answersProbe(alone.Edit.Route.Exchange) {
		s.Corroborated = true
		s.Outcome.Detail += "; " + hazard + ", which a stream may be unable to store"
	}
	return s
}

func isMalformedUUID(id string) bool {
	const length = 36
	uuid, isURN := strings.CutPrefix(id, "urn:uuid:")
	return isURN && len(uuid) == length && slices.ContainsFunc(strings.Split(uuid, "-"), func(part string) bool {
		_, err := hex.DecodeString(part)
		return err != nil
	})
}

// conversionHazard names what a broker is known to crash on as it converts a message to AMQP 1.0, if the
// message has any. It only spares waiting for another message to get through: the same
// message is fine where no stream is bound.
func conversionHazard(m *amqp.Publishing) string {
	switch {
	case hasDecimal(m.Headers):
		return "a header holds a decimal"
	case m.Type == "amqp-1.0":
		return "its type says that its body is AMQP 1.0"
	case !utf8.ValidString(m.ReplyTo):
		return "its reply_to is not UTF-8"
	case isMalformedUUID(m.MessageId), isMalformedUUID(m.CorrelationId):
		return "an id has the shape of a UUID's URN, but not its digits"
	}
	for name := range m.Headers {
		if strings.HasPrefix(name, "x-amqp-1.0-") {
			return "a header's name says that it holds AMQP 1.0"
		}
	}
	return ""
}
