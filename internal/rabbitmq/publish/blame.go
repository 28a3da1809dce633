package publish

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// This file tells a message's fault from the link's, when a broker closes the channel or the connection.
// What would befall every message alike is the link's: then messages wait, and none is parked.

// ErrNotImpersonator is the refusal of a user id that is not the login's own.
var ErrNotImpersonator = errors.New("the user lacks the impersonator tag")

// explain returns an *engine.Refusal for a message's fault, an *engine.Suspicion where it may be one, and
// otherwise the link's. Only the broker's words distinguish some cases; their start is never a message's text.
func (p *publisher) explain(err error) error {
	reason := amqp091.Reason(err)
	_, words, _ := strings.Cut(reason, " - ")
	switch amqp091.Code(err) {
	case amqp.PreconditionFailed, amqp.ContentTooLarge:
		if own := p.destination.composer.linksFault(words, err); own != nil {
			return own
		}
		return &engine.Refusal{Detail: reason}
	case amqp.AccessRefused:
		return p.explainAccess(err, words)
	case amqp.NotFound:
		if p.destination.to.KeepExchange {
			return &engine.Refusal{Detail: reason, Unroutable: true}
		}
		return fault.With(err, "Create the exchange and bind it; messages wait until then.")
	case amqp.ResourceError:
		// Its other texts are for a stream that is unavailable, which passes.
		if strings.HasPrefix(words, "failed to deliver message") {
			return p.suspect(err)
		}
	case amqp.InternalError, amqp.FrameError, amqp.SyntaxError:
		return p.suspect(err)
	}
	return p.conn.Explain(err)
}

func (p *publisher) explainAccess(err error, words string) error {
	to, reason := p.destination.to, amqp091.Reason(err)
	topic := strings.HasPrefix(strings.TrimPrefix(words, "write "), "access to topic")
	switch {
	case topic && to.RoutingKey != nil && !to.KeepExchange:
		return fault.With(err, "Grant the user topic permission for routing_key, or change the key; messages wait until then.")
	case topic && (p.unanswered() > 1 || p.mayStillUseKey()): // one of several is not blamed until it has gone alone
		return &engine.Refusal{Detail: reason}
	case topic:
		return &engine.Suspicion{
			Err:     fault.With(err, "Grant the user topic permission for the messages' keys; messages wait until one of them gets through."),
			Outcome: engine.Outcome{Result: engine.Refused, Detail: reason},
		}
	case to.Kind != config.Exchange:
		return fault.With(err, "Grant the user write permission on amq.default; messages wait until then.")
	case !to.KeepExchange:
		return fault.With(err, "Grant the user write permission on the exchange, which must not be internal; messages wait until then.")
	case strings.HasPrefix(words, "cannot publish to internal"), p.mayStillWrite():
		return &engine.Refusal{Detail: reason, Unroutable: true}
	}
	return &engine.Suspicion{
		Err:     fault.With(err, "Grant the user write permission on the exchange; messages wait until one of them gets through."),
		Outcome: engine.Outcome{Result: engine.Returned, Detail: reason},
	}
}

// mayStillWrite reports whether the login may publish to the exchange that last took a message.
func (p *publisher) mayStillWrite() bool {
	route := p.destination.lastRoute.Load()
	return route != nil && p.takesProbe(route.Exchange)
}

// mayStillUseKey reports whether the login's topic permission still allows the key of the last message that was taken.
func (p *publisher) mayStillUseKey() bool {
	route := p.destination.lastRoute.Load()
	return route != nil && probe.WriteKey(p.open, p.connector, route.Exchange, route.Key) == nil
}

func (p *publisher) unanswered() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pending.Len()
}

// takesProbe reports whether the broker gives the right answer to a message that is refused before it is routed.
func (p *publisher) takesProbe(exchange string) bool {
	_, err := probe.Write(p.open, p.connector, exchange)
	return err == nil
}

// suspect is for a connection that the broker has closed, as it does when a channel's process crashes.
// Interceptors, routing and the conversion for a stream all run in that process.
func (p *publisher) suspect(err error) error {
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
	s := &engine.Suspicion{
		Err: fault.With(fmt.Errorf("the broker closed the connection on a publish: %w", err),
			"Look for the crash in the broker's log. Messages wait; one that causes it is parked as soon as another gets through."),
		Outcome: engine.Outcome{Result: engine.Refused, Detail: "the broker closes the connection over it: " + amqp091.Reason(err)},
	}
	if alone == nil || p.destination.parks() {
		return s
	}
	message, _ := alone.Message.Publishing() // it has been sent
	if trait := unconvertible(&message); trait != "" && p.takesProbe(alone.Edit.Route.Exchange) {
		s.Corroborated = true
		s.Outcome.Detail += "; " + trait + ", which a stream may be unable to store"
	}
	return s
}

func isFalseUUID(id string) bool {
	const length = 36
	uuid, isURN := strings.CutPrefix(id, "urn:uuid:")
	return isURN && len(uuid) == length && slices.ContainsFunc(strings.Split(uuid, "-"), func(part string) bool {
		_, err := hex.DecodeString(part)
		return err != nil
	})
}

// unconvertible names what a broker is known to crash on as it converts a message to AMQP 1.0, if the
// message has any. It only spares the wait for a witness: the same message is fine where no stream is bound.
func unconvertible(m *amqp.Publishing) string {
	switch {
	case hasDecimal(m.Headers):
		return "a header holds a decimal"
	case m.Type == "amqp-1.0":
		return "its type says that its body is AMQP 1.0"
	case !utf8.ValidString(m.ReplyTo):
		return "its reply_to is not UTF-8"
	case isFalseUUID(m.MessageId), isFalseUUID(m.CorrelationId):
		return "an id has the shape of a UUID's URN, but not its digits"
	}
	for name := range m.Headers {
		if strings.HasPrefix(name, "x-amqp-1.0-") {
			return "a header's name says that it holds AMQP 1.0"
		}
	}
	return ""
}
