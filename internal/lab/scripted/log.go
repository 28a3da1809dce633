package scripted

import (
	"hash/crc32"
	"slices"
	"time"
)

// log is a stream. Each message is a chunk, and so is each offset that is stored.
type log struct {
	entries       []entry
	sequences     map[string]int // by producer
	offsets       map[string]int // by name
	subscriptions []*subscription
}

type entry struct {
	data     []byte
	time     int64
	tracking bool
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
			for _, e := range q.log.entries {
				if !e.tracking {
					messages = append(messages, e.data)
				}
			}
		}
	})
	return messages
}

// dataSection is a message of AMQP 1.0 with nothing but a body.
func dataSection(body []byte) []byte { return encode([]byte{0, 0x53, 0x75, 0xb0}, text32(body)) }

func (l *log) add(data []byte) { l.write(entry{data: data}) }

func (l *log) store(name string, offset int) {
	const offsetEntry = byte(1)
	l.offsets[name] = offset
	l.write(entry{data: encode(offsetEntry, text8(name), uint64(offset)), tracking: true})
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
	for ; s.credit > 0 && s.next < len(s.log.entries); s.next++ {
		const magicAndVersion, epoch = byte(0x50), uint64(1)
		e := s.log.entries[s.next]
		if e.tracking && !s.all {
			continue
		}
		s.credit--
		data := encode(text32(e.data))
		s.peer.send(streamFrame(streamDeliver, s.id, magicAndVersion, e.tracking, uint16(1), uint32(1), e.time, epoch,
			uint64(s.next), crc32.ChecksumIEEE(data), uint32(len(data)), uint64(0), data))
	}
}

func (s *subscription) end() {
	s.log.subscriptions = slices.DeleteFunc(s.log.subscriptions, func(other *subscription) bool { return other == s })
}
