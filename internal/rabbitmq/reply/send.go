package reply

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// maxBatch is how many replies go in one write.
	maxBatch = 64
	// slowestLine is the bytes a second at which a large reply is still not taken for a stall.
	slowestLine = 16 << 10
)

// unsafeHeaders would let the far side choose further queues, or claim a user id. The publisher renames CC.
var unsafeHeaders = []engine.Header{{Name: "BCC"}, {Name: engine.UserIDHeader}}

// reply is a delivery from a reply queue.
type reply struct {
	publish.Message
	to          *address
	tag         uint64
	redelivered bool
}

// consume passes on the replies to one address, in order.
func (s *session) consume(ctx context.Context, a *address, deliveries <-chan *amqp091.Delivery) {
	// Asking takes a round trip to the source, for which a reply should not cross the WAN twice more.
	asks, askedAt := s.link.RunAt == config.AtSource, time.Time{}
	var gone bool
	for d := range deliveries {
		r := &reply{publish.Delivered(d), a, d.Tag, d.Redelivered}
		if s.ch.IsClosed() {
			break // the rest are back in the queue
		}
		if r.Info.Overflow {
			s.limiter.EndOverflow()
			_ = s.ch.Nack(r.tag, false, true) // a failure ends the session
			continue
		}
		if asks && !gone && time.Since(askedAt) > tick {
			gone, askedAt = s.path.CallerGone(ctx, a.name), time.Now()
		}
		switch {
		case !gone && r.Info.Undecodable == nil:
			select {
			case s.arrived <- r:
			case <-ctx.Done():
			}
		case !s.take(r):
		case gone:
			s.settle(r, engine.Outcome{Result: engine.Returned})
		default:
			s.settle(r, engine.Outcome{Result: engine.Refused, Detail: r.Info.Undecodable.Error()})
		}
	}
	select {
	case s.cancelled <- a:
	case <-ctx.Done():
	}
}

// take reports whether a reply is new. One that has only lost its ack in a cut is acked again.
func (s *session) take(r *reply) (isNew bool) {
	s.locked(func(t *addresses) {
		isNew = !t.reply(time.Now(), r.to, r.Content.CorrelationId, r.Content.Body, r.redelivered)
	})
	if !isNew {
		s.ack(r)
	}
	return isNew
}

func (s *session) ack(r *reply) {
	_ = s.ch.Ack(r.tag, false) // a failure ends the session
	s.limiter.Release(r.Info.Cost)
}

// returnReplies publishes replies and settles them, until the source's connection fails or is closed.
func (s *session) returnReplies(ctx context.Context) error {
	for {
		err := s.sendAndAwait(ctx)
		_, refused := errors.AsType[*engine.Refusal](err)
		if amqp091.IsAccessRefused(err) {
			err = fault.With(err, "Grant the user write permission on amq.default.")
		}
		// The broker does not say which reply it refused, and has discarded those behind it. None is sent twice.
		outcome := engine.ReplyUnconfirmed
		if s.sent.Len() == 1 && (refused || amqp091.IsChannelError(err)) {
			outcome = engine.ReplyRefused
		}
		if n := s.sent.Len(); n > 0 {
			s.lose(outcome, n, "replies may not have reached their callers: "+err.Error(), cmp.Or(fault.Remedy(err), callAgain))
		}
		for r := s.popSent(); r != nil; r = s.popSent() {
			s.ack(r)
		}
		if refused {
			err = s.path.Resume()
		}
		if err != nil {
			return s.atSource(err)
		}
	}
}

const callAgain = "Replies are sent at most once. Check that the callers time out and call again."

// sendAndAwait returns when the publisher fails, and nothing is being sent any more.
func (s *session) sendAndAwait(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	var sender sync.WaitGroup
	sender.Go(func() { s.send(ctx) })
	defer sender.Wait()
	defer cancel()
	for outcomes := []engine.Outcome(nil); err == nil; {
		outcomes, err = s.path.Await(outcomes[:0])
		for _, outcome := range outcomes {
			s.settle(s.popSent(), outcome)
		}
	}
	return err
}

// popSent removes the oldest reply that has no outcome, if there is one.
func (s *session) popSent() *reply {
	s.sentMu.Lock()
	defer s.sentMu.Unlock()
	if s.sent.Len() == 0 {
		return nil
	}
	return s.sent.Pop()
}

// stalled reports whether the source, with no alarm or cut to excuse it, has left the oldest reply without an
// outcome for too long. Outcomes come in order, so one caller's queue that has lost its quorum holds up all the others.
func (s *session) stalled(now time.Time) bool {
	var oldest *reply
	s.sentMu.Lock()
	if s.sent.Len() > 0 {
		oldest = s.sent.At(0)
	}
	s.sentMu.Unlock()
	if oldest == nil || oldest != s.oldest || s.path.Blocked() != "" || s.path.Cut() != nil {
		s.oldest, s.oldestSince = oldest, now
		return false
	}
	return now.Sub(s.oldestSince) > s.link.StallTimeout+time.Duration(oldest.Info.Size/slowestLine)*time.Second
}

func (s *session) send(ctx context.Context) {
	for {
		var batch []engine.Outgoing
		add := func(r *reply) {
			if s.take(r) {
				s.sentMu.Lock()
				s.sent.Push(r)
				s.sentMu.Unlock()
				batch = append(batch, engine.Outgoing{Message: &r.Message, Edit: &engine.Edit{Route: engine.Route{Key: r.to.name}, Headers: unsafeHeaders}})
			}
		}
		select {
		case r := <-s.arrived:
			add(r)
		case <-ctx.Done():
			return
		}
		for more := true; more && len(batch) < maxBatch; {
			select {
			case r := <-s.arrived:
				add(r)
			default:
				more = false
			}
		}
		s.path.Publish(batch)
	}
}

// settle counts a reply's outcome. The address of a caller that has gone is kept only for the replies that are still to be counted.
func (s *session) settle(r *reply, outcome engine.Outcome) {
	s.ack(r)
	switch outcome.Result {
	case engine.Confirmed:
		s.log.CountReplies(engine.ReplyReturned, 1)
	case engine.Returned:
		s.log.CountReplies(engine.ReplyGone, 1)
		s.locked(func(t *addresses) {
			if len(r.to.awaited) == 0 {
				t.remove(r.to)
			}
		})
	default:
		s.lose(engine.ReplyRefused, 1, "a reply was refused: "+cmp.Or(outcome.Detail, "the caller's queue is full or failing"), callAgain)
	}
}
