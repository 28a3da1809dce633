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

// tags keeps the books of a feed's deliveries and acks. The engine's tags go on rising when the
// feed opens another channel, whose own start again at 1.
type tags struct {
	flushMu sync.Mutex // keeps acks in order
	sending []settlement

	mu      sync.Mutex
	ch      *amqp.Channel
	base    uint64   // the last tag of the channel before
	last    uint64   // delivered
	unacked []uint64 // rising; without those that were shed
	pending []settlement
	excess  excess
	sentAt  time.Time // of the last ack or reject
}

type settlement struct {
	tag uint64
	how engine.Settlement
}

// excess is the deliveries that were shed, and are still unacked.
type excess struct {
	count   int
	largest int
}

func (t *tags) restart(ch *amqp.Channel) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ch, t.base, t.excess = ch, t.last, excess{}
}

// deliver returns the engine's tag for a delivery, and its label.
func (t *tags) deliver(channelTag uint64, intake *amqp091.Intake) (uint64, amqp091.Label, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A cumulative ack over a delivery that we never saw would lose it.
	if t.base+channelTag != t.last+1 {
		return 0, amqp091.Label{}, fmt.Errorf("delivery %d came after %d", channelTag, t.last-t.base)
	}
	t.last++
	label := intake.Next()
	if label.Shed {
		t.excess = excess{t.excess.count + 1, max(t.excess.largest, label.Size)}
	} else {
		t.unacked = append(t.unacked, t.last)
	}
	return t.last, label, nil
}

func (t *tags) settle(tag uint64, how engine.Settlement) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.pending); n > 0 && how == engine.AckThrough && t.pending[n-1].how == how {
		t.pending = t.pending[:n-1]
	}
	t.pending = append(t.pending, settlement{tag, how})
}

// flush sends what has been settled, and reports whether there was any. A failure closes the
// channel, and is reported there.
func (t *tags) flush() (sent bool) {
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

func (t *tags) lastSent() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sentAt
}

func (t *tags) latest() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.last
}

// unackedAfter counts the deliveries after tag for which no ack has been sent.
func (t *tags) unackedAfter(tag uint64) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	i, _ := slices.BinarySearch(t.unacked, tag+1)
	return len(t.unacked) - i
}

func (t *tags) shed() excess {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.excess
}
