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
	kind      string
	alternate string
	bindings  []binding
}

// binding leads to a queue or to an exchange. Its arguments are ignored.
type binding struct{ queue, exchange, key string }

// Exchange declares an exchange. A kind other than direct and topic routes as fanout does.
func (b *Broker) Exchange(name, kind string) {
	b.locked(func() { b.exchanges[name] = &exchange{kind: kind} })
}

// Bind binds a queue to an exchange that exists.
func (b *Broker) Bind(queue, exchange, key string) {
	b.locked(func() {
		b.exchanges[exchange].bindings = append(b.exchanges[exchange].bindings, binding{queue: queue, key: key})
	})
}

// Unbind is the reverse of Bind.
func (b *Broker) Unbind(queue, exchange, key string) {
	b.locked(func() {
		x := b.exchanges[exchange]
		x.bindings = slices.DeleteFunc(x.bindings, func(to binding) bool { return to == binding{queue: queue, key: key} })
	})
}

// Bindings lists what leads to a queue, each as an exchange and a key with a space between them, sorted.
func (b *Broker) Bindings(queue string) (list []string) {
	b.locked(func() {
		for name, x := range b.exchanges {
			for _, to := range x.bindings {
				if to.queue == queue {
					list = append(list, name+" "+to.key)
				}
			}
		}
	})
	slices.Sort(list)
	return list
}

// HasExchange reports whether an exchange exists.
func (b *Broker) HasExchange(name string) (exists bool) {
	b.locked(func() { exists = b.exchanges[name] != nil })
	return exists
}

// DeleteExchange deletes an exchange, with the bindings that lead from it and to it.
func (b *Broker) DeleteExchange(name string) { b.locked(func() { b.deleteExchange(name) }) }

func (b *Broker) deleteExchange(name string) {
	delete(b.exchanges, name)
	for _, x := range b.exchanges {
		x.bindings = slices.DeleteFunc(x.bindings, func(to binding) bool { return to.exchange == name })
	}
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
		names = b.targets(m.Exchange, m.Key)
	}
	for _, name := range names {
		if q := b.queues[name]; q != nil {
			q.add(m)
			routed = true
		}
	}
	return routed
}

// targets follows route1 in rabbit_exchange.erl at v4.2.5: each exchange and queue is reached once, and
// an exchange uses its alternate exchange only if none of its own bindings matches.
func (b *Broker) targets(first, key string) (queues []string) {
	add := func(list []string, name string) []string {
		if name == "" || slices.Contains(list, name) {
			return list
		}
		return append(list, name)
	}
	for reached, i := []string{first}, 0; i < len(reached); i++ {
		x, matched := b.exchanges[reached[i]], false
		if x == nil {
			continue
		}
		for _, to := range x.bindings {
			if missed := x.kind == "direct" && to.key != key || x.kind == "topic" && !matches(strings.Split(to.key, "."), strings.Split(key, ".")); !missed {
				queues, reached, matched = add(queues, to.queue), add(reached, to.exchange), true
			}
		}
		if !matched {
			reached = add(reached, x.alternate)
		}
	}
	return queues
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
