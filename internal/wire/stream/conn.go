// Package stream speaks the part of RabbitMQ's stream protocol that a link needs. It works on a
// connection that it is given, passes messages on as bytes, and never reconnects.
package stream

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/transport/tcp"
)

const (
	// callTimeout is the broker's own limit on creating a stream, the slowest thing asked of it here.
	callTimeout = 20 * time.Second
	// closeTimeout allows a round trip on any line that is worth an orderly close.
	closeTimeout = time.Second
	// noWaitTimeout is enough for a write to a socket that has room.
	noWaitTimeout = 10 * time.Millisecond
	// maxReply is far above any frame but a chunk: 50,000 confirms, the broker's whole credit, take 400 kB.
	maxReply = 4 << 20
	// ioStep keeps system calls few, and Sent moving on a slow line.
	ioStep = 128 << 10
)

// ErrClosed is the error of a connection that was closed on this side.
var ErrClosed = errors.New("the connection is closed")

// Socket is a connection to a broker that counts what it has sent, as the dialer's do.
type Socket interface {
	net.Conn
	Sent() int64
	Stats() tcp.Stats
}

// Conn is an open connection. Any goroutine may use it.
type Conn struct {
	Broker Broker

	socket  Socket
	options Options
	writing sync.Mutex
	workers sync.WaitGroup
	life    context.Context
	end     context.CancelCauseFunc
	tuned   chan *decoder

	readTimeout atomic.Int64
	heartbeats  atomic.Int64
	inChunk     atomic.Bool // a chunk is arriving, or being handled

	mu        sync.Mutex
	lastCall  uint32
	calls     map[uint32]chan *decoder
	onChunk   func(Chunk)
	onConfirm func(id uint64)
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Context ends with the connection.
func (c *Conn) Context() context.Context { return c.life }

// Err says why the connection ended, or is nil.
func (c *Conn) Err() error { return context.Cause(c.life) }

// LineStats returns the kernel's figures for the connection.
func (c *Conn) LineStats() tcp.Stats { return c.socket.Stats() }

// Sent counts the bytes that have crossed.
func (c *Conn) Sent() int64 { return c.socket.Sent() }

// Heartbeats counts those received. A broker sends them only while it has nothing else to say.
func (c *Conn) Heartbeats() int64 { return c.heartbeats.Load() }

// Close sends the close command, waits a second at most for the answer, and closes the socket.
func (c *Conn) Close() {
	timer := time.AfterFunc(closeTimeout, func() { _ = c.fail(ErrClosed) })
	defer timer.Stop()
	_, _ = c.call(context.Background(), closeRequest())
	c.Abort()
}

// CloseNoWait is Close without the wait for the answer. It waits only a moment for the command to be written.
func (c *Conn) CloseNoWait() {
	timer := time.AfterFunc(noWaitTimeout, func() { _ = c.fail(ErrClosed) })
	defer timer.Stop()
	_ = c.send(closeRequest().sized())
	c.Abort()
}

func closeRequest() frame { return request(cmdClose).u16(uint16(codeOK)).text("OK") }

// Abort closes the socket, which releases every call, and waits for the handlers to return.
func (c *Conn) Abort() {
	_ = c.fail(ErrClosed)
	c.workers.Wait()
}

// fail ends the connection, and returns the first reason that was given.
func (c *Conn) fail(err error) error {
	c.end(err)
	_ = c.socket.Close()
	return c.Err()
}

// send writes whole frames. It blocks while the broker is not reading.
func (c *Conn) send(frames []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	for step := range slices.Chunk(frames, ioStep) {
		if _, err := c.socket.Write(step); err != nil {
			// If the broker gave a reason before it hung up, the read loop is about to find it.
			select {
			case <-c.Done():
			case <-time.After(closeTimeout):
			}
			return c.fail(err)
		}
	}
	return nil
}

// request starts a frame that has an answer. Its correlation id is filled in by call.
func request(c command) frame { return newFrame(c).u32(0) }

// call returns the answer to a request. One that is abandoned ends the connection, since nothing then
// says what state the broker is in.
func (c *Conn) call(ctx context.Context, f frame) (*decoder, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, fmt.Errorf("the broker gave no answer in %v", callTimeout))
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = c.fail(context.Cause(ctx)) })()
	return c.await(c.ask(f))
}

// ask sends a request, and returns where its answer will arrive. A failure ends the connection, which await reports.
func (c *Conn) ask(f frame) <-chan *decoder {
	answer := make(chan *decoder, 1)
	c.mu.Lock()
	c.lastCall++
	c.calls[c.lastCall] = answer
	binary.BigEndian.PutUint32(f[8:], c.lastCall)
	c.mu.Unlock()
	_ = c.send(f.sized())
	return answer
}

// await prefers an answer to the end of the connection: a broker hangs up straight after a refusal.
func (c *Conn) await(answer <-chan *decoder) (*decoder, error) {
	select {
	case f := <-answer:
		return f, nil
	case <-c.Done():
		if len(answer) > 0 {
			return <-answer, nil
		}
		return nil, c.Err()
	}
}

// callOK is call for an answer that starts with a response code, which is an error unless it is OK.
func (c *Conn) callOK(ctx context.Context, f frame) (*decoder, error) {
	answer, err := c.call(ctx, f)
	if err != nil {
		return nil, err
	}
	return answer, answer.code()
}

func (c *Conn) sendHeartbeats(interval time.Duration) {
	for backoff.Sleep(c.life, interval) {
		_ = c.send(newFrame(cmdHeartbeat).sized())
	}
}
