package amqp091

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

// bufferSize makes one system call serve dozens of messages; the library's own buffers are 4 KiB.
const bufferSize = 64 << 10

var errHungUp = errors.New("the other end hung up")

// Only a connection in the middle of a batch holds a write buffer.
var writeBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, bufferSize) }}

// socket is what the client library reads and writes. It has no SetReadDeadline, because the
// library's deadline moves once per frame and so takes a slow line for a dead one.
type socket struct {
	conn      dial.Conn
	silence   atomic.Int64 // the time.Duration after which the broker is given up
	intake    intake
	frameSize atomic.Int64 // 0 during the handshake

	consumers  consumers
	publishing atomic.Pointer[PublishingChannel] // nil while there is none

	writeMu    sync.Mutex
	frameEnded sync.Cond // the library has written the rest of a frame
	heartbeats heartbeats
	buffer     *bufio.Writer  // nil outside a batch
	unwrapper  *bindUnwrapper // nil unless the connection binds

	life context.Context // ends, with the cause, when the socket is closed
	end  context.CancelCauseFunc
}

func newSocket(conn dial.Conn, heartbeat time.Duration, limiter *InflightLimiter) *socket {
	s := &socket{conn: conn}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.silence.Store(int64(silenceFor(heartbeat)))
	s.heartbeats.frames.left = protocolHeaderLength
	s.frameEnded.L, s.consumers.byTag = &s.writeMu, map[string]*consumer{}
	size := 2 * longestMethod
	if limiter != nil {
		size = bufferSize
	}
	s.intake = intake{in: bufio.NewReaderSize(rawSocket{s}, size), socket: s, limiter: limiter}
	return s
}

// silenceFor returns the longest that a live broker is silent: it sends something in every heartbeat interval.
func silenceFor(heartbeat time.Duration) time.Duration {
	if heartbeat == 0 {
		return 100 * 365 * 24 * time.Hour // the broker has heartbeats switched off
	}
	return 2*heartbeat + time.Second
}

// allowSilence applies to a Read that is under way too.
func (s *socket) allowSilence(silence time.Duration) {
	s.silence.Store(int64(silence))
	s.renewDeadline()
}

func (s *socket) renewDeadline() {
	_ = s.conn.SetReadDeadline(time.Now().Add(time.Duration(s.silence.Load()))) // fails only where Read will
}

func (s *socket) Read(p []byte) (int, error) { return s.intake.Read(p) }

// Write never fails. A failure closes the socket, and the library hears of it by reading: it would
// otherwise shut down on a second goroutine, and can then send on a closed channel and panic.
func (s *socket) Write(p []byte) (int, error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	p, tuned := s.heartbeats.note(p)
	if tuned {
		time.AfterFunc(time.Until(s.heartbeats.due()), s.beat)
		s.conn.ExpectHeartbeats(len(heartbeatFrame), s.heartbeats.period)
	}
	s.write(p)
	s.frameEnded.Broadcast()
	return len(p), nil
}

// writeFrames sends whole frames, between those of the library.
func (s *socket) writeFrames(parts ...[]byte) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	for !s.heartbeats.frames.between() {
		s.frameEnded.Wait()
	}
	for _, part := range parts {
		s.write(part)
	}
}

// write is called with writeMu held.
func (s *socket) write(p []byte) {
	switch {
	case s.buffer != nil:
		_, _ = s.buffer.Write(p)
	case s.unwrapper != nil:
		_, _ = rawSocket{s}.Write(s.unwrapper.pass(p))
	default:
		_, _ = rawSocket{s}.Write(p)
	}
}

func (s *socket) unwrapBindings() {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if s.unwrapper == nil {
		s.unwrapper = &bindUnwrapper{}
	}
}

func (s *socket) Close() error {
	s.fail(errClosed)
	return nil
}

// batch buffers the writes made during write. Only one goroutine of a connection may use it.
func (s *socket) batch(write func()) {
	buffer, _ := writeBuffers.Get().(*bufio.Writer)
	buffer.Reset(rawSocket{s})
	s.writeMu.Lock()
	s.buffer = buffer
	s.writeMu.Unlock()

	write()

	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	_ = buffer.Flush() // a failure has closed the socket, and the reader reports it
	buffer.Reset(nil)
	writeBuffers.Put(buffer)
	s.buffer = nil
}

func (s *socket) flush() {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if s.buffer != nil {
		_ = s.buffer.Flush() // as in batch
	}
}

// fail closes the socket, which releases whoever is stuck on it. The first cause is the one kept.
func (s *socket) fail(cause error) {
	if s.life.Err() == nil {
		s.end(cause)
		_ = s.conn.Close()
	}
}

func (s *socket) cause() error { return context.Cause(s.life) }

// rawSocket is the network side of a socket: it counts bytes, and closes the socket on an error.
type rawSocket struct{ s *socket }

func (w rawSocket) Read(p []byte) (int, error) {
	w.s.renewDeadline()
	n, err := w.s.conn.Read(p)
	return n, w.check(err)
}

// Write has no deadline: a broker with an alarm stops reading for as long as it likes, and a dead
// one is noticed by Read. It is called with writeMu held.
func (w rawSocket) Write(p []byte) (int, error) {
	n, err := w.s.conn.Write(p)
	w.s.heartbeats.sentAt = time.Now()
	return n, w.check(err)
}

// check closes the socket before the library hears of an error, since its shutdown waits for writers.
func (w rawSocket) check(err error) error {
	switch {
	case err == nil:
	case fault.Remedy(err) != "":
		w.s.fail(err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		w.s.fail(fault.With(fmt.Errorf("nothing heard for %v", time.Duration(w.s.silence.Load())), "Check the network path to the broker."))
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		w.s.fail(errHungUp)
	default:
		w.s.fail(err)
	}
	return err
}
