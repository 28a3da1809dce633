package wan

import (
	"net"
	"sync"
)

// socketBuffer stops the kernel from growing a receive buffer to megabytes, which would be a
// second, hidden queue before the bottleneck.
const socketBuffer = 128 << 10

// connection is a client's socket joined to a server's by a pipe in each direction.
type connection [2]*pipe

func newConnection(line *Line, client, server *net.TCPConn) *connection {
	_ = client.SetReadBuffer(socketBuffer)
	_ = server.SetReadBuffer(socketBuffer)
	return &connection{Out: newPipe(line, Out, client, server), Back: newPipe(line, Back, server, client)}
}

func (c *connection) run() {
	var reading, writing sync.WaitGroup
	for _, p := range c {
		reading.Go(p.read)
		writing.Go(p.write)
	}
	writing.Wait()
	for _, p := range c {
		_ = p.from.Close()
		p.stop()
	}
	reading.Wait()
}

func (c *connection) reset() {
	for _, p := range c {
		p.stop()
	}
	for _, p := range c {
		abort(p.from)
	}
}

func (c *connection) silence(silent bool, directions []Direction) {
	for _, direction := range directions {
		p := c[direction]
		p.update(func() { p.silent = silent })
	}
}

// abort closes a socket with a TCP reset.
func abort(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}
