package engine

import "time"

const (
	// idleBytes is more bytes than heartbeats and calls amount to in idlePeriod.
	idleBytes  = 512
	idlePeriod = 8 * time.Second
	// largeMessage is a message size that can hide in buffers along the path, where no count shows it moving.
	largeMessage = 64 << 10
)

// StillMoving reports whether a connection that has carried so many bytes in a period is transferring a
// message, rather than heartbeats and calls alone. Such a connection is slow, and not stalled.
func StillMoving(bytes int64, period time.Duration) bool {
	return bytes >= idleBytes*int64(1+period/idlePeriod)
}

// stallDetector tells a connection that is stalled from one that is slow.
type stallDetector struct {
	movedAt    time.Time // the last sign of life
	startBytes int64     // the byte count when the present wait began
	movedBytes int64     // the byte count at the last sign of life
	stalled    bool      // until the next message gets through, reconnects notwithstanding
	stalls     int       // since a message last got through
}

// restart begins a wait.
func (d *stallDetector) restart(now time.Time, bytes int64) {
	d.movedAt, d.startBytes, d.movedBytes = now, bytes, bytes
}

// advance notes that a message got through.
func (d *stallDetector) advance(now time.Time, bytes int64) {
	d.restart(now, bytes)
	d.stalled, d.stalls = false, 0
}

// expired reports whether the wait for a message of the given size has become a stall. Moving bytes
// are progress only while they can still be that message's.
func (d *stallDetector) expired(now time.Time, bytes int64, size int, timeout time.Duration) bool {
	if StillMoving(bytes-d.movedBytes, now.Sub(d.movedAt)) && d.movedBytes-d.startBytes < int64(size) {
		d.movedAt, d.movedBytes = now, bytes
	}
	if size >= largeMessage {
		timeout *= time.Duration(1 + d.stalls) // so that it gets through in the end, however slow the line
	}
	if now.Sub(d.movedAt) < timeout {
		return false
	}
	d.movedAt, d.stalled = now, true
	d.stalls++
	return true
}
