package scripted

import (
	"slices"
	"strings"
)

// The stream protocol follows deps/rabbitmq_stream/docs/PROTOCOL.adoc at v4.2.5. A connection has one
// publisher and one subscription at most.

const (
	streamConfirm, streamPublishError, streamDeliver  = 0x03, 0x04, 0x08
	streamMetadataUpdate, streamTune, streamHeartbeat = 0x10, 0x14, 0x17

	codeOK, codeNoStream, codeExists, codeUnavailable, codeAccess, codeNoOffset uint16 = 0x01, 0x02, 0x05, 0x06, 0x10, 0x13
)

var streamCommands = map[int]string{
	0x01: "declare-publisher", 0x02: "publish", 0x05: "query-sequence", 0x07: "subscribe", 0x09: "credit",
	0x0a: "store-offset", 0x0b: "query-offset", 0x0c: "unsubscribe", 0x0d: "create", 0x0f: "metadata",
	0x11: "peer-properties", 0x12: "sasl-handshake", 0x13: "sasl-authenticate", 0x15: "open", 0x16: "close",
	0x18: "route", 0x19: "partitions", 0x1b: "command-versions", 0x1c: "stats", 0x1d: "create-super-stream",
}

type streamConnection struct {
	*peer
	broker       *Broker
	producer     string
	target       *log
	subscription *subscription
}

// streamRequest is a command that is being read.
type streamRequest struct {
	*request
	*decoder
	version int
	reply   func(values ...any)
}

func streamFrame(key uint16, values ...any) []byte {
	return encode(text32(encode(key, uint16(1), encode(values...))))
}

// list lays out a list of text, or with per 2 a map.
func list(per int, texts ...string) []byte {
	out := encode(uint32(len(texts) / per))
	for _, text := range texts {
		out = append(out, encode(text16(text))...)
	}
	return out
}

func (d *decoder) list(per int) (texts []string) {
	for range d.number(4) * per {
		texts = append(texts, d.text(2))
	}
	return texts
}

func (b *Broker) serveStream(p *peer) {
	c := &streamConnection{peer: p, broker: b}
	defer b.locked(c.unsubscribe)
	for size := p.read(4); size != nil; size = p.read(4) {
		d := p.read(size.number(4))
		var hungUp bool
		b.locked(func() { hungUp = p.leaving })
		if d == nil || hungUp { // to store a later publish after dropping an earlier one would shut that one out
			return
		}
		key, version := d.number(2), d.number(2)
		command, known := streamCommands[key]
		if !known {
			continue // a heartbeat, or the answer to tune
		}
		r := streamRequest{request: &request{Call: Call{Method: "stream." + command}, peer: p}, decoder: d, version: version}
		var correlation []byte
		if !slices.Contains([]string{"publish", "credit", "store-offset"}, command) {
			correlation = d.take(4)
		}
		r.reply = func(values ...any) { p.send(streamFrame(uint16(key)|0x8000, correlation, encode(values...))) }
		r.refuse = func(code uint16) { r.reply(code, uint64(0)) }
		if r.usual = c.parseSession(command, r); r.usual == nil {
			r.usual = c.parseCommand(command, r)
		}
		b.answer(r.request)
	}
}

// parseSession reads a command that concerns no one stream's content, and returns what answers it.
func (c *streamConnection) parseSession(command string, r streamRequest) func() {
	b := c.broker
	switch command {
	case "peer-properties":
		return func() {
			if properties := r.list(2); slices.Contains(properties, "connection_name") {
				c.name = properties[slices.Index(properties, "connection_name")+1]
			}
			r.reply(codeOK, list(2, "cluster_name", b.name, "version", b.version))
		}
	case "sasl-handshake":
		return func() { r.reply(codeOK, list(1, "PLAIN")) }
	case "sasl-authenticate":
		return func() {
			r.text(2)
			c.user, _, _ = strings.Cut(strings.TrimPrefix(r.text(4), "\x00"), "\x00")
			r.reply(codeOK)
			c.send(streamFrame(streamTune, uint32(1<<20), uint32(60)))
		}
	case "open":
		r.Name = r.text(2)
		return func() {
			r.reply(codeOK, list(2, "advertised_host", b.nodes.Self, "advertised_port", "5552"))
			c.heartbeat = streamFrame(streamHeartbeat)
		}
	case "close":
		return func() { r.reply(codeOK); c.hangUp() }
	case "command-versions": // as from 3.13 with the stream_filtering flag off
		return func() { r.reply(codeOK, uint32(1), uint16(0x02), uint16(1), uint16(1)) }
	case "metadata":
		r.Name = r.list(1)[0]
		return func() { r.reply(b.metadata(r.Name)) }
	case "route":
		r.Key = r.text(2)
		fallthrough
	case "partitions":
		r.Name = r.text(2)
		return func() { c.partitions(r, command == "route") }
	case "create", "create-super-stream":
		r.Name = r.text(2)
		return func() { c.create(r, command != "create") }
	}
	return nil
}

func (c *streamConnection) parseCommand(command string, r streamRequest) func() {
	on := func(permission string, do func(*log)) func() {
		r.Name = r.text(2)
		return func() {
			switch q := c.broker.queues[r.Name]; {
			case !c.broker.may(c.user, permission, r.Name):
				r.refuse(codeAccess)
			case q == nil:
				r.refuse(codeNoStream)
			default:
				if q.log.users == nil {
					q.log.users = map[*peer]bool{}
				}
				if slices.Contains([]string{"subscribe", "declare-publisher", "store-offset"}, command) {
					q.log.users[c.peer] = true
				}
				do(&q.log)
			}
		}
	}
	switch command {
	case "declare-publisher":
		r.take(1)
		r.Key = r.text(2)
		return on("write", func(l *log) { c.producer, c.target = r.Key, l; r.reply(codeOK) })
	case "publish":
		r.refuse = func(code uint16) { // names the frame's first message
			publisher, _ := r.take(1), r.take(4)
			c.send(streamFrame(streamPublishError, publisher, uint32(1), r.take(8), code))
		}
		return func() { c.publish(r) }
	case "query-sequence":
		r.Key = r.text(2)
		return on("read", func(l *log) {
			id, _ := l.latest(r.Key, false)
			r.reply(codeOK, uint64(id))
		})
	case "store-offset":
		r.Key, r.refuse = r.text(2), func(uint16) {}
		return on("read", func(l *log) { l.store(r.Key, r.number(8)) })
	case "query-offset":
		r.Key = r.text(2)
		return on("read", func(l *log) {
			offset, found := l.latest(r.Key, true)
			r.reply(map[bool]uint16{true: codeOK, false: codeNoOffset}[found], uint64(offset))
		})
	case "stats":
		return on("read", func(l *log) {
			last := int64(len(l.entries) - 1)
			r.reply(codeOK, uint32(2), text16("first_chunk_id"), min(int64(l.first), last), text16("committed_chunk_id"), last)
		})
	case "subscribe":
		id := byte(r.number(1))
		return on("read", func(l *log) {
			c.subscription = &subscription{peer: c.peer, id: id, log: l, next: l.start(r.decoder), credit: r.number(2), all: slices.Contains(r.list(2), "all")}
			l.subscriptions = append(l.subscriptions, c.subscription)
			r.reply(codeOK)
			c.subscription.serve()
		})
	case "credit":
		return func() {
			if r.take(1); c.subscription != nil {
				c.subscription.credit += r.number(2)
				c.subscription.serve()
			}
		}
	}
	return func() { c.unsubscribe(); r.reply(codeOK) }
}

func (c *streamConnection) unsubscribe() {
	if c.subscription != nil {
		c.subscription.end()
		c.subscription = nil
	}
}

func (c *streamConnection) publish(r streamRequest) {
	publisher := r.take(1)
	for range r.number(4) {
		id := r.number(8)
		if r.version == 2 {
			r.text(2) // the filter value
		}
		data := r.take(r.number(4))
		if last, _ := c.target.latest(c.producer, false); id > last {
			c.target.write(entry{data: data, name: c.producer, value: id})
		}
		c.send(streamFrame(streamConfirm, publisher, uint32(1), uint64(id)))
	}
}

func (b *Broker) metadata(stream string) []byte {
	const nobody = uint16(0xffff)
	if b.queues[stream] == nil {
		return encode(uint32(0), uint32(1), text16(stream), codeNoStream, nobody, uint32(0))
	}
	var nodes, replicas []byte
	leader, hosts := nobody, b.nodes.Replicas
	if b.nodes.Leader != "" {
		leader, hosts = uint16(len(hosts)), append(slices.Clone(hosts), b.nodes.Leader)
	}
	for i, host := range hosts {
		if nodes = encode(nodes, uint16(i), text16(host), uint32(5552)); uint16(i) != leader {
			replicas = encode(replicas, uint16(i))
		}
	}
	return encode(uint32(len(hosts)), nodes, uint32(1), text16(stream), codeOK, leader, uint32(len(b.nodes.Replicas)), replicas)
}

// partitions checks permissions as handle_frame_post_auth does, in rabbit_stream_reader.erl from v4.2.9 and v4.3.3.
func (c *streamConnection) partitions(r streamRequest, route bool) {
	b, x := c.broker, c.broker.exchanges[r.Name]
	if x == nil {
		r.refuse(codeNoStream)
		return
	}
	var streams []string
	for _, to := range x.bindings {
		if !route || to.key == r.Key {
			streams = append(streams, to.queue)
		}
	}
	checks := b.atLeast(4, 3, 3) || b.atLeast(4, 2, 9) && !b.atLeast(4, 3)
	if checks && slices.ContainsFunc(append([]string{r.Name}, streams...), func(name string) bool {
		return !b.may(c.user, "write", name) && (route || !b.may(c.user, "read", name))
	}) {
		r.refuse(codeAccess)
		return
	}
	r.reply(codeOK, list(1, streams...))
}

func (c *streamConnection) create(r streamRequest, super bool) {
	b, streams := c.broker, []string{r.Name}
	switch {
	case !b.may(c.user, "configure", r.Name):
		r.refuse(codeAccess)
		return
	case b.queues[r.Name] != nil, super && b.exchanges[r.Name] != nil:
		r.refuse(codeExists)
		return
	case super:
		x := &exchange{kind: "direct"}
		streams = r.list(1)
		for i, key := range r.list(1) {
			x.bindings = append(x.bindings, binding{queue: streams[i], key: key})
		}
		b.exchanges[r.Name] = x
	}
	for _, name := range streams {
		b.addQueue(name, Table{"x-queue-type": "stream"})
	}
	r.reply(codeOK)
}
