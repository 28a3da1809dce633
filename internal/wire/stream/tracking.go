package stream

import "iter"

// TrackingEntry is a name that a stream keeps a number under: a producer's last id, or a stored offset.
type TrackingEntry struct {
	Name     string
	Value    uint64
	Producer bool
}

const trackedProducer = 0 // the type of an entry; the others are offsets and timestamps

// IsSnapshot is true for the chunk that begins a segment, and lists all that the stream tracked until then.
func (c Chunk) IsSnapshot() bool { return c.snapshot }

// Tracking iterates over what a broker recorded in a chunk. No command lists these names. For a chunk of
// messages they include the producers that wrote it, unless it came from Peek.
func (c Chunk) Tracking() iter.Seq[TrackingEntry] {
	return func(yield func(TrackingEntry) bool) {
		for f := (decoder{rest: c.tracking}); len(f.rest) > 0; {
			entry := TrackingEntry{Producer: f.u8() == trackedProducer}
			entry.Name = string(f.take(uint32(f.u8())))
			if entry.Producer && c.snapshot {
				f.u64() // the chunk that it last wrote
			}
			if entry.Value = f.u64(); f.err != nil || !yield(entry) {
				return
			}
		}
	}
}
