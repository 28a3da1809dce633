package session

import (
	"io"
	"time"
)

// ackEvery is the cost that is read between acks on a single connection, unless they can
// ride with data. It is a quarter of the smallest window, so a sender never waits for one.
const ackEvery = minWindow / 4

// state is what the next ack would say.
func (c *Conn) state() ack {
	paths := c.stripes.want
	if c.server {
		paths = c.pathLimit
	}
	return ack{
		serial: c.told.serial, received: c.receiver.next, read: c.receiver.read,
		window: uint64(c.receiver.window), want: uint64(c.sender.window), paths: uint64(paths), end: c.sender.end,
	}
}

// owesAck reports whether the peer needs to hear of the state at once.
func (c *Conn) owesAck(state ack) bool {
	told := c.told
	if len(c.paths) > 1 && state.received != told.received {
		return true // or the peer would take the segments for overdue
	}
	return state.read-told.read >= ackEvery ||
		state.window != told.window || state.want != told.want || state.paths != told.paths || state.end != told.end
}

// receive acts on a frame. An error ends its connection.
func (c *Conn) receive(p *path, f frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.heard = time.Now()
	defer c.changed.Broadcast()
	switch {
	case f.kind == kindClose:
		unread := c.receiver.ready
		c.end(io.EOF)
		c.receiver.ready = unread // it may hold the broker's reason for closing
		return io.EOF
	case c.err != nil: // the session has ended, and waits only for the peer to hang up
	case f.kind == kindAck:
		return c.receiveAck(f.ack)
	case !c.receiver.add(f.number, f.payload):
		return errNoRoom
	}
	return nil
}

func (c *Conn) receiveAck(a ack) error {
	if a.serial <= c.heard.serial {
		return nil
	}
	if err := c.sender.acknowledge(a.received); err != nil {
		return err
	}
	before := c.heard
	c.heard, c.sender.limit = a, a.read+a.window
	if a.want != before.want {
		c.receiver.resize(a.want)
	}
	if a.paths != before.paths {
		c.wake.Send()
	}
	return nil
}
