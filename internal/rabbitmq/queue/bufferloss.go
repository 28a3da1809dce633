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

// bufferLoss finds the messages that leave a buffer undelivered.
//
// A message that reaches its own expiration is no loss, but the depth falls just as when a policy discards one.
// Peeking at a message would spend a delivery, so the link judges by whether any delivered so far had an expiration.
type bufferLoss struct {
	delivered atomic.Bool // a message has been delivered
	expiring  atomic.Bool // a message with an expiration has been delivered

	// Only Source.sample uses the rest.
	feed     *feed // at the last sample
	detector control.LossDetector
	noticed  bool // a notice has said that only the next delivery can show whether a fall is a loss
}

// note records a delivery.
func (w *bufferLoss) note(d *amqp091.Delivery) {
	if d.Expiration != "" {
		w.expiring.Store(true)
	}
	if !w.delivered.Load() {
		w.delivered.Store(true)
	}
}

// feedProgress is what a feed has taken from its queue, at one moment.
type feedProgress struct {
	received int64
	credit   int64 // the deliveries that may be on their way
	consumer *consumer
	changing bool // its consumer is being replaced or stopped, so the figures prove nothing
}

func (f *feed) progress() feedProgress {
	if f == nil {
		return feedProgress{changing: true}
	}
	t := feedProgress{consumer: f.current.Load()}
	if t.consumer != nil {
		t.credit = int64(max(0, t.consumer.prefetch-f.acks.unackedAfter(t.consumer.after)))
	}
	t.received, t.changing = int64(f.acks.latest()), f.changing.Load()
	return t
}

// checkBufferLoss takes the buffer's counts, and what the feed had taken before they were asked for.
func (s *Source) checkBufferLoss(ctx context.Context, conn *amqp091.Conn, f *feed, before feedProgress, queue amqp.Queue) error {
	w, after := s.loss, f.progress()
	ours := 0
	if after.consumer != nil {
		ours = 1
	}
	switch depth := int64(queue.Messages); {
	case before.changing || after.changing || before.consumer != after.consumer:
		w.detector.RestartCount()
	case f != w.feed || queue.Consumers > ours: // what another replica or a command takes is not counted here
		w.feed = f
		if w.detector.Reset(); queue.Consumers <= ours {
			w.detector.Observe(depth+before.received, depth+after.received+after.credit)
		}
	case w.detector.Observe(depth+before.received, depth+after.received+after.credit):
		if err := s.control.CheckLoss(ctx, conn, &w.detector, queue); err != nil {
			return err
		}
	}
	if w.detector.Proven > 0 {
		s.reportBufferLoss()
	}
	return nil
}

func (s *Source) reportBufferLoss() {
	const left = "at least %d messages have left the buffer %q undelivered"
	w, limits := s.loss, s.link.Buffer
	// The file's max_length never lowers a depth, and a buffer that reaches it is reported as discarding.
	limited := limits.MessageTTL > 0 || limits.MaxBytes > 0 || s.control.RecordDiscarded.Load() || s.control.BufferDiscards()
	switch {
	case w.expiring.Load() && !limited:
		w.detector.Proven = 0
	case w.delivered.Load() || limited:
		if lost := w.detector.Report(time.Now()); lost > 0 {
			w.noticed = false
			s.reporter.Gap(fmt.Sprintf(left+": it was purged, or has a TTL or a length limit, from the file or from a policy", lost, s.queue), lost)
		}
	case !w.noticed:
		w.noticed = true
		s.reporter.Notice(fmt.Sprintf(left+"; unless their own expiration ended, which the next delivery will show, that is a gap", w.detector.Proven, s.queue))
		if s.buffer != nil {
			s.buffer.binder.RewriteRecord() // a policy's TTL would remove a new record, and so show itself; it spares an older one
		}
	}
}
