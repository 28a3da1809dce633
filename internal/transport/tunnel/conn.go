package tunnel

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

// Conn carries a service's bytes once the relay has accepted the request. Closing and deadlines are
// those of the connection beneath.
type Conn struct {
	net.Conn

	compressing atomic.Bool
	private     atomic.Int32 // exchanges of credentials under way

	readMu  sync.Mutex
	reader  reader
	writeMu sync.Mutex
	writer  writer
}

// NewConn frames what passes over conn. It compresses nothing until Compress is called.
func NewConn(conn net.Conn, meter Meter) *Conn {
	return &Conn{Conn: conn, reader: reader{from: conn, meter: meter.received}, writer: writer{to: conn, meter: meter.sent}}
}

// Compress compresses what is written from now on.
func (c *Conn) Compress() { c.compressing.Store(true) }

// Private keeps all that is written while exchange runs out of the compressor and its history.
func (c *Conn) Private(exchange func() error) error {
	c.private.Add(1)
	defer c.private.Add(-1)
	return exchange()
}

func (c *Conn) Read(p []byte) (int, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	return c.reader.read(p)
}

func (c *Conn) Write(p []byte) (n int, err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	mayCompress := c.compressing.Load() && c.private.Load() == 0
	for chunk := range slices.Chunk(p, Chunk) {
		if err := c.writer.write(chunk, mayCompress); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}
