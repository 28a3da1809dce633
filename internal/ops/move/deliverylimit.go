package move

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/headcopy"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// A quorum queue counts each message that a move gives back, and discards one that comes back too often.
// So a move takes one message until that is confirmed, and leaves a copy for one that fails again.

var errLastDelivery = errors.New("its queue's delivery limit is used up")

// copyKeeper keeps a copy in the store for as long as the oldest message of a move needs one.
type copyKeeper struct {
	store headcopy.Store

	mu      sync.Mutex
	tried   uint64 // the tag of the message for which it last saved one
	failure error
}

func (k *copyKeeper) save(d engine.Delivery, depth int) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tried != d.Tag || k.failure != nil {
		life := headcopy.Life
		if d.Budget().HalfUsed() {
			life = headcopy.LongLife
		}
		if k.tried, k.failure = d.Tag, d.Undecodable; k.failure == nil {
			k.failure = k.store.Save(headcopy.New(d.Message, depth), life)
		}
	}
	return k.failure
}

// discardUnless discards the copy of any message but the one with this tag.
func (k *copyKeeper) discardUnless(tag uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tried != tag && k.tried != 0 {
		_ = k.store.Discard() // if this fails, the source's depth shows the next move that the copy is stale
		k.tried = 0
	}
}

// saveCopyWhenStuck saves a copy as soon as the oldest message is held up, since a kill would leave no time for that.
func (r *run) saveCopyWhenStuck(ctx context.Context, from *source) {
	const stuckAfter = 250 * time.Millisecond
	var before, tried uint64
	for backoff.Sleep(ctx, stuckAfter) {
		if q := from.feed.Load(); q != nil {
			oldest, depth := q.oldest()
			if r.copies.discardUnless(oldest.Tag); oldest.Tag == before && oldest.Tag != tried && oldest.Budget().NeedsCopy() {
				tried = oldest.Tag
				_ = r.copies.save(oldest, depth) // beforeRequeue tries again
			}
			before = oldest.Tag
		}
	}
}

// beforeRequeue runs when the engine has let go of the feed, for whatever reason. It holds on to a
// message that it cannot protect, and goes on offering that to the destination.
func (r *run) beforeRequeue(ctx context.Context, q *countedFeed) {
	for {
		oldest, depth := q.oldest()
		if r.copies.discardUnless(oldest.Tag); !oldest.Budget().NeedsCopy() {
			return
		}
		why := errLastDelivery
		if oldest.Budget().Last() {
			ctx = context.WithoutCancel(ctx)
		} else if why = r.copies.save(oldest, depth); why == nil {
			r.note("a copy of the oldest message is in queue %q; the next move tries that first, which spares the source's delivery limit", r.copies.store.Queue)
			return
		} else if !oldest.Budget().HalfUsed() || ctx.Err() != nil {
			r.note("the oldest message has been given back %d times, and its queue may discard it after %d; no copy could be kept to spare it: %v",
				oldest.Count+1, oldest.MaxDeliveries-1, why)
			return
		}
		r.showWaiting(fmt.Sprintf("waiting, since the source may discard a message that is given back again (%v)", why))
		if oldest.Undecodable == nil && r.send(ctx, oldest.Message) == nil {
			q.Settle(oldest.Tag, engine.AckOne)
			r.movedDirectly++
		} else {
			backoff.Sleep(ctx, time.Second)
		}
	}
}

// findCopy returns the copy of an earlier move, unless its original may have been taken since.
func (r *run) findCopy(ctx context.Context, conn *amqp091.Conn) *headcopy.Copy {
	const requeueTimeout = 3 * time.Second // for the source to have back what the last move held
	s := r.copies.store.Load(ctx, conn)
	if s == nil {
		return nil
	}
	for began := time.Now(); time.Since(began) < requeueTimeout; {
		if queue, err := conn.Queue(ctx, r.link.From.Name); err == nil && queue.Messages >= s.Depth && queue.Consumers == 0 {
			r.depth = queue.Messages
			return s
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return nil
		}
	}
	_ = r.copies.store.Discard() // the next move would find it stale too
	return nil
}

// sendCopy tries the destination without touching the source. Once that has worked, the original must not be sent too.
func (r *run) sendCopy(ctx context.Context, s *headcopy.Copy) error {
	if err := r.send(ctx, s); err != nil {
		return fault.With(fmt.Errorf("the source was left alone, since the copy of its oldest message in queue %q failed: %w", r.copies.store.Queue, err),
			fault.Remedy(err))
	}
	r.inspector.sent = s
	_ = r.copies.store.Discard() // if this fails, the source's depth shows the next move that the copy is stale
	return nil
}

// skipOriginal is the inspector of a move. It lets the original of a copy be acked without being sent.
type skipOriginal struct {
	engine.Inspector
	sent *headcopy.Copy // until its original is found
}

func (i *skipOriginal) Inspect(m engine.Message, brokers engine.Brokers) engine.Verdict {
	if i.sent != nil && i.sent.IsCopyOf(m) {
		i.sent = nil
		return engine.Verdict{Action: config.Drop, Reason: engine.ReasonFiltered}
	}
	return i.Inspector.Inspect(m, brokers)
}
