// Package amqp091 opens AMQP 0-9-1 connections that cannot hang, and cannot be killed or flooded by
// what the broker delivers.
//
// The client library has no timeouts on its calls, deadlocks behind a blocked broker, and buffers
// deliveries without limit. This package prevents all three in the socket that it gives the library.
// That socket also reads and writes the messages of a link itself, in half the CPU that the library would take.
package amqp091

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/tcp"
	"github.com/wanbridge/wanbridge/internal/wire"
)

const (
	// callTimeout is for a broker that sends heartbeats but no answer. It allows for the slowest
	// legitimate cause, the election of a quorum queue's leader.
	callTimeout = 30 * time.Second
	// closeTimeout covers a round trip on any WAN.
	closeTimeout = 2 * time.Second
)

var (
	errClosed   = errors.New("connection closed")
	errNoAnswer = fault.With(errors.New("the broker does not answer"),
		"Check the broker's load and log, and that most of its nodes are up.")
)

// Conn is a connection to a broker. Ending it releases every call that waits on it.
type Conn struct {
	connector *Connector
	client    *amqp.Connection
	socket    *socket
	pinger    *pinger // nil unless the heartbeats are slow
	blocked   atomic.Pointer[string]
	nudged    atomic.Pointer[func()]
	keptAlive sync.Map // the names of the queues that KeepAlive consumes

	done    chan struct{}
	err     error // set before done is closed
	workers sync.WaitGroup

	callMu sync.Mutex
	calls  *amqp.Channel

	sideMu sync.Mutex
	side   Redialer // for calls that might make the broker close this connection; see Ask
}

// watch follows the connection's notifications, which the library drops unless they are read.
func (c *Conn) watch(blocks <-chan amqp.Blocking, closes <-chan *amqp.Error) {
	defer close(c.done)
	for block := range blocks {
		if block.Active {
			c.blocked.Store(&block.Reason)
		} else {
			c.blocked.Store(nil)
		}
	}
	c.err = errClosed
	if closed := <-closes; closed != nil {
		c.err = c.Explain(closed)
		c.noteChannelLimit(c.err)
	}
}

// Name is the cluster name that the broker reports.
func (c *Conn) Name() string {
	name, _ := c.client.Properties["cluster_name"].(string)
	return name
}

func (c *Conn) Version() wire.Version {
	version, _ := c.client.Properties["version"].(string)
	return wire.Version(version)
}

// FrameSize is the largest frame allowed. A message's properties and headers must fit in one.
func (c *Conn) FrameSize() int { return c.client.Config.FrameSize }

// Blocked returns the broker's reason while it has stopped reading.
func (c *Conn) Blocked() string {
	if reason := c.blocked.Load(); reason != nil {
		return *reason
	}
	return ""
}

// Cut returns why the connection waits to resume through a relay, or nil if it does not.
func (c *Conn) Cut() error { return c.socket.conn.Cut() }

// Sent counts the bytes that have left this machine.
func (c *Conn) Sent() int64 { return c.socket.conn.Sent() }

// LineStats returns the kernel's figures for the connection.
func (c *Conn) LineStats() tcp.Stats { return c.socket.conn.Stats() }

// Received counts the bytes read.
func (c *Conn) Received() int64 { return c.socket.conn.Received() }

// GatherDeliveries lets deliveries wait some milliseconds in the socket, or stops that. A broker writes each small one
// by itself, and waking for it costs more than the rest of a link's work on the message.
func (c *Conn) GatherDeliveries(allowed bool) { c.socket.conn.Gather(allowed) }

// Batch gathers all that write sends into few writes to the network.
func (c *Conn) Batch(write func()) { c.socket.batch(write) }

// Flush sends what the Batch under way has gathered.
func (c *Conn) Flush() { c.socket.flush() }

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

func (c *Conn) Ended() bool { return c.client.IsClosed() }

// Err says why the connection ended, once it has.
func (c *Conn) Err() error {
	<-c.done
	return c.err
}

// Channel opens a channel. Use it under Guard.
func (c *Conn) Channel() (*amqp.Channel, error) {
	ch, err := c.client.Channel()
	return ch, c.Explain(err)
}

// Guard runs calls, and ends the connection if ctx ends first or the broker does not answer.
func (c *Conn) Guard(ctx context.Context, calls func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errNoAnswer)
	defer cancel()
	defer context.AfterFunc(ctx, func() { c.Abort(context.Cause(ctx)) })()
	c.pinger.add(1)
	defer c.pinger.add(-1)
	return c.Explain(calls())
}

// Call runs calls under Guard on a channel kept for the purpose, and opened again after a broker's
// error has closed it. Callers take turns, because the library does not match replies to requests.
func (c *Conn) Call(ctx context.Context, calls func(ch *amqp.Channel) error) error {
	c.callMu.Lock()
	defer c.callMu.Unlock()
	return c.Guard(ctx, func() (err error) {
		if c.calls == nil || c.calls.IsClosed() {
			if c.calls, err = c.Channel(); err != nil {
				return err
			}
		}
		return calls(c.calls)
	})
}

// Abort closes the socket without a closing handshake, for the given cause. It does not block.
func (c *Conn) Abort(cause error) { c.socket.fail(cause) }

// Close ends the connection, with a closing handshake if the broker is reading, and waits for its goroutines.
func (c *Conn) Close() {
	if c.Blocked() == "" {
		timer := time.AfterFunc(closeTimeout, func() { c.Abort(errClosed) })
		_ = c.client.Close() // however it goes, the socket is closed next
		timer.Stop()
	}
	c.Abort(errClosed)
	c.sideMu.Lock()
	c.side.Close()
	c.sideMu.Unlock()
	c.workers.Wait()
}
