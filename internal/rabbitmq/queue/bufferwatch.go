package queue

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// bufferWatch reports the messages that leave a buffer undelivered.
//
// A message whose own expiration ends there is no loss, and a depth does not tell it from one that a policy
// takes. Reading one would spend a delivery, so the link goes by the messages that it has been delivered.
type bufferWatch struct {
	delivered atomic.Bool // any message has been
	expiring  atomic.Bool // one with an expiration has been

	// Only the source's probe uses the rest.
	feed    *feed
	loss    control.LossDetector
	doubted bool // the loss waits for a sign of its cause, and that has been said
}

// note takes in a delivery.
func (w *bufferWatch) note(d *amqp.Delivery) {
	if d.Expiration != "" {
		w.expiring.Store(true)
	}
	if !w.delivered.Load() {
		w.delivered.Store(true)
	}
}

// uptake is what a feed has taken from its queue, at one moment.
type uptake struct {
	received int64
	credit   int64 // so many more may be on their way
	consumer *consumer
	changing bool // its consumer is being replaced or stopped, so there is no telling
}

func (f *feed) uptake() uptake {
	if f == nil {
		return uptake{changing: true}
	}
	t := uptake{consumer: f.current.Load()}
	if t.consumer != nil {
		t.credit = int64(max(0, t.consumer.prefetch-f.acks.unackedAfter(t.consumer.after)))
	}
	t.received, t.changing = int64(f.acks.latest()), f.changing.Load()
	return t
}

// auditBuffer takes in a look at the buffer, and what the feed had taken before it.
func (s *Source) auditBuffer(ctx context.Context, conn *amqp091.Conn, f *feed, before uptake, queue amqp.Queue) error {
	w, after := &s.watch, f.uptake()
	ours := 0
	if after.consumer != nil {
		ours = 1
	}
	switch depth := int64(queue.Messages); {
	case before.changing || after.changing || before.consumer != after.consumer:
		w.loss.RestartCount()
	case f != w.feed || queue.Consumers > ours: // what another replica or a command takes is unseen
		w.feed = f
		if w.loss.Reset(); queue.Consumers <= ours {
			w.loss.Observe(depth+before.received, depth+after.received+after.credit)
		}
	case w.loss.Observe(depth+before.received, depth+after.received+after.credit):
		if err := s.control.CheckLoss(ctx, conn, &w.loss, queue); err != nil {
			return err
		}
	}
	if w.loss.Proven > 0 {
		s.reportBufferLoss()
	}
	return nil
}

func (s *Source) reportBufferLoss() {
	const left = "at least %d messages have left the buffer %q undelivered"
	w, limits := &s.watch, s.link.Buffer
	// The file's max_length never lowers a depth, and a buffer that reaches it is reported as discarding.
	limited := limits.MessageTTL > 0 || limits.MaxBytes > 0 || s.control.RecordDiscarded.Load() || s.control.BufferDiscards()
	switch {
	case w.expiring.Load() && !limited:
		w.loss.Proven = 0
	case w.delivered.Load() || limited:
		if lost := w.loss.Report(time.Now()); lost > 0 {
			w.doubted = false
			s.reporter.Gap(fmt.Sprintf(left+": it was purged, or has a TTL or a length limit, from the file or from a policy", lost, s.queue), lost)
		}
	case !w.doubted:
		w.doubted = true
		s.reporter.Notice(fmt.Sprintf(left+"; unless their own expiration ended, which the next delivery will show, that is a gap", w.loss.Proven, s.queue))
		if s.buffer != nil {
			s.buffer.binder.RewriteRecord() // a TTL applies only to what is written after it
		}
	}
}
