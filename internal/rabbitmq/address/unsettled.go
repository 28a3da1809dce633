package address

import (
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
)

// held is a delivery that the broker has not been told about.
type held struct {
	handle amqp10.Delivery
	lock   lock
	reject bool
}

// unsettled turns the engine's tags, and its cumulative acks, into one disposition for each delivery.
type unsettled struct {
	mu     sync.Mutex
	byTag  map[uint64]held
	oldest uint64 // no delivery up to this tag is left
	latest uint64
	due    []held // settled by the engine

	stoppedAt uint64 // the latest tag when the feed last stopped
	carried   int    // deliveries up to that one
}

func (u *unsettled) add(handle amqp10.Delivery, now, lockedUntil time.Time) (tag uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byTag == nil {
		u.byTag = map[uint64]held{}
	}
	u.latest++
	u.byTag[u.latest] = held{handle: handle, lock: newLock(now, lockedUntil, len(u.byTag))}
	return u.latest
}

func (u *unsettled) settle(tag uint64, how engine.Settlement) {
	u.mu.Lock()
	defer u.mu.Unlock()
	first := tag
	if how == engine.AckThrough {
		first = u.oldest + 1
	}
	for each := first; each <= tag; each++ {
		if h, ok := u.byTag[each]; ok {
			h.reject = how == engine.RejectOne
			u.due = append(u.due, h)
			delete(u.byTag, each)
			if each <= u.stoppedAt {
				u.carried--
			}
		}
	}
	for u.oldest < u.latest {
		if _, left := u.byTag[u.oldest+1]; left {
			break
		}
		u.oldest++
	}
}

// onStop starts a new window, as a new consumer does in AMQP 0-9-1. `move` relies on that to take an exact number.
func (u *unsettled) onStop() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stoppedAt, u.carried = u.latest, len(u.byTag)
}

// takeDue returns what is to be sent to the broker.
func (u *unsettled) takeDue() (due []held) {
	u.mu.Lock()
	defer u.mu.Unlock()
	due, u.due = u.due, nil
	return due
}

// state counts the deliveries, with those that are due, and how many of them are from before the last stop. It
// returns the lock of the oldest that the engine holds.
func (u *unsettled) state() (count, carried int, oldest lock) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.byTag) + len(u.due), u.carried, u.byTag[u.oldest+1].lock
}
