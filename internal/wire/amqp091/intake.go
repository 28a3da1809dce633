package amqp091

import (
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/fifo"
	"github.com/wanbridge/wanbridge/internal/wake"
)

// A broker closes a connection that is unread for 30 s, and its socket buffers must empty by some
// megabytes before it counts as read. So the intake pauses for at most maxPause in each stride.
const (
	maxPause = 5 * time.Second
	stride   = 4 << 20
)

// Label is what the screen found out about a delivery.
type Label struct {
	Size int // charged to the intake, until released
	// Shed says that there was no room: the delivery is empty, and must go back to the queue.
	Shed bool
	// Undecodable says why the delivery has no headers. RawHeaders then holds them as they came.
	Undecodable error
	RawHeaders  []byte
	// ZeroPriority tells a priority of 0 from none, which the library does not.
	ZeroPriority bool
}

// Intake bounds the bytes that a connection's consumer holds, whatever its prefetch. When it is
// full it pauses the socket; when it has been full for too long it sheds every delivery that follows.
// One message larger than the bound still passes, alone.
type Intake struct {
	limit   int64
	changed wake.Signal

	mu       sync.Mutex
	held     int64
	labels   fifo.Queue[Label] // of deliveries on their way through the library
	paused   time.Duration     // in this stride
	admitted int               // in this stride
	hurried  bool
	shedding bool
}

// NewIntake returns an intake with room for limit bytes.
func NewIntake(limit int64) *Intake { return &Intake{limit: limit, changed: wake.New()} }

// Next returns the label of the next delivery. Call it once for each, in order.
func (in *Intake) Next() Label {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.labels.Pop()
}

// Pending counts the deliveries for which Next has yet to be called.
func (in *Intake) Pending() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.labels.Len()
}

// Release makes room.
func (in *Intake) Release(bytes int) {
	in.change(func() { in.held -= int64(bytes) })
}

// Hurry makes a full intake shed at once, for the sake of a reply that waits behind the deliveries.
func (in *Intake) Hurry(hurried bool) {
	in.change(func() { in.hurried = hurried })
}

// Reopen ends shedding, once no delivery is on its way.
func (in *Intake) Reopen() {
	in.change(func() { in.shedding, in.paused = false, 0 })
}

func (in *Intake) change(apply func()) {
	in.mu.Lock()
	apply()
	in.mu.Unlock()
	in.changed.Send()
}

// admit waits for room, and reports whether the delivery is to be kept.
func (in *Intake) admit(label Label, closed <-chan struct{}) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	for !in.shedding && in.held > 0 && in.held+int64(label.Size) > in.limit {
		in.shedding = in.hurried || in.paused >= maxPause || !in.pause(closed)
	}
	if in.shedding {
		in.labels.Push(Label{Size: label.Size, Shed: true})
		return false
	}
	in.labels.Push(label)
	in.held += int64(label.Size)
	if in.admitted += label.Size; in.admitted >= stride {
		in.admitted, in.paused = 0, 0
	}
	return true
}

// pause waits, unlocked, for a change. It reports whether the connection is still open.
func (in *Intake) pause(closed <-chan struct{}) (open bool) {
	began, patience := time.Now(), time.After(maxPause-in.paused)
	in.mu.Unlock()
	select {
	case <-in.changed:
		open = true
	case <-patience:
		open = true
	case <-closed:
	}
	in.mu.Lock()
	in.paused += time.Since(began)
	return open
}
