package address

import "maps"

// sequenceAnnotation rises with each message that Service Bus stores. Its top 16 bits are the partition.
const sequenceAnnotation = "x-opt-sequence-number"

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
