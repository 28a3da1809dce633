package qos

import "math"

const (
	// batchMessages and batchShare end a batch: enough messages that one large one does not pass
	// for a trend, or so many bytes (an eighth of the bound) that it is time to act.
	batchMessages = 256
	batchShare    = 8
)

// A sizeMeter follows the mean message size: up at once, and down by a quarter of the way a batch.
type sizeMeter struct {
	mean     float64
	warm     bool // a batch has ended
	messages int
	bytes    int64
}

// observe takes a message's size, and reports whether the mean may have changed.
func (s *sizeMeter) observe(size int, maxBytes int64) bool {
	s.messages++
	s.bytes += int64(size)
	batch := float64(s.bytes) / float64(s.messages)
	if s.messages < batchMessages && s.bytes < maxBytes/batchShare {
		if !s.warm {
			s.mean = batch
		}
		return !s.warm
	}
	if !s.warm {
		s.mean = batch
	}
	s.mean = max(batch, s.mean+(batch-s.mean)/4)
	s.warm, s.messages, s.bytes = true, 0, 0
	return true
}

// fitting returns how many messages fit in maxBytes. One always does, however large.
func (s *sizeMeter) fitting(maxBytes int64) int {
	return int(max(min(float64(maxBytes)/max(s.mean, 1), math.MaxInt32), 1))
}
