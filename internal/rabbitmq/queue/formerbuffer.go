package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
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
func (s *Source) Drain(former FormerBuffer) engine.Source {
	d := drainSource{source: s, next: former.Next}
	if former.Switched {
		d.next = s.queue
	} else {
		s.buffer = nil
	}
	s.queue, s.owner, s.resends = control.BufferQueue(former.Link), former.Link, former.MaybeSent
	return d
}

// Idle reports whether a feed runs and holds no unacked message, and how many bytes it has received.
func (s *Source) Idle() (received int64, idle bool) {
	f := s.active.Load()
	if f == nil || f.acks.unackedAfter(0)+f.overflowCount() > 0 {
		return 0, false
	}
	return f.Received(), true
}

// drainSource is a source that consumes a former buffer.
type drainSource struct {
	source *Source
	next   string // the queue to be read afterwards, if any
}

// Open implements engine.Source.
func (d drainSource) Open(ctx context.Context) (engine.Feed, error) { return d.source.Open(ctx) }

// Watch implements engine.Source. What waits behind the former buffer counts as backlog too.
func (d drainSource) Watch(ctx context.Context, report func(engine.Sample)) {
	d.source.watchWith(ctx, func(ctx context.Context, conn *amqp091.Conn) (engine.Sample, error) {
		sample, err := d.source.probe(ctx, conn)
		if err != nil {
			return sample, err
		}
		if d.next != "" {
			queue, _ := conn.Queue(ctx, d.next) // if it is missing, the source that reads it will say so
			sample.Ready += queue.Messages
		}
		if sample.Condition.State == "" {
			sample.Condition = engine.Condition{State: engine.Running, Reason: fmt.Sprintf("delivering the former buffer %q first", d.source.queue)}
		}
		return sample, nil
	}, report)
}

// AwaitNoConsumer waits for a former buffer's consumer to go, and so for its messages to be back in the buffer.
func AwaitNoConsumer(ctx context.Context, conn *amqp091.Conn, buffer string, ordered bool) error {
	for began := time.Now(); ; {
		queue, err := conn.Queue(ctx, buffer)
		switch {
		case err != nil || queue.Consumers == 0:
			return err
		case !ordered && time.Since(began) > queueHandover:
			return engine.ErrStandby
		case time.Since(began) > bufferHandover:
			return fault.With(fmt.Errorf("the former buffer %q has another consumer", buffer),
				"Give every replica the new file, and stop whatever else consumes the queue.")
		case !backoff.Sleep(ctx, 50*time.Millisecond):
			return ctx.Err()
		}
	}
}
