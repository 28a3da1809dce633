package engine

import (
	"context"

	"github.com/wanbridge/wanbridge/internal/memory"
)

// Replies carries the answers to a link's messages back to its source. It works beside the pipeline, and outlasts its sessions.
type Replies interface {
	// Run returns replies until ctx ends, which is after the link's last message. It draws on budget, which may be nil.
	Run(ctx context.Context, budget *memory.Budget)
	// Addresses counts the callers that may yet get a reply. It does not block.
	Addresses() int
}

// ReplyOutcome is what became of a reply.
type ReplyOutcome int

// The outcomes. The last two count requests for whose reply the link has stopped waiting.
const (
	ReplyReturned    ReplyOutcome = iota
	ReplyGone                     // its caller has
	ReplyRefused                  // the source would not take it, or it cannot be decoded
	ReplyUnconfirmed              // a connection or a channel failed first, so it may or may not have arrived
	ReplyExpired                  // reply_timeout passed, or the link stopped
	ReplyEvicted                  // its address made room for another
)

// replyOutcomes are the metric's labels.
var replyOutcomes = [...]string{"returned", "gone", "refused", "unconfirmed", "expired", "evicted"}

// CountReplies adds to the count of an outcome.
func (l *Log) CountReplies(outcome ReplyOutcome, n int) { l.meter.replies[outcome].Add(int64(n)) }

func (m *Meter) readReplies() map[string]int64 {
	counts := map[string]int64{}
	for outcome, label := range replyOutcomes {
		counts[label] = m.replies[outcome].Load()
	}
	return counts
}
