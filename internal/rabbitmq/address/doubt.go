package address

import (
	"maps"
	"time"
)

// doubt tells which messages from an address may have crossed already. Not every broker counts a delivery that ends with its connection.
type doubt struct {
	next int // so many of the next deliveries, since what goes back to a broker comes first again
	// Service Bus offers a message again only when its lock ends, so its numbers are needed. These are the highest of each partition.
	seen, lost map[int64]int64
}

// onLoss notes that a consumer has ended, and that the broker may not have had the acks of so many messages.
func (d *doubt) onLoss(messages int) {
	if messages > 0 {
		d.next, d.lost = max(d.next, 0)+messages, maps.Clone(d.seen)
	}
}

// onDelivery reports whether a message is in doubt. Its sequence number is 0 if it has none.
func (d *doubt) onDelivery(sequence int64) bool {
	if sequence == 0 {
		d.next--
		return d.next >= 0
	}
	if d.seen == nil {
		d.seen = map[int64]int64{}
	}
	partition := sequence >> 48
	d.seen[partition] = max(d.seen[partition], sequence)
	return sequence <= d.lost[partition]
}

// recentAcks counts the acks that a lost connection may take along. On a long line those are far more than the link ever holds.
type recentAcks struct {
	window int           // the most deliveries that the credit has let the broker wait for
	span   time.Duration // every ack of this age is counted, and some of up to three times that

	since           time.Time
	latest, earlier int // since then, and in the span before
}

func (r *recentAcks) add(now time.Time, acks int) {
	switch age := now.Sub(r.since); {
	case age > 2*r.span:
		r.since, r.latest, r.earlier = now, 0, 0
	case age > r.span:
		r.since, r.latest, r.earlier = now, 0, r.latest
	}
	r.latest += acks
}

// unconfirmed returns how many deliveries the broker may take for unsettled, while the link holds so many.
func (r *recentAcks) unconfirmed(now time.Time, held int) int {
	r.add(now, 0)
	return max(held, min(held+r.latest+r.earlier, r.window))
}
