package amqp091

import (
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/fifo"
	"github.com/wanbridge/wanbridge/internal/wake"
)

// A broker closes a connection that is unread for 30 s, and its socket buffers must empty by some megabytes
// before it counts as read. So reading pauses for at most maxPause until another progressBytes have been read.
const (
	maxPause      = 5 * time.Second
	progressBytes = 4 << 20
)

// DeliveryInfo is what a delivery's frames showed, and the client library does not report.
type DeliveryInfo struct {
	Size int // counts against the InflightLimiter until it is released
	// Overflow says that there was no room. The body and headers were discarded, so the message must be requeued.
	Overflow bool
	// Undecodable says why the delivery has no headers. RawHeaders then holds them as they came.
	Undecodable error
	RawHeaders  []byte
	// ZeroPriority tells a priority of 0 from none, which the library does not.
	ZeroPriority bool
}

// InflightLimiter bounds the bytes that a connection's consumer holds, whatever its prefetch. When it is full
// it pauses the socket. When it has been full for too long it overflows: every later delivery is emptied, even
// one that would fit, so that order is kept. One message larger than the bound still passes, alone.
type InflightLimiter struct {
	limit   int64
	changed wake.Signal

	mu          sync.Mutex
	held        int64
	infos       fifo.Queue[DeliveryInfo] // of deliveries on their way through the library
	admitted    int                      // bytes toward the next progressBytes
	paused      time.Duration            // while those were admitted
	neverPause  bool
	overflowing bool
}

// NewInflightLimiter returns a limiter with room for limit bytes.
func NewInflightLimiter(limit int64) *InflightLimiter {
	return &InflightLimiter{limit: limit, changed: wake.New()}
}

// Next describes the next delivery. Call it once for each, in order.
func (l *InflightLimiter) Next() DeliveryInfo {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.infos.Pop()
}

// Pending counts the deliveries for which Next has yet to be called.
func (l *InflightLimiter) Pending() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.infos.Len()
}

// Release makes room.
func (l *InflightLimiter) Release(bytes int) {
	l.change(func() { l.held -= int64(bytes) })
}

// NeverPause makes a full limiter overflow at once, so that a reply that waits behind the deliveries gets through.
func (l *InflightLimiter) NeverPause(on bool) {
	l.change(func() { l.neverPause = on })
}

// EndOverflow admits deliveries again. Call it only when none is on its way.
func (l *InflightLimiter) EndOverflow() {
	l.change(func() { l.overflowing, l.paused = false, 0 })
}

func (l *InflightLimiter) change(apply func()) {
	l.mu.Lock()
	apply()
	l.mu.Unlock()
	l.changed.Send()
}

// admit waits for room, and reports whether the delivery is to be kept.
func (l *InflightLimiter) admit(info DeliveryInfo, closed <-chan struct{}) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.overflowing && l.held > 0 && l.held+int64(info.Size) > l.limit {
		l.overflowing = l.neverPause || l.paused >= maxPause || !l.pause(closed)
	}
	if l.overflowing {
		l.infos.Push(DeliveryInfo{Size: info.Size, Overflow: true})
		return false
	}
	l.infos.Push(info)
	l.held += int64(info.Size)
	if l.admitted += info.Size; l.admitted >= progressBytes {
		l.admitted, l.paused = 0, 0
	}
	return true
}

// pause waits, unlocked, for a change. It reports whether the connection is still open.
func (l *InflightLimiter) pause(closed <-chan struct{}) (open bool) {
	began, timeout := time.Now(), time.After(maxPause-l.paused)
	l.mu.Unlock()
	select {
	case <-l.changed:
		open = true
	case <-timeout:
		open = true
	case <-closed:
	}
	l.mu.Lock()
	l.paused += time.Since(began)
	return open
}
