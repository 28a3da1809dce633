package scripted

import "slices"

// What a quorum queue does with the messages that it gets back follows rabbit_fifo.erl at v4.2.5 and v4.3.5.
// No clock runs here: the test says when a delay or a timeout is over.

// requeue follows return_one and should_delay. A delivery has failed if it was rejected or its channel
// has closed. Before 4.3 the others count toward the limit too.
func (d *delivery) requeue(failed bool) {
	q, modern := d.queue, d.queue.broker.atLeast(4, 3)
	if d.returns++; failed || !modern {
		d.failures++
	}
	switch retry := q.setting("delayed-retry-type"); {
	case q.kind != "quorum":
		q.putBack(d.stored)
	case q.discards(d.failures):
	case modern && q.delays() && (retry == "all" || retry == "failed" && failed || retry == "returned" && !failed):
		q.hidden = append(q.hidden, d.stored)
	default:
		q.putBack(d.stored)
	}
}

// delays follows get_delayed_retry_config in rabbit_quorum_queue.erl: the lower of policy and argument is the least delay.
func (q *queue) delays() bool {
	return q.setting("delayed-retry-min") != nil && q.arguments["x-delayed-retry-min"] != int64(0)
}

func (q *queue) discards(failures int) bool {
	limit, set := q.setting("delivery-limit").(int64)
	if !set {
		return q.broker.atLeast(4) && failures > 20
	}
	return limit >= 0 && int64(failures) > limit
}

func (q *queue) setting(key string) any {
	if value := q.policy[key]; value != nil {
		return value
	}
	return q.arguments["x-"+key]
}

// properties are those of a message as it is delivered.
func (q *queue) properties(m *stored) []byte {
	properties := m.Properties
	if q.kind == "quorum" && m.failures > 0 {
		properties = withCount(properties, "x-delivery-count", m.failures)
	}
	if q.kind == "quorum" && m.returns > 0 && q.broker.atLeast(4, 3) {
		properties = withCount(properties, "x-acquired-count", m.returns)
	}
	return properties
}

// TimeOut follows evaluate_consumer_timeout and maybe_untimeout of 4.3. Each consumer of the queue loses its oldest
// n deliveries and is sent basic.cancel, but stays registered, and is served again once it has settled them.
func (b *Broker) TimeOut(queue string, n int) {
	b.locked(func() {
		q := b.queues[queue]
		for _, c := range q.consumers {
			for _, d := range c.channel.unacked {
				if d.consumer == c && !d.timedOut && c.overdue < n {
					d.timedOut = true
					c.overdue++
					q.unacked--
					d.requeue(false)
				}
			}
			if c.overdue > 0 {
				c.channel.send(basicCancel, text8(c.tag), true)
			}
		}
		q.dispatch()
	})
}

// Strand gives the queue's oldest n messages to a consumer on a node that cannot be reached. From 4.3 it keeps
// them for consumer_disconnected_timeout, and a passive declare counts it (query_stat).
func (b *Broker) Strand(queue string, n int) {
	b.locked(func() {
		q := b.queues[queue]
		if q.stranded++; q.arguments["x-consumer-disconnected-timeout"] != int64(0) {
			q.hidden, q.ready = append(q.hidden, q.ready[:n]...), slices.Clone(q.ready[n:])
		}
	})
}

// Reveal ends a queue's retry delays, and the wait for its stranded consumers, whom a passive declare goes on counting.
func (b *Broker) Reveal(queue string) {
	b.locked(func() {
		q := b.queues[queue]
		for _, m := range q.hidden {
			m.returns = max(m.returns, 1)
			q.putBack(m)
		}
		q.hidden = nil
		q.dispatch()
	})
}
