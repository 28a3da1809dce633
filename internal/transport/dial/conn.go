package dial

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/transport/tcp"
)

// Conn is a connection to a broker. Close never blocks, and releases Read and Write.
//
// TLS 1.3 refuses a client certificate only after the handshake, so the error of the first Read can be
// an *Error too.
type Conn interface {
	transport
	// Sent counts the bytes that have crossed: those written, less those that the kernel still holds where
	// it says. While Sent rises, the line is slow and not dead.
	Sent() int64
	// Received counts the bytes read.
	Received() int64
}

// transport is a direct or a relayed connection.
type transport interface {
	net.Conn
	// Compress says that authentication is over. Through a relay, what is written before it is never
	// compressed, so that the size of a message on the wire says nothing about a password.
	Compress()
	// Private runs a later exchange of credentials, and keeps all that is written meanwhile out of the
	// compression. The credentials must have reached Write by the time that exchange returns.
	Private(exchange func() error) error
	// Outlasts is how long a cut may last before the connection ends. It is 0 for one that any silence of
	// two heartbeats ends, which the caller must then detect itself.
	Outlasts() time.Duration
	// Cut returns why a connection through a relay waits to resume, or nil if it does not.
	Cut() error
	// ExpectHeartbeats lets a direct connection read the peer's heartbeats, which have this size, only once in a period.
	ExpectHeartbeats(size int, period time.Duration)
	// Gather lets a direct connection wait some milliseconds for more to read, or stops that.
	Gather(allowed bool)
	// Stats returns the kernel's figures.
	Stats() tcp.Stats
	// unsent is the number of bytes that the kernel has yet to get across, or 0 where it does not say.
	unsent() int
}

// countingConn makes a Conn of a transport.
type countingConn struct {
	transport
	written, read atomic.Int64
}

func (c *countingConn) Sent() int64     { return c.written.Load() - int64(c.unsent()) }
func (c *countingConn) Received() int64 { return c.read.Load() }

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.transport.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func (c *countingConn) Write(p []byte) (int, error) {
	n, err := c.transport.Write(p)
	c.written.Add(int64(n))
	return n, err
}

// directConn is a socket, and TLS over it if the address asks for that.
type directConn struct {
	net.Conn
	socket   tcp.Socket
	dozer    *tcp.Dozer // beneath any TLS
	overhead int        // the bytes that TLS adds to a short write
	address  string
}

// recordOverhead is that of TLS 1.3. With an earlier version, heartbeats are not recognised and so are read at once.
const recordOverhead = 22

func (c *directConn) ExpectHeartbeats(size int, period time.Duration) {
	c.dozer.Expect(size+c.overhead, period)
}

func (c *directConn) Gather(allowed bool) { c.dozer.Gather(allowed) }

func (c *directConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	switch {
	case err == nil:
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.socket.DiscardOnClose()
	case alertOf(err) != nil:
		err = explain(c.address, err)
	}
	return n, err
}

// Close skips TLS's close_notify, which would wait for a peer that is not reading. Both broker protocols
// have a closing handshake of their own.
func (c *directConn) Close() error { return c.socket.Close() }

func (*directConn) Compress() {}

func (*directConn) Private(exchange func() error) error { return exchange() }

func (*directConn) Outlasts() time.Duration { return 0 }

func (*directConn) Cut() error { return nil }

func (c *directConn) Stats() tcp.Stats { return c.socket.Stats() }

func (c *directConn) unsent() int { return c.socket.Unsent() }
