package scripted

import (
	"slices"
	"strconv"
	"strings"
)

// Message is a message of AMQP 0-9-1.
type Message struct {
	Exchange, Key string
	Properties    []byte // as on the wire, from their flags on; nil is none
	Body          []byte
}

// Headers decodes the message's headers.
func (m Message) Headers() Table {
	_, _, headers, _ := splitProperties(m.Properties)
	return (&decoder{encode(text32(headers))}).table()
}

func (m Message) hasValidExpiration() bool {
	const deliveryMode, priority, correlationID, replyTo, expiration = 1 << 12, 1 << 11, 1 << 10, 1 << 9, 1 << 8
	flags, _, _, after := splitProperties(m.Properties)
	d := &decoder{after}
	for _, property := range []int{deliveryMode, priority, correlationID, replyTo} {
		if flags&property != 0 {
			if size := d.number(1); property <= correlationID {
				d.take(size)
			}
		}
	}
	_, err := strconv.ParseUint(d.text(1), 10, 64)
	return flags&expiration == 0 || err == nil
}

type exchange struct {
	kind     string
	bindings []binding
}

type binding struct{ queue, key string }

// Exchange declares an exchange. A kind other than direct and topic routes as fanout does.
func (b *Broker) Exchange(name, kind string) {
	b.locked(func() { b.exchanges[name] = &exchange{kind: kind} })
}

// Bind binds a queue to an exchange that exists.
func (b *Broker) Bind(queue, exchange, key string) {
	b.locked(func() { b.exchanges[exchange].bindings = append(b.exchanges[exchange].bindings, binding{queue, key}) })
}

// Publish routes messages.
func (b *Broker) Publish(messages ...Message) {
	b.locked(func() {
		for _, m := range messages {
			if m.Properties == nil {
				m.Properties = encode(uint16(0))
			}
			b.route(m)
		}
	})
}

// Send puts n messages in a queue, and returns their bodies, which count from 1.
func (b *Broker) Send(queue string, n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, strconv.Itoa(i+1))
		b.Publish(Message{Key: queue, Body: []byte(bodies[i])})
	}
	return bodies
}

func (b *Broker) route(m Message) (routed bool) {
	names := []string{m.Key}
	if m.Exchange != "" {
		names = b.exchanges[m.Exchange].targets(m.Key)
	}
	for _, name := range names {
		if q := b.queues[name]; q != nil {
			q.add(m)
			routed = true
		}
	}
	return routed
}

func (x *exchange) targets(key string) (names []string) {
	for _, b := range x.bindings {
		missed := x.kind == "direct" && b.key != key || x.kind == "topic" && !matches(strings.Split(b.key, "."), strings.Split(key, "."))
		if !missed && !slices.Contains(names, b.queue) {
			names = append(names, b.queue)
		}
	}
	return names
}

func matches(pattern, words []string) bool {
	switch {
	case len(pattern) == 0:
		return len(words) == 0
	case pattern[0] == "#":
		return matches(pattern[1:], words) || len(words) > 0 && matches(pattern, words[1:])
	}
	return len(words) > 0 && (pattern[0] == "*" || pattern[0] == words[0]) && matches(pattern[1:], words[1:])
}
