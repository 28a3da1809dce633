package scripted

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
)

// parse reads a method. It returns nil for one that needs no answer.
func (ch *channel) parse(m method, d *decoder) *request {
	r := &request{peer: ch.conn.peer, channel: ch}
	ok := func(arguments ...any) { ch.send(m+1, arguments...) }
	switch m {
	case connectionStartOK:
		ch.conn.login(d)
		r.Method, r.usual = "connection.start-ok", func() { ch.send(connectionTune, uint16(2047), uint32(frameMax), uint16(60)) }
	case connectionOpen:
		r.Method, r.Name, r.usual = "connection.open", d.text(1), func() { ok(text8("")) }
		ch.conn.heartbeat = frame(frameHeartbeat, 0, nil)
	case connectionClose:
		r.Method, r.usual = "connection.close", func() { ch.conn.release(); ok() }
	case updateSecret:
		r.Method, r.usual = "connection.update-secret", func() { ok() }
	case channelOpen:
		r.Method, r.usual = "channel.open", func() { ok(text32("")) }
	case channelClose:
		r.Method, r.usual = "channel.close", func() { ch.release(); ok() }
	case confirmSelect:
		r.Method, r.usual = "confirm.select", func() { ch.confirms = true; ok() }
	case basicQos:
		d.take(4)
		r.Method, r.Count, r.usual = "basic.qos", d.number(2), func() { ch.prefetch = r.Count; ok() }
	case basicCancel:
		r.Method, r.Key = "basic.cancel", d.text(1)
		r.usual = func() {
			if c := ch.consumers[r.Key]; c != nil {
				c.remove()
			}
			if noWait := d.number(1) != 0; !noWait {
				ok(text8(r.Key))
			}
		}
	case basicAck, basicNack, basicReject:
		r.Method, r.Count = map[method]string{basicAck: "basic.ack", basicNack: "basic.nack", basicReject: "basic.reject"}[m], d.number(8)
		r.usual = func() { ch.acknowledge(m, r.Count, d.number(1)) }
	case connectionTune + 1, channelClose + 1, basicCancel + 1:
		return nil
	default:
		d.take(2) // reserved
		r.Name = d.text(1)
		ch.parseNamed(r, m, d)
	}
	return r
}

// parseNamed reads the rest of a method that starts with the name of a queue or an exchange.
func (ch *channel) parseNamed(r *request, m method, d *decoder) {
	var flags int
	onQueue := func(permission string, do func(*queue)) func() {
		return func() {
			if ch.permits(permission, "queue", r.Name) {
				ch.withQueue(r.Name, do)
			}
		}
	}
	switch m {
	case exchangeDeclare:
		kind := d.text(1)
		flags, r.Arguments = d.number(1), d.table()
		r.Method, r.usual = "exchange.declare", func() { ch.declareExchange(r.Name, kind, r.Arguments) }
	case exchangeDelete:
		r.Method, r.usual = "exchange.delete", func() {
			if ch.permits("configure", "exchange", r.Name) {
				ch.broker.deleteExchange(r.Name)
				ch.send(m + 1)
			}
		}
	case exchangeBind:
		from := d.text(1)
		r.Method, r.Key = "exchange.bind", d.text(1)
		r.usual = func() {
			if ch.permits("write", "exchange", r.Name) && ch.finds(r.Name) {
				ch.bind(m, from, binding{exchange: r.Name, key: r.Key}, d.number(1) != 0)
			}
		}
	case queueDeclare:
		flags, r.Arguments = d.number(1), d.table()
		r.Method, r.usual = "queue.declare", func() { ch.declareQueue(r.Name, flags, r.Arguments) }
	case queueBind, queueUnbind:
		from := d.text(1)
		r.Method, r.Key = map[method]string{queueBind: "queue.bind", queueUnbind: "queue.unbind"}[m], d.text(1)
		r.usual = onQueue("write", func(q *queue) {
			ch.bind(m, from, binding{queue: q.name, key: r.Key}, m == queueBind && d.number(1) != 0)
		})
	case queuePurge:
		r.Method, r.usual = "queue.purge", onQueue("read", func(q *queue) {
			ch.send(m+1, uint32(len(q.ready)+len(q.hidden)))
			q.ready, q.hidden = nil, nil
		})
	case queueDelete:
		r.Method, r.usual = "queue.delete", func() { ch.deleteQueue(r.Name, d.number(1)) }
	case basicConsume:
		r.Key, flags, r.Arguments = d.text(1), d.number(1), d.table()
		r.Method, r.Count, r.usual = "basic.consume", ch.prefetch, onQueue("read", func(q *queue) { ch.consume(q, r.Key, flags, r.Arguments) })
	case basicGet:
		r.Method, r.usual = "basic.get", onQueue("read", func(q *queue) { ch.get(q, d.number(1) != 0) })
	case basicPublish:
		r.Key = d.text(1)
		r.Method, r.Message, r.usual = "basic.publish", Message{Exchange: r.Name, Key: r.Key}, func() { ch.publish(r.Message, d.number(1)&1 != 0) }
	default:
		r.usual = func() { ch.conn.fail(540, fmt.Sprintf("NOT_IMPLEMENTED - method %d.%d", m>>16, m&0xffff)) }
	}
	if passive := flags&1 != 0; passive && m != basicConsume {
		r.Method, r.usual = r.Method+"-passive", func() { ch.look(m, r.Name) }
	}
}

func (ch *channel) permits(permission, kind, name string) bool {
	may := ch.broker.may(ch.conn.user, permission, name)
	if !may {
		ch.fail(403, fmt.Sprintf("ACCESS_REFUSED - %s access to %s '%s' in vhost '/' refused for user '%s'", permission, kind, name, ch.conn.user))
	}
	return may
}

func (ch *channel) withQueue(name string, do func(*queue)) {
	switch q := ch.broker.queues[name]; {
	case q == nil:
		ch.fail(404, fmt.Sprintf("NOT_FOUND - no queue '%s' in vhost '/'", name))
	case q.owner != nil && q.owner != ch.conn:
		ch.fail(405, fmt.Sprintf("RESOURCE_LOCKED - cannot obtain exclusive access to locked queue '%s' in vhost '/'", name))
	default:
		do(q)
	}
}

func (ch *channel) finds(exchange string) bool {
	found := exchange == "" || ch.broker.exchanges[exchange] != nil
	if !found {
		ch.fail(404, fmt.Sprintf("NOT_FOUND - no exchange '%s' in vhost '/'", exchange))
	}
	return found
}

func (ch *channel) look(m method, name string) {
	switch {
	case !ch.broker.mayLook(ch.conn.user, name):
		ch.permits("configure", map[method]string{queueDeclare: "queue", exchangeDeclare: "exchange"}[m], name)
	case m == queueDeclare:
		ch.withQueue(name, ch.describe)
	case ch.finds(name):
		ch.send(m + 1)
	}
}

func (ch *channel) describe(q *queue) {
	ch.send(queueDeclare+1, text8(q.name), uint32(len(q.ready)), uint32(len(q.consumers)+q.stranded))
}

func (ch *channel) declareExchange(name, kind string, arguments Table) {
	if !ch.permits("configure", "exchange", name) {
		return
	}
	if x := ch.broker.exchanges[name]; x == nil {
		alternate, _ := arguments["alternate-exchange"].(string)
		ch.broker.exchanges[name] = &exchange{kind: kind, alternate: alternate}
	} else if x.kind != kind {
		ch.fail(406, fmt.Sprintf("PRECONDITION_FAILED - inequivalent arg 'type' for exchange '%s' in vhost '/': received '%s' but current is '%s'", name, kind, x.kind))
		return
	}
	ch.send(exchangeDeclare + 1)
}

// declareQueue compares no settings. It refuses the invalid ones by which a client may ask without declaring.
func (ch *channel) declareQueue(name string, flags int, arguments Table) {
	const exclusive, autoDelete, noWait = 1 << 2, 1 << 3, 1 << 4
	name = cmp.Or(name, "amq.gen-"+rand.Text())
	_, badTTL := arguments["x-message-ttl"].(string)
	locator, _ := arguments["x-queue-leader-locator"].(string)
	switch {
	case !ch.permits("configure", "queue", name):
		return
	case badTTL, !slices.Contains([]string{"", "balanced", "client-local"}, locator):
		ch.fail(406, fmt.Sprintf("PRECONDITION_FAILED - invalid arg for queue '%s' in vhost '/'", name))
		return
	case flags&autoDelete != 0 && arguments["x-queue-type"] == "quorum":
		ch.fail(406, fmt.Sprintf("PRECONDITION_FAILED - invalid property 'auto-delete' for queue '%s' in vhost '/'", name))
		return
	case ch.broker.queues[name] == nil:
		if q := ch.broker.addQueue(name, arguments); flags&exclusive != 0 {
			q.owner = ch.conn
		}
	}
	ch.withQueue(name, func(q *queue) {
		if flags&noWait == 0 {
			ch.describe(q)
		}
	})
}

func (ch *channel) deleteQueue(name string, flags int) {
	const ifUnused, ifEmpty, noWait = 1, 2, 4
	ok := func(messages int) {
		if flags&noWait == 0 {
			ch.send(queueDelete+1, uint32(messages))
		}
	}
	switch {
	case !ch.permits("configure", "queue", name):
	case ch.broker.queues[name] == nil:
		ok(0)
	default:
		ch.withQueue(name, func(q *queue) {
			if flags&ifUnused != 0 && len(q.consumers) > 0 || flags&ifEmpty != 0 && len(q.ready) > 0 {
				ch.fail(406, fmt.Sprintf("PRECONDITION_FAILED - queue '%s' in vhost '/' in use or not empty", name))
				return
			}
			ok(len(q.ready))
			q.delete()
		})
	}
}

func (ch *channel) bind(m method, from string, to binding, noWait bool) {
	if !ch.permits("read", "exchange", from) || !ch.finds(from) {
		return
	}
	x := ch.broker.exchanges[from]
	if x.bindings = slices.DeleteFunc(x.bindings, func(b binding) bool { return b == to }); m != queueUnbind {
		x.bindings = append(x.bindings, to)
	}
	if !noWait {
		ch.send(m + 1)
	}
}

// consume refuses arguments as check_consume_arguments does, in rabbit_amqqueue.erl at v4.2.5.
func (ch *channel) consume(q *queue, tag string, flags int, arguments Table) {
	const noAck, exclusive, noWait = 1 << 1, 1 << 2, 1 << 3
	_, badPriority := arguments["x-priority"].(string)
	switch {
	case badPriority && q.kind != "stream":
		ch.fail(406, fmt.Sprintf("PRECONDITION_FAILED - invalid arg 'x-priority' for queue '%s' in vhost '/'", q.name))
	case arguments["x-stream-offset"] != nil:
		ch.fail(406, fmt.Sprintf("PRECONDITION_FAILED - invalid arg 'x-stream-offset' for queue '%s' in vhost '/' of queue type rabbit_%s_queue", q.name, q.kind))
	case len(q.consumers) > 0 && q.kind == "classic" && (flags&exclusive != 0 || q.consumers[0].exclusive):
		ch.fail(403, fmt.Sprintf("ACCESS_REFUSED - queue '%s' in vhost '/' in exclusive use", q.name))
	default:
		c := &consumer{channel: ch, queue: q, tag: tag, arguments: arguments, prefetch: ch.prefetch, noAck: flags&noAck != 0, exclusive: flags&exclusive != 0}
		ch.consumers[tag], q.consumers = c, append(q.consumers, c)
		if flags&noWait == 0 {
			ch.send(basicConsume+1, text8(tag))
		}
		q.dispatch()
	}
}

func (ch *channel) get(q *queue, noAck bool) {
	if len(q.ready) == 0 {
		ch.send(basicGetEmpty, text8(""))
		return
	}
	m := (&consumer{channel: ch, queue: q, noAck: noAck}).take()
	ch.send(basicGet+1, uint64(ch.delivered), m.returns > 0, text8(m.Exchange), text8(m.Key), uint32(len(q.ready)))
	ch.sendContent(q.properties(m), m.Body)
}

func (ch *channel) acknowledge(m method, tag, flags int) {
	multiple, requeue := m != basicReject && flags&1 != 0, m == basicReject && flags&1 != 0 || m == basicNack && flags&2 != 0
	if tag == 0 && multiple {
		tag = ch.delivered
	} else if !slices.ContainsFunc(ch.unacked, func(d *delivery) bool { return d.tag == tag }) {
		ch.fail(406, fmt.Sprintf("PRECONDITION_FAILED - unknown delivery tag %d", tag))
		return
	}
	ch.settle(tag, multiple, func(d *delivery) {
		if requeue {
			d.requeue(m == basicReject)
		}
	})
}

func (ch *channel) publish(m Message, mandatory bool) {
	if !ch.permits("write", "exchange", cmp.Or(m.Exchange, "amq.default")) || !ch.finds(m.Exchange) {
		return
	}
	if !m.hasValidExpiration() {
		ch.fail(406, "PRECONDITION_FAILED - invalid expiration")
		return
	}
	if !ch.broker.route(m) && mandatory {
		ch.giveBack(m)
	}
	ch.confirm(basicAck)
}
