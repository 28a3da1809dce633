package queue

import "github.com/wanbridge/wanbridge/internal/rabbitmq/control"

// idleFeed is what the last look showed of the link's consumer.
type idleFeed struct {
	progress feedProgress
	// served says that the broker would deliver a message at once. Where a queue that the link did not declare has
	// other consumers, one of those may be its single active one.
	served bool
}

// feedActivity compares the feed with the last look. A consumer with spare credit and no deliveries shows that
// the queue is empty, and the broker cancels it if the queue is deleted.
func (s *Source) feedActivity() control.FeedState {
	f := s.active.Load()
	before, now := s.idle.progress, f.progress()
	switch s.idle.progress = now; {
	case now != before, now.changing, now.consumer == nil, now.consumer.ended(), f.acks.unackedAfter(0)+f.overflowCount() > 0:
		return control.FeedActive
	case !s.idle.served:
		return control.FeedQuiet
	}
	return control.FeedStarved
}
