package amqp10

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
	"github.com/wanbridge/wanbridge/internal/wake"
)

const (
	// maxUnwritten is how much may wait for the network before Write does.
	maxUnwritten = 256 << 10
	// lingerTime lets the last frames leave before a close, and the library act on those that came before a peer's.
	lingerTime = 200 * time.Millisecond
)

var (
	errClosed = errors.New("the connection is closed")
	errHungUp = errors.New("the other end hung up")
)

// socket is what the client library reads and writes. It ignores the library's deadlines: a broker that
// stops reading is slow and not dead, and the time that the filter waits for memory is no silence.
type socket struct {
	dial.Conn
	silence time.Duration
	filter  frameFilter

	life  context.Context // ends when the socket is closed
	end   context.CancelFunc
	first atomic.Pointer[error] // the cause

	mu        sync.Mutex
	unwritten []byte
	flushing  bool
	wroteAt   time.Time // when a frame other than a heartbeat last left; zero while one is leaving
	flushed   wake.Signal
}

func newSocket(conn dial.Conn, silence time.Duration, onMessage func(raw []byte, closed <-chan struct{})) *socket {
	s := &socket{Conn: conn, silence: silence, flushed: wake.New()}
	s.life, s.end = context.WithCancel(context.Background())
	s.filter.in, s.filter.onEnd = bufio.NewReaderSize(network{s}, maxFrameSize), s.failSoon
	s.filter.onMessage = func(raw []byte) {
		if onMessage != nil {
			onMessage(raw, s.life.Done())
		}
	}
	return s
}

func (*socket) SetDeadline(time.Time) error      { return nil }
func (*socket) SetReadDeadline(time.Time) error  { return nil }
func (*socket) SetWriteDeadline(time.Time) error { return nil }

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.filter.Read(p)
	return n, s.check(err)
}

// network is the side of a socket that the filter reads.
type network struct{ s *socket }

func (n network) Read(p []byte) (int, error) {
	_ = n.s.Conn.SetReadDeadline(time.Now().Add(n.s.silence)) // fails only where Read will
	return n.s.Conn.Read(p)
}

// Write gathers frames while an earlier write is under way, since the library writes each by itself.
func (s *socket) Write(p []byte) (int, error) {
	s.await(func() bool { return len(s.unwritten) < maxUnwritten }, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return 0, s.cause()
	}
	if s.unwritten = append(s.unwritten, p...); !s.flushing {
		s.flushing = true
		go s.flush()
	}
	return len(p), nil
}

func (s *socket) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.flushed.Send()
	for spare := []byte(nil); len(s.unwritten) > 0; {
		batch := s.unwritten
		s.unwritten = spare[:0]
		if len(batch) > frameHeaderSize {
			s.wroteAt = time.Time{}
		}
		s.mu.Unlock()
		s.flushed.Send()
		_, err := s.Conn.Write(batch)
		_ = s.check(err) // the next Read or Write reports it
		s.mu.Lock()
		if spare = batch; s.wroteAt.IsZero() {
			s.wroteAt = time.Now()
		}
	}
	s.flushing = false
}

// await returns once done, which is called with the lock held, or at the timeout, or when the socket is closed.
func (s *socket) await(done func() bool, timeout <-chan time.Time) {
	for {
		s.mu.Lock()
		finished := done()
		s.mu.Unlock()
		if finished {
			return
		}
		select {
		case <-s.flushed:
		case <-timeout:
			return
		case <-s.life.Done():
			return
		}
	}
}

// idleFor is the time for which there has been nothing to write but heartbeats.
func (s *socket) idleFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wroteAt.IsZero() {
		return 0
	}
	return time.Since(s.wroteAt)
}

func (s *socket) Close() error {
	s.await(func() bool { return !s.flushing }, time.After(lingerTime))
	s.fail(errClosed)
	return nil
}

// fail closes the socket, which releases whoever is stuck on it. The first cause is the one kept.
func (s *socket) fail(cause error) {
	s.first.CompareAndSwap(nil, &cause)
	s.end()
	_ = s.Conn.Close()
}

// failSoon is fail for a peer that has ended the connection, or its one session or link.
func (s *socket) failSoon(cause error) {
	if s.first.CompareAndSwap(nil, &cause) {
		time.AfterFunc(lingerTime, func() { s.fail(cause) })
	}
}

// cause is nil while nothing has ended the socket.
func (s *socket) cause() error {
	if first := s.first.Load(); first != nil {
		return *first
	}
	return nil
}

func (s *socket) check(err error) error {
	switch {
	case err == nil:
	case fault.Remedy(err) != "":
		s.fail(err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		s.fail(fault.With(fmt.Errorf("nothing heard for %v, which is the idle timeout", s.silence),
			"Check the network path to the broker, or raise the cluster's heartbeat."))
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		s.fail(errHungUp)
	default:
		s.fail(err)
	}
	return err
}
