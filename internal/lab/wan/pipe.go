package wan

import (
	"cmp"
	"net"
	"sync"
	"time"
)

const (
	slabSize   = 256 << 10 // packets are cut from one allocation until it is used up
	maxPacket  = 64 << 10
	minPacket  = 1460
	packetTime = 2 * time.Millisecond // a limited line sends in steps of this: smooth, with few wake-ups

	// gather lets small writes pile up into one packet, which saves most of the relay's CPU. It adds
	// at most a hundredth to the delay.
	gather = 500 * time.Microsecond

	// overdue is how late a packet may be before the pipe concludes that the receiver is not
	// reading and stops reading itself, as a closed TCP window would.
	overdue = 100 * time.Millisecond
)

// pipe is one direction of a connection. Its reader gives each packet the time at which it
// arrives, and its writer waits for that time.
type pipe struct {
	line      *Line
	direction Direction
	from, to  *net.TCPConn
	own       bottleneck // the limit per connection

	mu      sync.Mutex
	changed *sync.Cond
	packets []packet // on the line, or being written
	silent  bool
	stopped bool
}

type packet struct {
	data []byte // nil is the end of the stream
	due  time.Time
}

func newPipe(line *Line, direction Direction, from, to *net.TCPConn) *pipe {
	p := &pipe{line: line, direction: direction, from: from, to: to}
	p.changed = sync.NewCond(&p.mu)
	return p
}

func (p *pipe) read() {
	var slab []byte
	for p.await(func() bool { return len(p.packets) == 0 || time.Since(p.packets[0].due) < overdue }) {
		if len(slab) < maxPacket {
			slab = make([]byte, slabSize)
		}
		n, err := p.from.Read(slab[:packetSize(p.line.shape.Load())])
		shape := p.line.shape.Load()
		if err != nil {
			p.enqueue(packet{due: time.Now().Add(shape.RTT / 2)})
			return
		}
		time.Sleep(time.Until(p.own.pass(n, shape.PerConnection)) - 5*packetTime)
		sent := p.line.bottlenecks[p.direction].pass(n, shape.Bandwidth)
		p.enqueue(packet{data: slab[:n], due: sent.Add(shape.RTT / 2)})
		slab = slab[n:]
		time.Sleep(time.Until(sent) - shape.Buffer)
		if n < packetSize(shape) {
			time.Sleep(min(shape.RTT/100, gather))
		}
	}
}

func packetSize(shape *Shape) int {
	slowest := min(cmp.Or(shape.Bandwidth, shape.PerConnection), cmp.Or(shape.PerConnection, shape.Bandwidth))
	if slowest == 0 {
		return maxPacket
	}
	return min(max(int(float64(slowest)/8*packetTime.Seconds()), minPacket), maxPacket)
}

func (p *pipe) write() {
	for {
		batch, ok := p.arrivals()
		if !ok {
			return
		}
		count := len(batch)
		if count == 0 {
			_ = p.to.CloseWrite()
			return
		}
		n, err := batch.WriteTo(p.to)
		p.line.carried[p.direction].Add(n)
		if err != nil {
			// The receiver is gone. The other pipe tells the sender, after the bytes that it still
			// holds, unless the sender is not reading them.
			_ = p.from.SetWriteDeadline(time.Now().Add(p.line.shape.Load().RTT + time.Second))
			return
		}
		p.update(func() {
			clear(p.packets[:count])
			p.packets = p.packets[count:]
		})
	}
}

// arrivals waits for the packets that are due. It returns none at the end of the stream.
func (p *pipe) arrivals() (batch net.Buffers, ok bool) {
	var due time.Time
	if !p.await(func() bool {
		if len(p.packets) > 0 {
			due = p.packets[0].due
		}
		return len(p.packets) > 0
	}) {
		return nil, false
	}
	time.Sleep(time.Until(due))
	ok = p.await(func() bool {
		if p.silent {
			return false
		}
		now := time.Now()
		for _, packet := range p.packets {
			if packet.data == nil || packet.due.After(now) {
				break
			}
			batch = append(batch, packet.data)
		}
		return true
	})
	return batch, ok
}

func (p *pipe) enqueue(next packet) { p.update(func() { p.packets = append(p.packets, next) }) }

func (p *pipe) stop() { p.update(func() { p.stopped = true }) }

func (p *pipe) update(change func()) {
	p.mu.Lock()
	change()
	p.mu.Unlock()
	p.changed.Broadcast()
}

// await calls ready under the lock until it is true. It returns false once the pipe has stopped.
func (p *pipe) await(ready func() bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.stopped && !ready() {
		p.changed.Wait()
	}
	return !p.stopped
}

// bottleneck sends one packet after another.
type bottleneck struct {
	mu   sync.Mutex
	free time.Time
}

// pass returns when the last of so many bytes will have been sent.
func (b *bottleneck) pass(bytes int, bitsPerSecond int64) time.Time {
	now := time.Now()
	if bitsPerSecond == 0 {
		return now
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.free.Before(now) {
		b.free = now
	}
	b.free = b.free.Add(time.Duration(int64(bytes) * 8 * int64(time.Second) / bitsPerSecond))
	return b.free
}
