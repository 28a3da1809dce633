package scripted

import (
	"slices"
	"strings"
)

// method is a class and a method of AMQP 0-9-1. The answer to most is the next number.
type method uint32

const (
	connectionStart   method = 10<<16 | 10
	connectionStartOK method = 10<<16 | 11
	connectionTune    method = 10<<16 | 30
	connectionOpen    method = 10<<16 | 40
	connectionClose   method = 10<<16 | 50
	updateSecret      method = 10<<16 | 70
	channelOpen       method = 20<<16 | 10
	channelClose      method = 20<<16 | 40
	exchangeDeclare   method = 40<<16 | 10
	exchangeDelete    method = 40<<16 | 20
	exchangeBind      method = 40<<16 | 30
	queueDeclare      method = 50<<16 | 10
	queueBind         method = 50<<16 | 20
	queuePurge        method = 50<<16 | 30
	queueDelete       method = 50<<16 | 40
	queueUnbind       method = 50<<16 | 50
	basicQos          method = 60<<16 | 10
	basicConsume      method = 60<<16 | 20
	basicCancel       method = 60<<16 | 30
	basicPublish      method = 60<<16 | 40
	basicReturn       method = 60<<16 | 50
	basicDeliver      method = 60<<16 | 60
	basicGet          method = 60<<16 | 70
	basicGetEmpty     method = 60<<16 | 72
	basicAck          method = 60<<16 | 80
	basicReject       method = 60<<16 | 90
	basicNack         method = 60<<16 | 120
	confirmSelect     method = 85<<16 | 10
)

const (
	frameMethod, frameHeader, frameBody, frameHeartbeat = 1, 2, 3, 8

	frameMax      = 128 << 10
	frameOverhead = 8
)

type connection struct {
	*peer
	broker   *Broker
	channels map[int]*channel
	closed   bool
}

func frame(kind byte, channel int, payload []byte) []byte {
	return encode(kind, uint16(channel), text32(payload), byte(0xce))
}

func (b *Broker) serveAMQP(p *peer) {
	c := &connection{peer: p, broker: b, channels: map[int]*channel{}}
	defer b.locked(c.release)
	if p.read(len("AMQP0091")) == nil {
		return
	}
	properties := encode(text8("cluster_name"), byte('S'), text32(b.name), text8("version"), byte('S'), text32(b.version))
	b.locked(func() {
		c.channel(0).send(connectionStart, []byte{0, 9}, text32(properties), text32("PLAIN"), text32("en_US"))
	})
	for head := p.read(7); head != nil; head = p.read(7) {
		kind, id, size := head.number(1), head.number(2), head.number(4)
		payload := p.read(size + 1)
		if payload == nil {
			return
		}
		var r *request
		b.locked(func() { r = c.channel(id).receive(kind, &decoder{payload.take(size)}) })
		if r != nil {
			b.answer(r)
		}
	}
}

func (c *connection) channel(id int) *channel {
	if c.channels[id] == nil {
		c.channels[id] = &channel{conn: c, broker: c.broker, id: id, consumers: map[string]*consumer{}}
	}
	return c.channels[id]
}

// login takes the answer to connection.start.
func (c *connection) login(d *decoder) {
	c.name, _ = d.table()["connection_name"].(string)
	d.text(1)
	c.user, _, _ = strings.Cut(strings.TrimPrefix(d.text(4), "\x00"), "\x00")
}

func (c *connection) fail(code int, text string) {
	c.channel(0).send(connectionClose, uint16(code), shortened(text), uint32(0))
	c.release()
}

func shortened(text string) text8 { return text8(text[:min(len(text), 255)]) }

// release gives up all that the connection holds.
func (c *connection) release() {
	c.closed = true
	for _, ch := range c.channels {
		ch.closed = true // first, so that none is given what another lets go of
	}
	for _, ch := range c.channels {
		ch.release()
	}
	for _, q := range c.broker.queues {
		if q.owner == c {
			q.delete()
		}
	}
}

type channel struct {
	conn      *connection
	broker    *Broker
	id        int
	closed    bool
	prefetch  int
	consumers map[string]*consumer
	delivered int
	unacked   []*delivery

	confirms  bool
	published int
	incoming  *request // a publish whose content is on its way
	missing   int      // bytes of its body
}

// receive takes a frame, and returns the request that it completes, if any.
func (ch *channel) receive(kind int, d *decoder) *request {
	switch {
	case kind == frameMethod:
		return ch.receiveMethod(method(d.number(4)), d)
	case kind == frameHeartbeat, ch.closed, ch.incoming == nil:
		return nil
	case kind == frameHeader:
		d.take(4)
		ch.missing = d.number(8)
		ch.incoming.Message.Properties = d.rest
	default:
		ch.missing -= len(d.rest)
		ch.incoming.Message.Body = append(ch.incoming.Message.Body, d.rest...)
	}
	if ch.missing > 0 {
		return nil
	}
	if ch.confirms {
		ch.published++
	}
	return ch.incoming
}

func (ch *channel) receiveMethod(m method, d *decoder) *request {
	switch {
	case m == connectionClose+1:
		ch.conn.hangUp()
	case m == channelOpen && !ch.conn.closed:
		delete(ch.conn.channels, ch.id)
		return ch.conn.channel(ch.id).parse(m, d)
	case m == basicPublish:
		ch.incoming = ch.parse(m, d)
	case !ch.closed || m == channelClose || m == connectionClose:
		return ch.parse(m, d)
	}
	return nil
}

func (ch *channel) send(m method, arguments ...any) {
	ch.conn.send(frame(frameMethod, ch.id, encode(m, encode(arguments...))))
}

func (ch *channel) sendContent(properties, body []byte) {
	ch.conn.send(frame(frameHeader, ch.id, encode(uint16(60), uint16(0), uint64(len(body)), properties)))
	for part := range slices.Chunk(body, frameMax-frameOverhead) {
		ch.conn.send(frame(frameBody, ch.id, part))
	}
}

func (ch *channel) confirm(how method) {
	if ch.confirms {
		ch.send(how, uint64(ch.published), false)
	}
}

func (ch *channel) giveBack(m Message) {
	ch.send(basicReturn, uint16(312), text8("NO_ROUTE"), text8(m.Exchange), text8(m.Key))
	ch.sendContent(m.Properties, m.Body)
}

func (ch *channel) fail(code int, text string) {
	ch.send(channelClose, uint16(code), shortened(text), uint32(0))
	ch.release()
}

func (ch *channel) release() {
	ch.closed = true
	for _, c := range ch.consumers {
		c.remove()
	}
	ch.settle(ch.delivered, true, func(d *delivery) { d.requeue(true) })
}

// settle ends a delivery, or all up to it, and serves the consumers that then have room.
func (ch *channel) settle(tag int, multiple bool, end func(*delivery)) {
	ch.unacked = slices.DeleteFunc(ch.unacked, func(d *delivery) bool {
		if d.tag != tag && (!multiple || d.tag > tag) {
			return false
		}
		d.consumer.unacked--
		if !d.timedOut {
			d.queue.unacked--
			end(d)
		} else {
			d.consumer.overdue--
		}
		return true
	})
	for _, q := range ch.broker.queues {
		q.dispatch()
	}
}
