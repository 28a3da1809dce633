package queue

import (
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// FormerBuffer is a buffer that a link delivers before it reads its own source, after a rename or a change of source.
type FormerBuffer struct {
	Link      string // the name under which it was declared
	Switched  bool   // its bindings have moved to the link's own buffer, which the source keeps bound meanwhile
	MaybeSent bool   // any of its messages may have been sent from the link's own buffer
	Next      string // the queue that the link reads afterwards, if it has no buffer of its own
}

// Drain makes a new source consume a former buffer in place of its own queue.
func (s *Source) Drain(former FormerBuffer) *Source {
	if former.Switched {
		former.Next = s.queue
	} else {
		s.buffer = nil
	}
	s.queue, s.replayLink, s.former = control.BufferQueue(former.Link), former.Link, &former
	return s
}

// Idle reports whether a feed runs and holds no unacked message, and how many bytes it has received.
func (s *Source) Idle() (received int64, idle bool) {
	f := s.active.Load()
	if f == nil || f.acks.unackedAfter(0)+f.overflowCount() > 0 {
		return 0, false
	}
	return f.Received(), true
}

// sampleFormer samples a former buffer. What waits in the queue that is read next counts as backlog too.
func (s *Source) sampleFormer(ctx context.Context, conn *amqp091.Conn) (engine.Sample, error) {
	sample, err := s.sample(ctx, conn)
	if err != nil {
		return sample, err
	}
	if s.former.Next != "" {
		queue, _ := conn.Queue(ctx, s.former.Next) // if it is missing, the source that reads it will say so
		sample.Ready += queue.Messages
	}
	if sample.Condition.State == "" {
		sample.Condition = engine.Condition{State: engine.Running, Reason: fmt.Sprintf("delivering the former buffer %q first", s.queue)}
	}
	return sample, nil
}
