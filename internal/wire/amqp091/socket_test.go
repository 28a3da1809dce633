package amqp091

import (
	"errors"
	"syscall"
	"testing"
	"time"
)

type broken struct{ closable }

func (broken) Write([]byte) (int, error) { return 0, syscall.EPIPE }

// The library can panic if a write fails while it reads.
func TestFailedWriteEndsTheSocketAndIsKeptFromTheLibrary(t *testing.T) {
	for name, around := range map[string]func(*socket, func()){
		"alone":      func(_ *socket, write func()) { write() },
		"in a batch": (*socket).batch,
	} {
		s := newSocket(broken{}, time.Second, nil)
		around(s, func() {
			for _, size := range []int{8, 2 * bufferSize} {
				if n, err := s.Write(make([]byte, size)); n != size || err != nil {
					t.Errorf("%s: wrote %d of %d bytes: %v", name, n, size, err)
				}
			}
		})
		if !errors.Is(s.cause(), errHungUp) {
			t.Errorf("%s: the socket's failure is %v", name, s.cause())
		}
	}
}
