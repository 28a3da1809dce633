package scripted

import (
	"cmp"
	"slices"
)

type queue struct {
	broker            *Broker
	name, kind        string
	arguments, policy Table
	owner             *connection // of an exclusive queue

	added     int
	ready     []*stored // in the order of arrival, to which a message that is given back returns
	unacked   int
	hidden    []*stored // by delayed retry, or with a stranded consumer
	stranded  int       // consumers
	consumers []*consumer
	log       log // of a stream
}

type stored struct {
	Message
	position int
	returns  int // times that it was given back
	failures int // those that count toward the delivery limit
}

type consumer struct {
	channel          *channel
	queue            *queue
	tag              string
	arguments        Table
	noAck, exclusive bool
	prefetch         int
	unacked          int
	overdue          int // of those; it is not served while there are any
}

type delivery struct {
	*stored
	tag      int
	queue    *queue
	consumer *consumer
	timedOut bool // the queue has taken it back
}

// Queue declares a queue, or with x-queue-type a quorum queue or a stream. The arguments may be nil, and their integers are int64.
func (b *Broker) Queue(name string, arguments Table) {
	b.locked(func() { b.addQueue(name, arguments) })
}

func (b *Broker) addQueue(name string, arguments Table) *queue {
	kind, _ := arguments["x-queue-type"].(string)
	b.queues[name] = &queue{broker: b, name: name, kind: cmp.Or(kind, "classic"), arguments: arguments}
	return b.queues[name]
}

// SetPolicy gives a queue an effective policy. Only the delivery limit and delayed retry act; the management API shows all.
func (b *Broker) SetPolicy(queue string, definition Table) {
	b.locked(func() { b.queues[queue].policy = definition })
}

// Delete deletes a queue, and cancels its consumers.
func (b *Broker) Delete(queue string) { b.locked(func() { b.queues[queue].delete() }) }

// State is a queue at one moment.
type State struct {
	Exists                     bool
	Ready                      []Message
	Unacked, Hidden, Consumers int
}

// Bodies lists those of the ready messages.
func (s State) Bodies() (bodies []string) {
	for _, m := range s.Ready {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

// Look returns the state of a queue.
func (b *Broker) Look(queue string) (state State) {
	b.locked(func() {
		if q := b.queues[queue]; q != nil {
			state = State{Exists: true, Unacked: q.unacked, Hidden: len(q.hidden), Consumers: len(q.consumers)}
			for _, m := range q.ready {
				state.Ready = append(state.Ready, m.Message)
			}
		}
	})
	return state
}

func (q *queue) add(m Message) {
	if q.kind == "stream" {
		q.log.add(dataSection(m.Body))
		return
	}
	q.added++
	q.ready = append(q.ready, &stored{Message: m, position: q.added})
	q.dispatch()
	if limit, set := q.arguments["x-max-length"].(int64); set && q.arguments["x-overflow"] == nil && len(q.ready) > int(limit) {
		q.ready = q.ready[1:]
	}
}

func (q *queue) putBack(m *stored) {
	i, _ := slices.BinarySearchFunc(q.ready, m, func(a, b *stored) int { return a.position - b.position })
	q.ready = slices.Insert(q.ready, i, m)
}

func (q *queue) delete() {
	for _, c := range slices.Clone(q.consumers) {
		c.revoke()
	}
	delete(q.broker.queues, q.name)
	for _, x := range q.broker.exchanges {
		x.bindings = slices.DeleteFunc(x.bindings, func(b binding) bool { return b.queue == q.name })
	}
}

// dispatch serves the consumers, the oldest first.
func (q *queue) dispatch() {
	for _, c := range q.consumers {
		for ch := c.channel; len(q.ready) > 0 && !ch.closed && c.overdue == 0 && (c.prefetch == 0 || c.unacked < c.prefetch); {
			m := c.take()
			ch.send(basicDeliver, text8(c.tag), uint64(ch.delivered), m.returns > 0, text8(m.Exchange), text8(m.Key))
			ch.sendContent(q.properties(m), m.Body)
		}
		if q.arguments["x-single-active-consumer"] == true {
			return
		}
	}
}

func (c *consumer) take() *stored {
	ch, q, m := c.channel, c.queue, c.queue.ready[0]
	q.ready = q.ready[1:]
	if ch.delivered++; !c.noAck {
		ch.unacked = append(ch.unacked, &delivery{stored: m, tag: ch.delivered, queue: q, consumer: c})
		c.unacked++
		q.unacked++
	}
	return m
}

func (c *consumer) remove() {
	delete(c.channel.consumers, c.tag)
	c.queue.consumers = slices.DeleteFunc(c.queue.consumers, func(other *consumer) bool { return other == c })
	c.queue.dispatch()
}

func (c *consumer) revoke() {
	c.channel.send(basicCancel, text8(c.tag), true)
	c.remove()
}
