// Package stream speaks the part of RabbitMQ's stream protocol that a link needs. It works on a
// connection that it is given, passes messages on as bytes, and never reconnects.
package stream

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// callTimeout is the broker's own limit on creating a stream, the slowest thing asked of it here.
	callTimeout = 20 * time.Second
	// farewellTimeout allows a round trip on any line that is worth an orderly close.
	farewellTimeout = time.Second
	// leaveTimeout is enough for a write to a socket that has room.
	leaveTimeout = 10 * time.Millisecond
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
	tuned   chan *fields

	silence    atomic.Int64 // how long a read may wait
	heartbeats atomic.Int64
	inChunk    atomic.Bool // a chunk is arriving, or being handled

	mu        sync.Mutex
	lastCall  uint32
	calls     map[uint32]chan *fields
	onChunk   func(Chunk)
	onConfirm func(id uint64)
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Context ends with the connection.
func (c *Conn) Context() context.Context { return c.life }

// Err says why the connection ended, or is nil.
func (c *Conn) Err() error { return context.Cause(c.life) }

// Sent counts the bytes that have crossed.
func (c *Conn) Sent() int64 { return c.socket.Sent() }

// Heartbeats counts those received. A broker sends them only while it has nothing else to say.
func (c *Conn) Heartbeats() int64 { return c.heartbeats.Load() }

// Close says goodbye, waiting a second at most, and drops the connection.
func (c *Conn) Close() {
	timer := time.AfterFunc(farewellTimeout, func() { _ = c.fail(ErrClosed) })
	defer timer.Stop()
	_, _ = c.call(context.Background(), farewell())
	c.Drop()
}

// Leave says goodbye without waiting for the answer, or for more than a moment to be heard.
func (c *Conn) Leave() {
	timer := time.AfterFunc(leaveTimeout, func() { _ = c.fail(ErrClosed) })
	defer timer.Stop()
	_ = c.send(farewell().sealed())
	c.Drop()
}

func farewell() frame { return request(cmdClose).u16(uint16(codeOK)).text("OK") }

// Drop closes the socket, which releases every call, and waits for the handlers to return.
func (c *Conn) Drop() {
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
			// The reader is about to learn the broker's reason, if it gave one.
			select {
			case <-c.Done():
			case <-time.After(farewellTimeout):
			}
			return c.fail(err)
		}
	}
	return nil
}

// request starts a frame that has an answer. Call fills in its correlation id.
func request(c command) frame { return newFrame(c).u32(0) }

// call returns the answer to a request. One that is abandoned ends the connection, since nothing then
// says what state the broker is in.
func (c *Conn) call(ctx context.Context, f frame) (*fields, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, fmt.Errorf("the broker gave no answer in %v", callTimeout))
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = c.fail(context.Cause(ctx)) })()

	answer := make(chan *fields, 1)
	c.mu.Lock()
	c.lastCall++
	c.calls[c.lastCall] = answer
	binary.BigEndian.PutUint32(f[8:], c.lastCall)
	c.mu.Unlock()
	if err := c.send(f.sealed()); err != nil {
		return nil, err
	}
	return c.await(answer)
}

// await prefers an answer to the end of the connection: a broker hangs up straight after a refusal.
func (c *Conn) await(answer <-chan *fields) (*fields, error) {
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

// ask is call for an answer that starts with a response code.
func (c *Conn) ask(ctx context.Context, f frame) (*fields, error) {
	answer, err := c.call(ctx, f)
	if err != nil {
		return nil, err
	}
	return answer, answer.code()
}

func (c *Conn) beat(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-c.Done():
			return
		case <-ticker.C:
			_ = c.send(newFrame(cmdHeartbeat).sealed())
		}
	}
}

// patient reads the socket with a deadline on each read, so a large frame on a slow line is no silence.
type patient struct{ *Conn }

func (c patient) Read(p []byte) (int, error) {
	silence := time.Duration(c.silence.Load())
	_ = c.socket.SetReadDeadline(time.Now().Add(silence)) // fails only on a closed socket, as Read will
	n, err := c.socket.Read(p)
	if c.options.Received != nil {
		c.options.Received.Add(int64(n))
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("nothing was heard from the broker for %v", silence)
	case errors.Is(err, io.EOF):
		err = errors.New("the broker hung up")
	}
	return n, err
}

func (c *Conn) read() error {
	in := bufio.NewReaderSize(patient{c}, ioStep)
	var head [8]byte
	for {
		if _, err := io.ReadFull(in, head[:]); err != nil {
			return err
		}
		size, key := int64(binary.BigEndian.Uint32(head[:]))-4, command(binary.BigEndian.Uint16(head[4:]))
		switch {
		case key == cmdDeliver && size > c.options.MaxChunk:
			return fmt.Errorf("%w: %d bytes, with a limit of %d", ErrChunkTooLarge, size, c.options.MaxChunk)
		case size < 0, key != cmdDeliver && size > maxReply:
			return ErrProtocol
		}
		c.inChunk.Store(key == cmdDeliver)
		body := make([]byte, size)
		if _, err := io.ReadFull(in, body); err != nil {
			return err
		}
		if err := c.dispatch(key, &fields{rest: body}); err != nil {
			return err
		}
		c.inChunk.Store(false)
	}
}

func (c *Conn) dispatch(key command, f *fields) error {
	c.mu.Lock()
	onChunk, onConfirm := c.onChunk, c.onConfirm
	c.mu.Unlock()
	switch {
	case key == cmdHeartbeat:
		c.heartbeats.Add(1)
	case key == cmdDeliver && onChunk != nil:
		f.u8()
		chunk, err := parseChunk(f)
		if err != nil {
			return err
		}
		onChunk(chunk)
	case key == cmdPublishConfirm && onConfirm != nil:
		f.u8()
		var highest uint64
		for range f.each {
			highest = max(highest, f.u64())
		}
		if f.err == nil {
			onConfirm(highest)
		}
	case key == cmdPublishError:
		f.take(1 + 4 + 8)
		return fmt.Errorf("the broker did not store a message: %w", Code(f.u16()))
	case key == cmdMetadataUpdate:
		f.u16()
		return fmt.Errorf("stream %q was deleted, or lost a member: %w", f.text(), ErrUnavailable)
	case key == cmdClose:
		f.u32()
		code := Code(f.u16())
		return fmt.Errorf("the broker closed the connection: %w (%s)", code, f.text())
	case key == cmdCredit|response:
		return fmt.Errorf("the broker ended the subscription: %w", Code(f.u16()))
	case key&^response == cmdTune && len(c.tuned) == 0:
		c.tuned <- f
	case key&response != 0, key == cmdPartitions, key == cmdRoute: // RabbitMQ 3.10 does not mark those two as answers
		return c.answer(f)
	default:
		return ErrProtocol
	}
	return f.err
}

func (c *Conn) answer(f *fields) error {
	id := f.u32()
	c.mu.Lock()
	defer c.mu.Unlock()
	caller, ok := c.calls[id]
	if !ok {
		return ErrProtocol
	}
	delete(c.calls, id)
	caller <- f
	return nil
}
