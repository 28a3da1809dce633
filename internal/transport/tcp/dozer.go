package tcp

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/wake"
)

// unreadBeats is how many heartbeats may wait in the kernel without waking the process.
const unreadBeats = 2

// A Dozer is a socket whose peer's heartbeats need not wake the process, which costs far more than reading them.
//
// While only heartbeats pass in both directions, it has the kernel hold back anything as short as unreadBeats
// of them, and reads those at a moment that all sockets share. Anything longer is read at once, and any other write
// ends the doze. A read deadline is brought forward by the time that the last heartbeat lay unread.
type Dozer struct {
	Socket

	mu       sync.Mutex
	beat     int           // the bytes of one heartbeat; 0 until Expect
	period   time.Duration // between reads, while it dozes
	activeAt time.Time     // of the last read or write that was no heartbeat
	dozing   bool
	late     time.Duration // how long after their arrival the last bytes were read
	deadline time.Time
}

// Expect lets the socket doze. The peer must send at most unreadBeats heartbeats in a period.
func (d *Dozer) Expect(beatSize int, period time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.beat, d.period, d.activeAt = beatSize, period, time.Now()
}

func (d *Dozer) Read(p []byte) (int, error) {
	for {
		n, err := d.Socket.Read(p)
		if !d.noteRead(n, err) {
			return n, err
		}
	}
}

// noteRead reports whether a read has ended only because it is time to look for heartbeats.
func (d *Dozer) noteRead(n int, err error) (again bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return time.Now().Before(d.deadline) && d.arm() == nil
	}
	if d.late = 0; d.dozing {
		d.late = d.silence()
	}
	d.notePassing(n)
	return false
}

func (d *Dozer) Write(p []byte) (int, error) {
	d.mu.Lock()
	d.notePassing(len(p))
	d.mu.Unlock()
	return d.Socket.Write(p)
}

func (d *Dozer) notePassing(bytes int) {
	if d.beat == 0 || bytes%d.beat == 0 && bytes <= (unreadBeats+1)*d.beat {
		return
	}
	if d.activeAt = time.Now(); d.dozing {
		_ = d.arm() // fails only where the next read will
	}
}

func (d *Dozer) SetDeadline(t time.Time) error {
	return errors.Join(d.SetReadDeadline(t), d.SetWriteDeadline(t))
}

func (d *Dozer) SetReadDeadline(t time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.deadline = t; !t.IsZero() {
		d.deadline = t.Add(-d.late)
	}
	return d.arm()
}

// arm dozes until the next look, unless the socket was active lately or the deadline comes first.
func (d *Dozer) arm() error {
	now := time.Now()
	look := wake.Align(now.Add(d.period))
	if doze := d.beat > 0 && now.Sub(d.activeAt) > 2*d.period && look.Before(d.deadline); doze != d.dozing {
		least := 1
		if doze {
			least += unreadBeats * d.beat
		}
		d.dozing = d.wakeFrom(least) && doze
	}
	if d.dozing {
		return d.Socket.SetReadDeadline(look)
	}
	return d.Socket.SetReadDeadline(d.deadline)
}
