package scripted

import (
	"hash/crc32"
	"slices"
	"time"
)

// log is a stream. Each message is a chunk, and so is each offset that is stored.
type log struct {
	entries       []entry
	first         int // retention has removed the entries before it
	subscriptions []*subscription
	users         map[*peer]bool // have subscribed, declared a publisher or stored an offset
}

type entry struct {
	data     []byte
	time     int64
	tracking bool
	name     string // of the stored offset, or of the message's producer if it has one
	value    int    // the stored offset, or the publishing id
}

type subscription struct {
	peer         *peer
	id           byte
	log          *log
	next, credit int
	all          bool // tracking chunks too
}

// Nodes is what the stream protocol is told of a cluster. The names are hosts.
type Nodes struct {
	Self     string // in the answer to Open
	Leader   string // in Metadata; "" if it is left out
	Replicas []string
}

// Advertise changes what the broker says of itself and of the nodes that hold its streams.
func (b *Broker) Advertise(nodes Nodes) { b.locked(func() { b.nodes = nodes }) }

// SuperStream declares a super stream with a partition for each key.
func (b *Broker) SuperStream(name string, keys ...string) {
	b.Exchange(name, "direct")
	for _, key := range keys {
		b.Queue(name+"-"+key, Table{"x-queue-type": "stream"})
		b.Bind(name+"-"+key, name, key)
	}
}

// Stored lists the messages of a stream, which are in AMQP 1.0.
func (b *Broker) Stored(stream string) (messages [][]byte) {
	b.locked(func() {
		if q := b.queues[stream]; q != nil {
			for _, e := range q.log.entries[q.log.first:] {
				if !e.tracking {
					messages = append(messages, e.data)
				}
			}
		}
	})
	return messages
}

// Append writes any bytes to a stream, as a client of the stream protocol can.
func (b *Broker) Append(stream string, data []byte) {
	b.locked(func() { b.queues[stream].log.add(data) })
}

// StoreOffset stores a consumer's offset, as one that has read the first n messages of a stream does.
func (b *Broker) StoreOffset(stream, consumer string, n int) {
	b.locked(func() {
		l := &b.queues[stream].log
		l.store(consumer, slices.IndexFunc(l.entries, func(e entry) bool {
			if !e.tracking {
				n--
			}
			return n == 0
		}))
	})
}

// Passed returns how many messages of a stream a consumer's stored offset is past, or -1 if it has none.
func (b *Broker) Passed(stream, consumer string) (n int) {
	b.locked(func() {
		n = -1
		if q := b.queues[stream]; q != nil {
			if offset, found := q.log.latest(consumer, true); found {
				n = len(slices.DeleteFunc(slices.Clone(q.log.entries[:offset+1]), func(e entry) bool { return e.tracking }))
			}
		}
	})
	return n
}

// DeleteStream deletes a stream and tells its clients, as rabbit_stream_reader.erl does when a member goes down.
func (b *Broker) DeleteStream(stream string) {
	b.locked(func() {
		for p := range b.queues[stream].log.users {
			p.send(streamFrame(streamMetadataUpdate, codeUnavailable, text16(stream)))
		}
		b.queues[stream].delete()
	})
}

// Expire removes all that a stream holds, as retention does. Stored offsets and producers' ids stay.
func (b *Broker) Expire(stream string) {
	b.locked(func() {
		l := &b.queues[stream].log
		l.first = len(l.entries)
	})
}

// LoseTail takes a stream back to before its newest n messages, as a power cut or a restored backup does.
// The offsets that were stored since go too, and the stream's clients are cut off.
func (b *Broker) LoseTail(stream string, n int) {
	b.locked(func() {
		l := &b.queues[stream].log
		for ; n > 0; l.entries = l.entries[:len(l.entries)-1] {
			if !l.entries[len(l.entries)-1].tracking {
				n--
			}
		}
		for p := range l.users {
			p.hangUp()
		}
	})
}

// ForgetProducers makes a stream forget its producers' ids, as it does beyond 255 of them.
func (b *Broker) ForgetProducers(stream string) {
	b.locked(func() {
		entries := b.queues[stream].log.entries
		for i := range entries {
			if !entries[i].tracking {
				entries[i].name = ""
			}
		}
	})
}

// dataSection is a message of AMQP 1.0 with nothing but a body.
func dataSection(body []byte) []byte { return encode([]byte{0, 0x53, 0x75, 0xb0}, text32(body)) }

func (l *log) add(data []byte) { l.write(entry{data: data}) }

func (l *log) store(name string, offset int) {
	const offsetEntry = byte(1)
	l.write(entry{data: encode(offsetEntry, text8(name), uint64(offset)), tracking: true, name: name, value: offset})
}

// latest returns the offset that is stored under a name or, without tracking, a producer's last id.
func (l *log) latest(name string, tracking bool) (value int, found bool) {
	for _, e := range slices.Backward(l.entries) {
		if e.name == name && e.tracking == tracking {
			return e.value, true
		}
	}
	return 0, false
}

func (l *log) write(e entry) {
	e.time = time.Now().UnixMilli()
	l.entries = append(l.entries, e)
	for _, s := range l.subscriptions {
		s.serve()
	}
}

// start reads where a subscription starts.
func (l *log) start(d *decoder) int {
	const first, last, next, offset = 1, 2, 3, 4
	switch d.number(2) {
	case first:
		return 0
	case last:
		for i, e := range slices.Backward(l.entries) {
			if !e.tracking {
				return i
			}
		}
		return len(l.entries)
	case next:
		return len(l.entries)
	case offset:
		return min(d.number(8), len(l.entries))
	}
	i, _ := slices.BinarySearchFunc(l.entries, d.number(8), func(e entry, at int) int { return int(e.time) - at })
	return i
}

// serve lays chunks out as osiris_log.erl does.
func (s *subscription) serve() {
	for s.next = max(s.next, s.log.first); s.credit > 0 && s.next < len(s.log.entries); s.next++ {
		const magicAndVersion, epoch = byte(0x50), uint64(1)
		e := s.log.entries[s.next]
		if e.tracking && !s.all {
			continue
		}
		s.credit--
		data := encode(text32(e.data))
		var trailer []byte
		if !e.tracking && e.name != "" && s.all {
			const producerEntry = byte(0)
			trailer = encode(producerEntry, text8(e.name), uint64(e.value))
		}
		s.peer.send(streamFrame(streamDeliver, s.id, magicAndVersion, e.tracking, uint16(1), uint32(1), e.time, epoch,
			uint64(s.next), crc32.ChecksumIEEE(data), uint32(len(data)), uint32(len(trailer)), uint32(0), data, trailer))
	}
}

func (s *subscription) end() {
	s.log.subscriptions = slices.DeleteFunc(s.log.subscriptions, func(other *subscription) bool { return other == s })
}
