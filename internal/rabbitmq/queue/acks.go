package queue

import (
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// ackTracker knows which of a feed's deliveries are unacked, and sends their acks. It translates tags: the
// engine's go on rising when the feed opens another channel, while the channel's start again at 1.
type ackTracker struct {
	flushMu sync.Mutex // keeps acks in order
	sending []settlement

	mu      sync.Mutex
	ch      *amqp.Channel
	base    uint64       // the engine's last tag on the previous channel
	last    uint64       // the engine's tag of the latest delivery
	unacked []uint64     // rising; without the overflow
	pending []settlement // not yet sent
	excess  overflow
	sentAt  time.Time // of the last ack or reject
}

type settlement struct {
	tag uint64
	how engine.Settlement
}

func (t *ackTracker) restart(ch *amqp.Channel) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ch, t.base, t.excess = ch, t.last, overflow{}
}

// deliver returns the engine's tag for a delivery.
func (t *ackTracker) deliver(d *amqp091.Delivery) (uint64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A cumulative ack over a delivery that we never saw would lose it.
	if t.base+d.Tag != t.last+1 {
		return 0, fmt.Errorf("delivery %d came after %d", d.Tag, t.last-t.base)
	}
	t.last++
	if d.Overflow {
		t.excess = overflow{t.excess.count + 1, max(t.excess.largest, d.Cost)}
	} else {
		t.unacked = append(t.unacked, t.last)
	}
	return t.last, nil
}

func (t *ackTracker) settle(tag uint64, how engine.Settlement) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.pending); n > 0 && how == engine.AckThrough && t.pending[n-1].how == how {
		t.pending = t.pending[:n-1]
	}
	t.pending = append(t.pending, settlement{tag, how})
}

// flush sends what has been settled, and reports whether there was any. A failure closes the
// channel, and is reported there.
func (t *ackTracker) flush() (sent bool) {
	t.flushMu.Lock()
	defer t.flushMu.Unlock()
	t.mu.Lock()
	t.sending, t.pending = t.pending, t.sending[:0]
	for _, s := range t.sending {
		i, _ := slices.BinarySearch(t.unacked, s.tag)
		if s.how == engine.AckThrough {
			t.unacked = t.unacked[i+1:]
		} else {
			t.unacked = slices.Delete(t.unacked, i, i+1)
		}
	}
	if len(t.sending) > 0 {
		t.sentAt = time.Now()
	}
	ch, base := t.ch, t.base
	t.mu.Unlock()

	for _, s := range t.sending {
		if s.how == engine.RejectOne {
			_ = ch.Reject(s.tag-base, false)
		} else {
			_ = ch.Ack(s.tag-base, s.how == engine.AckThrough)
		}
	}
	return len(t.sending) > 0
}

func (t *ackTracker) lastSent() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sentAt
}

func (t *ackTracker) latest() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.last
}

// unackedAfter counts the deliveries after tag for which no ack has been sent.
func (t *ackTracker) unackedAfter(tag uint64) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	i, _ := slices.BinarySearch(t.unacked, tag+1)
	return len(t.unacked) - i
}

func (t *ackTracker) overflowed() overflow {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.excess
}
