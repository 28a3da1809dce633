package engine

// ackTracker lists, in the order of delivery, the messages that the source has not been told about.
// Its one rule: a cumulative ack never reaches past a message that is not settled.
type ackTracker struct {
	source     Feed
	head, tail *entry
	early      int // settled entries waiting behind one that is not
}

func (t *ackTracker) add(e *entry) {
	e.prev = t.tail
	if t.tail == nil {
		t.head = e
	} else {
		t.tail.next = e
	}
	t.tail = e
}

func (t *ackTracker) remove(e *entry) {
	if e.prev == nil {
		t.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		t.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next = nil, nil
}

// settle lets the source forget e. While a park is pending, which an alarm at the source can
// prolong, later messages are acked singly: draining the source is what clears its alarm.
func (t *ackTracker) settle(e *entry) {
	switch {
	case e.settled:
	case t.head != e && !t.head.settled && t.head.parkedAs != "":
		t.settleAlone(e, AckOne)
	default:
		e.settled = true
		t.early++
	}
}

// settleAlone tells the source about e alone.
func (t *ackTracker) settleAlone(e *entry, how Settlement) {
	if e.settled {
		return
	}
	e.settled = true
	t.remove(e)
	t.source.Settle(e.tag, how)
}

// ackPrefix acks the settled prefix. The tag that it names is still outstanding, as brokers require.
func (t *ackTracker) ackPrefix() {
	var last *entry
	for t.head != nil && t.head.settled {
		last = t.head
		t.remove(last)
		t.early--
	}
	if last != nil {
		t.source.Settle(last.tag, AckThrough)
	}
}

// ackOutOfOrder acks, one by one, the settled messages behind one that is stuck.
func (t *ackTracker) ackOutOfOrder() {
	t.ackPrefix()
	for e := t.head; t.early > 0; {
		next := e.next
		if e.settled {
			t.remove(e)
			t.early--
			t.source.Settle(e.tag, AckOne)
		}
		e = next
	}
}
