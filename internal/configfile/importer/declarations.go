package importer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/configfile/erlang"
)

// declarations are what a static shovel declares at one end, each time that it connects.
type declarations struct {
	queues  map[string]*declaredQueue // by name; the one that the broker names is under ""
	inOrder []*declaredQueue
	last    string   // the queue that an empty name stands for
	others  []string // for a note
}

// declaredQueue is a queue that the declarations make or bind, or that the shovel only names.
type declaredQueue struct {
	name                           string
	declared, used                 bool // used is for one that the link takes care of
	durable, exclusive, autoDelete bool
	arguments                      config.Table
	bindings                       []declaredBinding
}

type declaredBinding struct {
	exchange string
	config.Binding
}

func (d *declarations) queue(name string) *declaredQueue { return d.named(cmp.Or(name, d.last)) }

func (d *declarations) named(name string) *declaredQueue {
	if d.queues[name] == nil {
		d.queues[name] = &declaredQueue{name: name}
		d.inOrder = append(d.inOrder, d.queues[name])
	}
	return d.queues[name]
}

func (t *translation) declarations(list erlang.Term) *declarations {
	d := &declarations{queues: map[string]*declaredQueue{}}
	for _, item := range list.Items {
		method, fields, _ := item.Property()
		name := func(key string) string { return t.text(fields.Get(key)) }
		switch method {
		case "queue.declare":
			d.last = name("queue")
			if q := d.named(d.last); !fields.Get("passive").IsTrue() {
				if q.name == "" {
					q.bindings = nil // each is a new queue
				}
				q.declared, q.arguments = true, t.table(fields.Get("arguments"))
				q.durable, q.exclusive, q.autoDelete = fields.Get("durable").IsTrue(), fields.Get("exclusive").IsTrue(), fields.Get("auto_delete").IsTrue()
			}
		case "queue.bind":
			q, key := d.queue(name("queue")), name("routing_key")
			if name("queue") == "" && key == "" { // AMQP's shorthand for a binding by the queue's own name
				key = q.name
			}
			q.bindings = append(q.bindings, declaredBinding{name("exchange"), config.Binding{Key: key, Arguments: t.table(fields.Get("arguments"))}})
		case "exchange.declare":
			if !fields.Get("passive").IsTrue() && !strings.HasPrefix(name("exchange"), "amq.") {
				d.others = append(d.others, fmt.Sprintf("the exchange %q", name("exchange")))
			}
		case "exchange.bind":
			d.others = append(d.others, fmt.Sprintf("the binding from %q to %q", name("source"), name("destination")))
		default:
			t.note(NotConverted, "the declaration on line %d neither declares nor binds, and a link does not run it", item.Line)
		}
	}
	return d
}

func (q *declaredQueue) outlivesShovel() bool {
	return !q.declared || q.name != "" && q.durable && !q.exclusive && !q.autoDelete
}

// standsForExchanges reports whether the queue is only the shovel's way to read exchanges. Once the shovel is gone, nobody
// makes or binds it again, so a link from it would wait for ever. The link's own buffer takes its place.
func (q *declaredQueue) standsForExchanges() bool { return !q.outlivesShovel() && q.bindings != nil }

func (q *declaredQueue) noteDurability(s *subject) {
	if !q.outlivesShovel() {
		s.note(Changed, "if the queue %q is missing, the link declares it to last, which the plugin did not; an application that declares it otherwise is refused", q.name)
	}
}

// links returns l with the queue as its source, or a link for each exchange that the queue stands for.
func (q *declaredQueue) links(l link) (links []link) {
	if !q.standsForExchanges() {
		if l.From.Kind == config.Queue && !q.declared {
			l.From.Declare = config.DeclareDefault
		}
		l.From.AllowAutoDelete = l.From.AllowAutoDelete || l.From.Kind == config.Queue && q.autoDelete
		q.noteDurability(l.origin)
		return []link{l}
	}
	if q.name != "" {
		l.origin.note(Changed, "the queue %q does not outlast the shovel, so the link reads the exchanges that it is bound to; what is published straight to that queue does not cross", q.name)
	}
	l.Buffer = q.buffer(l)
	byExchange := map[string]int{}
	for _, b := range q.bindings {
		i, known := byExchange[b.exchange]
		if !known {
			l.From.Name, l.From.Bindings = l.origin.c.templated(b.exchange), nil
			i, links = len(links), append(links, l)
			byExchange[b.exchange] = i
		}
		b.Key = l.origin.c.templated(b.Key)
		links[i].From.Bindings = append(links[i].From.Bindings, b.Binding)
	}
	return links
}

// buffer gives the link's buffer the limits of the queue that it replaces.
func (q *declaredQueue) buffer(l link) config.Buffer {
	s, b := settings{l.origin, fields{}}, l.Buffer
	for key, value := range q.arguments {
		s.fields[key] = asJSON(value)
	}
	if ttl, given := s.milliseconds("x-message-ttl"); given {
		b.MessageTTL = ttl
	}
	b.MaxLength, _ = s.number("x-max-length")
	b.MaxBytes, _ = s.number("x-max-length-bytes")
	if b.MaxLength > 0 || b.MaxBytes > 0 {
		overflow, _ := s.text("x-overflow")
		b.Overflow = cmp.Or(overflow, "drop-head")
	}
	if exchange, given := s.text("x-dead-letter-exchange"); given {
		b.DeadLetterExchange = &exchange
	}
	for _, key := range s.keys() {
		s.note(NotConverted, "the argument %q of its queue has no counterpart in the link's buffer", key)
	}
	return b
}

// reportLeftOver names what nobody declares any more once the shovel is gone.
func (d *declarations) reportLeftOver(s *subject, end string) {
	left := slices.Clone(d.others)
	for _, q := range d.inOrder {
		if q.declared && !q.used && q.name != "" {
			left = append(left, fmt.Sprintf("the queue %q", q.name))
		}
		if q.used && q.standsForExchanges() && end == "source" {
			continue
		}
		for _, b := range q.bindings {
			left = append(left, fmt.Sprintf("the binding %q from %q to %q", b.Key, b.exchange, q.name))
		}
	}
	if left != nil {
		s.note(ToDo, "the link does not declare what the shovel did at its %s: %s; put that in the cluster's definitions, and make it durable", end, listSome(left))
	}
}
