package engine

import "time"

const (
	// noise is more bytes than heartbeats and calls amount to in noisePeriod.
	noise       = 512
	noisePeriod = 8 * time.Second
	// bulky is a message size that can hide in buffers along the path, where no count shows it moving.
	bulky = 64 << 10
)

// progress tells a connection that is stalled from one that is slow.
type progress struct {
	at      time.Time // the last sign of life
	base    int64     // the byte count when the present wait began
	mark    int64     // the byte count at the last sign of life
	stalled bool      // until the next message gets through, reconnects notwithstanding
	strikes int       // stalls since then
}

// restart begins a wait.
func (p *progress) restart(now time.Time, bytes int64) {
	p.at, p.base, p.mark = now, bytes, bytes
}

// advance notes that a message got through.
func (p *progress) advance(now time.Time, bytes int64) {
	p.restart(now, bytes)
	p.stalled, p.strikes = false, 0
}

// expired reports whether the wait for a message of the given size has become a stall. Moving bytes
// are progress only while they can still be that message's.
func (p *progress) expired(now time.Time, bytes int64, size int, timeout time.Duration) bool {
	moved := bytes-p.mark >= noise*int64(1+now.Sub(p.at)/noisePeriod)
	if moved && p.mark-p.base < int64(size) {
		p.at, p.mark = now, bytes
	}
	if size >= bulky {
		timeout *= time.Duration(1 + p.strikes) // so that it gets through in the end, however slow the line
	}
	if now.Sub(p.at) < timeout {
		return false
	}
	p.at, p.stalled = now, true
	p.strikes++
	return true
}
