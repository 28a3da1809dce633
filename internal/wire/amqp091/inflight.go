package amqp091

import (
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/memory"
)

// A broker closes a connection that is unread for 30 s, and its socket buffers must empty by some megabytes
// before it counts as read. So reading pauses for at most maxPause until another progressBytes have been read.
const (
	maxPause      = 5 * time.Second
	progressBytes = 4 << 20
)

// InflightLimiter keeps a connection's consumer within a share of memory, whatever its prefetch. When it is full
// it pauses the socket. When it has been full for too long it overflows: every later delivery is emptied, even
// one that would fit, so that order is kept. One message larger than the bound still passes, alone.
type InflightLimiter struct {
	mu          sync.Mutex
	share       *memory.Share
	atRisk      func(deliveries int) bool // may be nil
	admitted    int                       // bytes toward the next progressBytes
	paused      time.Duration             // while those were admitted
	neverPause  bool
	overflowing bool
}

// NewInflightLimiter returns a limiter with room for limit bytes.
func NewInflightLimiter(limit int64) *InflightLimiter {
	return &InflightLimiter{share: memory.Alone(limit)}
}

// DrawOn replaces the limit by a share of a budget. Call it before the first delivery. atRisk tells whether a
// message that has been delivered so many times before is too near its queue's limit to go back once more.
func (l *InflightLimiter) DrawOn(share *memory.Share, atRisk func(deliveries int) bool) {
	l.change(func() { l.share, l.atRisk = share, atRisk })
}

// Release makes room.
func (l *InflightLimiter) Release(bytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.share.Release(bytes)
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
	defer l.mu.Unlock()
	apply()
	l.share.Changed().Send()
}

// arrival is what shows how often a message has been delivered.
type arrival struct {
	redelivered bool
	table       []byte
}

func (a arrival) earlierDeliveries() int {
	if !a.redelivered { // then the header can only be a publisher's
		return 0
	}
	headers, _ := ParseTable(a.table)
	count, _ := headers["x-delivery-count"].(int64)
	return int(count)
}

// admit waits for room, and reports whether the delivery is to be kept.
func (l *InflightLimiter) admit(info DeliveryInfo, a arrival, closed <-chan struct{}) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.overflowing && !l.share.Take(info.Cost) {
		if l.neverPause || l.paused >= maxPause || !l.pause(closed) {
			l.overflowing = !l.overdraw(info, a)
			break
		}
	}
	if l.overflowing {
		return false
	}
	if l.admitted += info.Size; l.admitted >= progressBytes {
		l.admitted, l.paused = 0, 0
	}
	return true
}

// overdraw keeps a delivery that must not go back only because other links are using the memory. A second
// return would put it behind later messages in a quorum queue, and one too many would discard it.
func (l *InflightLimiter) overdraw(info DeliveryInfo, a arrival) bool {
	deliveries := a.earlierDeliveries()
	atRisk := l.atRisk != nil && l.atRisk(deliveries)
	return (atRisk || deliveries > 0) && l.share.Overdraw(info.Cost, atRisk)
}

// pause waits, unlocked, for a change. It reports whether the connection is still open.
func (l *InflightLimiter) pause(closed <-chan struct{}) (open bool) {
	began, timeout, changed := time.Now(), time.After(maxPause-l.paused), l.share.Changed()
	l.mu.Unlock()
	select {
	case <-changed:
		open = true
	case <-timeout:
		open = true
	case <-closed:
	}
	l.mu.Lock()
	l.paused += time.Since(began)
	return open
}
