// Package session is a stream of bytes between two sidecars that outlives its TCP connections, and can
// use several at once. It numbers segments, keeps them until the peer acknowledges them, sends them on
// any connection, and orders them at the far end. That one mechanism resumes after a cut, and fills a
// line on which loss holds each connection back.
package session

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/transport/tcp"
	"github.com/wanbridge/wanbridge/internal/wake"
)

// Options are the terms of one end of a session.
type Options struct {
	Heartbeat     time.Duration // each connection says something at least this often
	ResumeTimeout time.Duration // the session ends when nothing has been heard for this long
	MaxPaths      int
	Peer          string  // whose share of the budgets the session draws on
	Memory        *Budget // bytes beyond minWindow in each direction
	Paths         *Budget // a server's connections beyond the first
}

func (o Options) silence() time.Duration { return 2*o.Heartbeat + time.Second }

// Conn is one end of a session.
type Conn struct {
	options       Options
	server        bool
	local, remote net.Addr
	wake          wake.Signal // for run
	done          chan struct{}

	mu       sync.Mutex
	changed  sync.Cond
	sender   sender
	receiver receiver
	told     ack // the last ack sent
	heard    ack // the latest received

	paths     []*path
	lastHeard time.Time // while there are no paths
	cut       error     // why there are none
	stripes   stripes
	sampler   sampler
	pathShare share
	pathLimit int // at a server

	readDeadline, writeDeadline time.Time
	err                         error // why the session ended
}

func newConn(first Path, options Options, server bool) *Conn {
	memory := share{budget: options.Memory, peer: options.Peer}
	c := &Conn{
		options: options, server: server, local: first.Conn.LocalAddr(), remote: first.Conn.RemoteAddr(),
		wake: wake.New(), done: make(chan struct{}), lastHeard: time.Now(),
		sender:    sender{memory: memory, window: minWindow, limit: minWindow},
		receiver:  receiver{memory: memory, window: minWindow},
		stripes:   stripes{want: 1, most: options.MaxPaths},
		pathShare: share{budget: options.Paths, peer: options.Peer}, pathLimit: 1,
	}
	c.changed.L = &c.mu
	return c
}

// Read returns what arrived before the peer closed the session, and then io.EOF.
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.receiver.ready) == 0 {
		if c.heard.end == c.receiver.next+1 {
			return 0, io.EOF
		}
		if err := c.wait(c.readDeadline); err != nil {
			return 0, err
		}
	}
	n := c.receiver.take(p)
	if c.owesAck(c.state()) {
		c.changed.Broadcast()
	}
	return n, nil
}

// Write blocks while the session holds all that it may.
func (c *Conn) Write(p []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.err == nil {
		if taken := c.sender.write(p[n:]); taken > 0 {
			n += taken
			c.sender.resize(time.Now())
			c.sampler.wakeFor(c)
			c.changed.Broadcast()
		} else if n < len(p) {
			err = c.wait(c.writeDeadline)
		}
		if n == len(p) || err != nil {
			return n, err
		}
	}
	return n, c.err
}

// CloseWrite has the peer read io.EOF after all that was written. Nothing more may be written.
func (c *Conn) CloseWrite() {
	c.change(func() { c.sender.end = c.sender.first + uint64(len(c.sender.segments)) + 1 })
}

// wait returns after any change, or with an error if the session or the deadline is over.
func (c *Conn) wait(deadline time.Time) error {
	if c.err != nil {
		return c.err
	}
	if !deadline.IsZero() {
		left := time.Until(deadline)
		if left <= 0 {
			return os.ErrDeadlineExceeded
		}
		defer time.AfterFunc(left, func() { c.change(func() {}) }).Stop()
	}
	c.changed.Wait()
	return nil
}

func (c *Conn) change(apply func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	apply()
	c.changed.Broadcast()
}

// Close ends the session without blocking, and discards what the peer does not have yet: a link that has
// lost its lease must deliver nothing later.
func (c *Conn) Close() error {
	c.change(func() { c.end(net.ErrClosed) })
	return nil
}

// end is called with the mutex held. The first cause is the one kept.
func (c *Conn) end(cause error) {
	if c.err != nil {
		return
	}
	c.err = cause
	c.sender.memory.resize(0, 0)
	c.receiver.memory.resize(0, 0)
	c.pathShare.resize(0, 0)
	c.receiver.early = nil
	c.receiver.ready = nil // a reader must hear at once that its connection, and any lease on it, is gone
	close(c.done)
	c.changed.Broadcast()
}

// Done is closed when the session has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Cut returns why the session has no connection, while it waits to resume. Otherwise it returns nil.
func (c *Conn) Cut() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.paths) > 0 || c.err != nil {
		return nil
	}
	return c.cut
}

// Unsent returns how many of the bytes written the peer is not known to have.
func (c *Conn) Unsent() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sender.bytes()
}

// Stats returns what the kernel knows of the session's connections, taken together.
func (c *Conn) Stats() tcp.Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sampler.sample(c.paths)
	return c.sampler.total
}

func (c *Conn) LocalAddr() net.Addr  { return c.local }
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *Conn) SetReadDeadline(t time.Time) error {
	c.change(func() { c.readDeadline = t })
	return nil
}

func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.change(func() { c.writeDeadline = t })
	return nil
}
