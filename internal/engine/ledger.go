package engine

import (
	"time"

	"github.com/wanbridge/wanbridge/qos"
)

// entry is a message that the link holds.
type entry struct {
	message  Message
	tag      uint64
	size     int
	arrived  time.Time
	edit     *Edit
	resent   bool
	parkedAs Reason // set once it is on its way to the parked queue
	ticket   qos.Ticket
	failures int // connections that ended while it alone was in flight

	ttl      *time.Duration
	onlyCopy bool
	deliveries
	routing

	settled    bool   // the source may forget it
	prev, next *entry // its place in the ledger, until the source is told
}

// settler is the part of a Feed that the ledger talks to.
type settler interface {
	Settle(tag uint64, how Settlement)
}

// ledger lists, in the order of delivery, the messages that the source has not been told about.
// Its one rule: a cumulative ack never reaches past a message that is not settled.
type ledger struct {
	source     settler
	head, tail *entry
	early      int // settled entries waiting behind one that is not
}

func (l *ledger) add(e *entry) {
	e.prev = l.tail
	if l.tail == nil {
		l.head = e
	} else {
		l.tail.next = e
	}
	l.tail = e
}

func (l *ledger) remove(e *entry) {
	if e.prev == nil {
		l.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		l.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next = nil, nil
}

// settle lets the source forget e. While a park is pending, which an alarm at the source can
// prolong, later messages are acked singly: draining the source is what clears its alarm.
func (l *ledger) settle(e *entry) {
	switch {
	case e.settled:
	case l.head != e && !l.head.settled && l.head.parkedAs != "":
		l.dispose(e, AckOne)
	default:
		e.settled = true
		l.early++
	}
}

// dispose tells the source about e alone.
func (l *ledger) dispose(e *entry, how Settlement) {
	if e.settled {
		return
	}
	e.settled = true
	l.remove(e)
	l.source.Settle(e.tag, how)
}

// ackPrefix acks the settled prefix. The tag that it names is still outstanding, as brokers require.
func (l *ledger) ackPrefix() {
	var last *entry
	for l.head != nil && l.head.settled {
		last = l.head
		l.remove(last)
		l.early--
	}
	if last != nil {
		l.source.Settle(last.tag, AckThrough)
	}
}

// ackStragglers acks what is settled behind a message that is stuck.
func (l *ledger) ackStragglers() {
	l.ackPrefix()
	for e := l.head; l.early > 0; {
		next := e.next
		if e.settled {
			l.remove(e)
			l.early--
			l.source.Settle(e.tag, AckOne)
		}
		e = next
	}
}
