package amqp091

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// tape records what a socket sends, and when it sends heartbeats. The socket's writeMu guards it.
type tape struct {
	closable
	began time.Time
	bytes []byte
	beats []time.Duration
}

func (w *tape) Write(p []byte) (int, error) {
	if w.bytes = append(w.bytes, p...); bytes.Equal(p, heartbeatFrame) {
		w.beats = append(w.beats, time.Since(w.began))
	}
	return len(p), nil
}

// tuned returns a socket on which the library has accepted the interval that the broker proposed.
func tuned(wanted time.Duration, proposed uint16) (*socket, *tape) {
	w := &tape{began: time.Now().Truncate(time.Second)}
	s := newSocket(w, wanted, nil)
	s.heartbeats.wanted = wanted
	_, _ = s.Write([]byte("AMQP\x00\x00\x09\x01"))
	_, _ = s.Write(append(binary.BigEndian.AppendUint16(slices.Concat(tuneOK, make([]byte, 6)), proposed), frameEnd))
	return s, w
}

func TestBrokerIsToldTheLowerHeartbeatInterval(t *testing.T) {
	for _, c := range []struct {
		wanted         time.Duration
		proposed, want uint16
	}{{3 * time.Second, 60, 3}, {3 * time.Second, 0, 3}, {3 * time.Second, 1, 1}, {1500 * time.Millisecond, 60, 1}, {100 * time.Hour, 0, 65535}, {0, 60, 60}} {
		s, w := tuned(c.wanted, c.proposed)
		s.fail(errClosed)
		if got := binary.BigEndian.Uint16(w.bytes[protocolHeaderLength+tuneOKHeartbeatAt:]); got != c.want {
			t.Errorf("%+v: told %d", c, got)
		}
	}
}

func TestHeartbeatsFillSilenceAtSharedMomentsUntilTheSocketFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(70 * time.Millisecond)
		s, w := tuned(3*time.Second, 60)
		time.Sleep(5 * time.Second)
		_, _ = s.Write([]byte{frameBody, 0, 1, 0, 0, 0, 0, frameEnd})
		time.Sleep(5 * time.Second)
		s.fail(errClosed)
		time.Sleep(time.Minute)
		s.writeMu.Lock()
		defer s.writeMu.Unlock()
		if got := fmt.Sprint(w.beats); got != "[2.5s 5s 7.5s 10s]" {
			t.Errorf("heartbeats at %s", got)
		}
	})
}

func TestHeartbeatNeverCutsIntoAFrame(t *testing.T) {
	frame := []byte{frameBody, 0, 1, 0, 0, 0, 3, 'a', 'b', 'c', frameEnd}
	frames := slices.Repeat(frame, 3)
	for size := 1; size <= len(frames); size++ {
		synctest.Test(t, func(t *testing.T) {
			s, w := tuned(3*time.Second, 60)
			defer s.fail(errClosed)
			sent := 0
			for part := range slices.Chunk(frames, size) {
				_, _ = s.Write(part)
				time.Sleep(3 * time.Second)
				s.writeMu.Lock()
				if sent += len(part); (len(w.beats) > 0) != (sent%len(frame) == 0) {
					t.Errorf("in writes of %d: %d heartbeats after %d bytes", size, len(w.beats), sent)
				}
				w.beats = nil
				s.writeMu.Unlock()
			}
		})
	}
}
