package tcp

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/wake"
)

const (
	// A flow may gather until it has gatherBytes, or for gatherTime.
	gatherBytes, gatherTime = 384 << 10, 20 * time.Millisecond
	// lastLook is the time allowed for reading what was held back, if the process has slept past the deadline.
	lastLook = 100 * time.Millisecond
)

// A Dozer is a socket that does not wake the process for each packet, which costs far more than reading it.
// It has the kernel hold a few bytes back, and looks for those after a while. It dozes in two cases:
//
// While only heartbeats pass in both directions, it reads them at moments that all sockets share. Anything longer than
// one of them is read at once, and any other write ends the doze. The next read deadline is brought forward by the
// time that a heartbeat lay unread.
//
// While a flow may Gather, it reads that in large pieces.
type Dozer struct {
	Socket

	mu       sync.Mutex
	beat     int           // the bytes of one heartbeat; 0 until Expect
	period   time.Duration // between looks for heartbeats
	gather   bool
	activeAt time.Time     // of the last read or write that was no heartbeat
	heldBack int           // the bytes that do not wake the process; 0 unless it dozes
	late     time.Duration // how long after their arrival the last bytes were read
	deadline time.Time
}

// Gather trades some milliseconds of latency for CPU at both ends, or stops doing that.
func (d *Dozer) Gather(allowed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.gather = allowed
}

// Expect lets the socket doze. A second heartbeat within a period wakes it.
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

// noteRead reports whether a read has ended only because it is time to look for what is held back.
func (d *Dozer) noteRead(n int, err error) (again bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		now := time.Now()
		if d.heldBack > 0 && !now.Before(d.deadline) {
			d.deadline, d.activeAt, d.gather = now.Add(lastLook), now, false
		}
		return now.Before(d.deadline) && d.arm() == nil
	}
	if d.late = 0; d.awaitsBeats() {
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
	if d.beat == 0 || bytes == d.beat || bytes == 2*d.beat {
		return
	}
	if d.activeAt = time.Now(); d.awaitsBeats() {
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
		d.deadline, d.late = t.Add(-d.late), 0
	}
	return d.arm()
}

func (d *Dozer) awaitsBeats() bool { return d.heldBack > 0 && d.heldBack == d.beat }

// arm dozes until the next look, if there is cause to and the deadline does not come first.
func (d *Dozer) arm() error {
	now, holdBack, look := time.Now(), 0, d.deadline
	switch quiet := now.Sub(d.activeAt); {
	case d.gather && quiet < gatherTime:
		holdBack, look = gatherBytes, now.Add(gatherTime)
	case d.beat > 0 && quiet > 2*d.period:
		holdBack, look = d.beat, wake.Align(now.Add(d.period))
	}
	if !look.Before(d.deadline) {
		holdBack = 0
	}
	if holdBack != d.heldBack && d.wakeFrom(holdBack+1) {
		d.heldBack = holdBack
	}
	if d.heldBack == 0 {
		look = d.deadline
	}
	return d.Socket.SetReadDeadline(look)
}
