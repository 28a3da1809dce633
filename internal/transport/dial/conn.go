package dial

import (
	"errors"
	"net"
	"os"
)

// Conn is a connection to a broker. Close never blocks, and releases Read and Write.
//
// TLS 1.3 refuses a client certificate only after the handshake, so the error of the first Read can be
// an *Error too.
type Conn interface {
	net.Conn
	// Compress says that authentication is over. Through a relay, what is written before it is never
	// compressed, so that the size of a message on the wire says nothing about a password.
	Compress()
	// Private runs a later exchange of credentials, and keeps all that is written meanwhile out of the
	// compression. The credentials must have reached Write by the time that exchange returns.
	Private(exchange func() error) error
	// Unsent is the number of bytes that the kernel has yet to get across, or 0 where it does not say.
	// While it falls, the line is slow and not dead.
	Unsent() int
}

// direct is a socket, and TLS over it if the address asks for that.
type direct struct {
	net.Conn
	socket  net.Conn
	address string
}

func (c *direct) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	switch {
	case err == nil:
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.discardOnClose()
	case alertOf(err) != nil:
		err = explain(c.address, err)
	}
	return n, err
}

// discardOnClose is for a peer that has gone silent. A kernel goes on sending for a closed socket, so once
// the path healed, messages would arrive that the link has since sent again, or rejected as expired.
func (c *direct) discardOnClose() {
	if socket, ok := c.socket.(*net.TCPConn); ok {
		_ = socket.SetLinger(0) // fails only on a closed socket
	}
}

// Close skips TLS's farewell, which would wait for a peer that is not reading. Both broker protocols
// have a farewell of their own.
func (c *direct) Close() error { return c.socket.Close() }

func (*direct) Compress() {}

func (*direct) Private(exchange func() error) error { return exchange() }
