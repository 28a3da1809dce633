// Package wan is a wide-area line on loopback: a TCP relay with delay, bandwidth and faults.
package wan

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// Mbit is a megabit a second.
const Mbit = 1_000_000

// Shape is how a line carries bytes. The zero value adds no delay and sets no limit.
type Shape struct {
	RTT           time.Duration // half of it in each direction
	Bandwidth     int64         // bits a second in each direction, shared by all connections
	PerConnection int64         // the same for each connection alone
	Buffer        time.Duration // the queue before the bottleneck, at which senders block; 50 ms by default
}

// Direction is a way along the line.
type Direction int

// The directions.
const (
	Out  Direction = iota // from whoever dials
	Back                  // to whoever dials
)

// Both is both directions.
var Both = []Direction{Out, Back}

// Line is a WAN, which any number of routes and connections share.
type Line struct {
	t           lab.T
	shape       atomic.Pointer[Shape]
	bottlenecks [2]bottleneck
	carried     [2]atomic.Int64
	dials       atomic.Int64
	running     sync.WaitGroup

	mu          sync.Mutex
	listeners   []net.Listener
	connections map[*connection]struct{}
	cut         bool
	blackholed  []Direction
}

// New returns a line that lasts until t ends.
func New(t lab.T, shape Shape) *Line {
	l := &Line{t: t, connections: map[*connection]struct{}{}}
	l.Reshape(shape)
	t.Cleanup(l.close)
	return l
}

// Route returns a loopback address that leads to target across the line.
func (l *Line) Route(target string) string { return l.Balance(target) }

// Balance is Route for a load balancer, which leads each connection to the next of the targets.
func (l *Line) Balance(targets ...string) string {
	l.t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Must(l.t, err)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listeners = append(l.listeners, listener)
	l.running.Go(func() {
		for turn := 0; ; turn++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.carry(client.(*net.TCPConn), targets[turn%len(targets)]) })
		}
	})
	return listener.Addr().String()
}

// Reshape changes the line under its open connections.
func (l *Line) Reshape(shape Shape) {
	if shape.Buffer == 0 {
		shape.Buffer = 50 * time.Millisecond
	}
	l.shape.Store(&shape)
}

// Reset resets every open connection at both ends, and loses what is on the line.
func (l *Line) Reset() { l.change(func() {}, (*connection).reset) }

// Cut resets every connection, and each new one until Heal.
func (l *Line) Cut() { l.change(func() { l.cut = true }, (*connection).reset) }

// Silence makes the connections that are open now carry nothing, not even a close, in the given
// directions, as when a firewall forgets them. New connections work.
func (l *Line) Silence(directions ...Direction) {
	l.change(func() {}, func(c *connection) { c.silence(true, directions) })
}

// Blackhole is Silence for new connections too, until Heal.
func (l *Line) Blackhole(directions ...Direction) {
	l.change(func() { l.blackholed = directions }, func(c *connection) { c.silence(true, directions) })
}

// Heal ends every fault. What a silent connection was holding arrives late, as TCP would resend it.
func (l *Line) Heal() {
	l.change(func() { l.cut, l.blackholed = false, nil }, func(c *connection) { c.silence(false, Both) })
}

// Bytes returns how much the line has delivered in one direction.
func (l *Line) Bytes(direction Direction) int64 { return l.carried[direction].Load() }

// Dials returns how many connections have been attempted.
func (l *Line) Dials() int { return int(l.dials.Load()) }

// Connections returns how many connections are open.
func (l *Line) Connections() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.connections)
}

func (l *Line) change(line func(), each func(*connection)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	line()
	for c := range l.connections {
		each(c)
	}
}

func (l *Line) carry(client *net.TCPConn, target string) {
	l.dials.Add(1)
	time.Sleep(l.shape.Load().RTT) // TCP's handshake
	c, ok := l.connect(client, target)
	if !ok {
		abort(client)
		return
	}
	c.run()
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.connections, c)
}

func (l *Line) connect(client *net.TCPConn, target string) (*connection, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cut {
		return nil, false
	}
	server, err := net.DialTimeout("tcp", target, time.Second)
	if err != nil {
		return nil, false
	}
	c := newConnection(l, client, server.(*net.TCPConn))
	c.silence(true, l.blackholed)
	l.connections[c] = struct{}{}
	return c, true
}

func (l *Line) close() {
	l.change(func() {
		l.cut = true
		for _, listener := range l.listeners {
			_ = listener.Close()
		}
	}, (*connection).reset)
	l.running.Wait()
}
