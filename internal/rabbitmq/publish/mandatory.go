package publish

import (
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// A delayed-message exchange, and before RabbitMQ 4 a direct reply-to address, return a mandatory
// message that they also deliver. Such messages go without the flag, and all others keep it.

const (
	// directReplyTo as a reply_to asks the broker for an address, which is this name, a dot and a suffix.
	directReplyTo   = "amq.rabbitmq.reply-to"
	delayHeader     = "x-delay"
	delayedExchange = "x-delayed-message"
	// askAgainAfter spaces out the questions to a management API that gave no answer.
	askAgainAfter = time.Minute
)

// exchangeType is what the management API said of an exchange.
type exchangeType struct {
	name    string // empty if it gave no answer
	askedAt time.Time
}

// mandatory reports whether a return would mean that the message went nowhere.
func (p *publisher) mandatory(d *composed) bool {
	switch chosen := p.destination.to.Mandatory; {
	case chosen != nil:
		return *chosen
	case d.Exchange == "":
		return !strings.HasPrefix(d.Key, directReplyTo+".")
	}
	return !isDelayed(d.Headers) || p.typeOf(d.Exchange) != delayedExchange
}

// isDelayed reports whether a delayed-message exchange would store a message, and not route it at once.
func isDelayed(headers amqp.Table) bool {
	delay, set := headers[delayHeader]
	if !set {
		return false
	}
	text := fmt.Sprint(delay) // the plugin takes any integer type, and digits
	return text != "0" && !strings.HasPrefix(text, "-")
}

// typeOf asks the management API once for each connection: an exchange changes its type only by being deleted.
func (p *publisher) typeOf(exchange string) string {
	known := p.exchangeTypes[exchange]
	if known.name == "" && time.Since(known.askedAt) > askAgainAfter {
		at := p.destination.to.Endpoint
		at.Name = exchange
		known = exchangeType{probe.ExchangeType(p.ctx, p.destination.dialer, at), time.Now()}
		p.mu.Lock()
		p.exchangeTypes[exchange] = known
		p.mu.Unlock()
	}
	return known.name
}

// noticeDelay suggests `mandatory: false` after a return that may be a delayed-message exchange's. The caller holds p.mu.
func (p *publisher) noticeDelay(r *amqp091.Message) {
	if known := p.exchangeTypes[r.Exchange]; isDelayed(r.Headers) && known.name != delayedExchange && p.destination.to.Mandatory == nil {
		p.destination.reporter.Notice(fmt.Sprintf("exchange %q returned a message with an %s header. If it is an %s exchange, or leads to one, "+
			"the message will be delivered all the same: set `mandatory: false` under `to`", r.Exchange, delayHeader, delayedExchange))
	}
}
