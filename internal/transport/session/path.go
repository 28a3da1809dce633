package session

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/transport/tcp"
)

const (
	// batch is what a session's only connection takes for one write: two of TLS's largest records.
	batch = 32 << 10
	// stripedUnsent is about one packet.
	stripedUnsent = 2 << 10
	// closeTimeout is how long a peer has to hear that the session is over, and hang up.
	closeTimeout = time.Second
)

// Path is a connection that carries a session: TLS over a socket.
type Path struct {
	Conn   net.Conn
	Socket tcp.Socket
}

// A path is a Path with the session's notes on it, which the session's mutex guards.
type path struct {
	Path
	gone   bool
	ping   bool // an ack is to be sent, so that the peer hears something
	wrote  bool // since the last round of pings
	heard  time.Time
	unsent int       // the most that its kernel is to hold
	stats  tcp.Stats // at the last sample
}

var errNoRoom = errors.New("the peer sent more than its window")

// Carry uses a connection for the session until either of them ends, and then closes it.
func (c *Conn) Carry(conn Path) { c.carry(c.attach(conn)) }

func (c *Conn) attach(conn Path) *path {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &path{Path: conn, ping: true, heard: time.Now()}
	c.paths = append(c.paths, p)
	if c.err != nil {
		c.drop(p, nil)
	}
	// A client may give up a connection, and join with another, before this end has missed it.
	if c.server && len(c.paths) > c.pathLimit {
		c.drop(slices.MinFunc(c.paths, func(a, b *path) int { return a.heard.Compare(b.heard) }), nil)
	}
	c.changed.Broadcast()
	return p
}

func (c *Conn) carry(p *path) {
	written := make(chan struct{})
	go func() {
		defer close(written)
		c.writePath(p)
	}()
	err := c.readPath(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("nothing heard for %v", c.options.silence())
	}
	c.mu.Lock()
	if errors.Is(err, ErrCorrupt) {
		c.end(err)
	}
	c.drop(p, err)
	c.mu.Unlock()
	<-written
}

// drop resets a connection, and has the others carry what it may not have delivered.
func (c *Conn) drop(p *path, cause error) {
	if p.gone {
		return
	}
	p.gone = true
	p.Socket.Reset()
	c.paths = slices.DeleteFunc(c.paths, func(other *path) bool { return other == p })
	c.sender.resend(func(s *segment) bool { return s.path == p })
	for _, other := range c.paths {
		other.ping = true // the last ack may have been lost with p
	}
	switch len(c.paths) {
	case 0:
		c.lastHeard, c.cut = p.heard, cause
	case 1:
		c.sender.cancelResends(c.paths[0])
	}
	c.changed.Broadcast()
	c.wake.Send()
}

func (c *Conn) readPath(p *path) error {
	in := bufio.NewReader(watchedReader{p.Conn, c.options.silence()})
	for {
		f, err := readFrame(in)
		if err != nil {
			return err
		}
		if err := c.receive(p, f); err != nil {
			return err
		}
	}
}

// A watchedReader fails once its connection has been silent for too long.
type watchedReader struct {
	conn    net.Conn
	silence time.Duration
}

func (r watchedReader) Read(p []byte) (int, error) {
	_ = r.conn.SetReadDeadline(time.Now().Add(r.silence)) // fails only where Read will
	return r.conn.Read(p)
}

// writePath has no deadline, since the reader finds a dead connection. A failure is the reader's to
// report too: it may still have the peer's last frames to read.
func (c *Conn) writePath(p *path) {
	for {
		frames, last := c.awaitFrames(p)
		if len(frames) == 0 {
			return
		}
		if _, err := p.Conn.Write(frames); err != nil || last {
			return
		}
	}
}

// awaitFrames returns the next write of a connection, or nothing if it is gone.
func (c *Conn) awaitFrames(p *path) (frames []byte, last bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; !p.gone; c.changed.Wait() {
		if c.err != nil {
			return []byte{kindClose}, true
		}
		if frames = c.frames(p); len(frames) > 0 {
			p.wrote = true
			c.changed.Broadcast()
			break
		}
	}
	return frames, false
}

func (c *Conn) frames(p *path) (frames []byte) {
	// Each of several connections takes one segment, and only when its kernel has sent the one before.
	// A connection that meets a loss then holds up little, and the others take more.
	// A lone one takes more, but not so much that an ack would wait behind it for seconds.
	room, unsent := batch, 2*batch
	if len(c.paths) > 1 {
		room, unsent = 1, stripedUnsent
	}
	if unsent != p.unsent {
		p.unsent = unsent
		p.Socket.LimitUnsent(unsent)
	}
	for now := time.Now(); len(frames) < room; {
		number, payload := c.sender.next(p, now)
		if payload == nil {
			break
		}
		if frames == nil {
			frames = make([]byte, 0, min(c.sender.held(), room+maxPayload)+overhead)
		}
		frames = appendData(frames, number, payload)
	}
	if state := c.state(); p.ping || c.owesAck(state) || (len(frames) > 0 && state != c.told) {
		state.serial++
		c.told, p.ping = state, false
		frames = appendAck(frames, state)
	}
	return frames
}
