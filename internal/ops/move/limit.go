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
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// A quorum queue counts each message that a move gives back, and discards one that comes back too often.
// So a move takes one message until that is confirmed, and leaves a stand-in for one that fails again.

var errLastDelivery = errors.New("its queue's delivery limit is used up")

// keeper keeps a stand-in in the store for as long as the oldest message of a move needs one.
type keeper struct {
	store standInStore

	mu      sync.Mutex
	tried   uint64 // the tag of the message for which it last saved one
	failure error
}

func (k *keeper) keep(d engine.Delivery, depth int) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tried != d.Tag || k.failure != nil {
		life := standInLife
		if d.Budget().HalfUsed() {
			life = wornStandInLife
		}
		if k.tried, k.failure = d.Tag, d.Undecodable; k.failure == nil {
			k.failure = k.store.save(newStandIn(d.Message, depth), life)
		}
	}
	return k.failure
}

// forgetUnless discards the stand-in of any message but the one with this tag.
func (k *keeper) forgetUnless(tag uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tried != tag && k.tried != 0 {
		_ = k.store.discard() // one that stays is known to be stale by the source's depth
		k.tried = 0
	}
}

// anticipate saves a stand-in as soon as the oldest message is held up, since a kill leaves no time to.
func (r *run) anticipate(ctx context.Context, from *source) {
	const heldUp = 250 * time.Millisecond
	var before, tried uint64
	for backoff.Sleep(ctx, heldUp) {
		if q := from.feed.Load(); q != nil {
			oldest, depth := q.oldest()
			if r.keeper.forgetUnless(oldest.Tag); oldest.Tag == before && oldest.Tag != tried && oldest.Budget().NeedsCopy() {
				tried = oldest.Tag
				_ = r.keeper.keep(oldest, depth) // beforeGivingBack tries again
			}
			before = oldest.Tag
		}
	}
}

// beforeGivingBack runs when the engine has let go of the feed, for whatever reason. It holds on to a
// message that it cannot protect, and goes on offering that to the destination.
func (r *run) beforeGivingBack(ctx context.Context, q *quota) {
	for {
		oldest, depth := q.oldest()
		if r.keeper.forgetUnless(oldest.Tag); !oldest.Budget().NeedsCopy() {
			return
		}
		why := errLastDelivery
		if oldest.Budget().Last() {
			ctx = context.WithoutCancel(ctx)
		} else if why = r.keeper.keep(oldest, depth); why == nil {
			r.note("a copy of the oldest message is in queue %q; the next move tries that first, which spares the source's delivery limit", r.keeper.store.queue)
			return
		} else if !oldest.Budget().HalfUsed() || ctx.Err() != nil {
			r.note("the oldest message has been given back %d times, and its queue may discard it after %d; no copy could be kept to spare it: %v",
				oldest.Count+1, oldest.MaxDeliveries-1, why)
			return
		}
		r.hold(fmt.Sprintf("waiting, since the source may discard a message that is given back again (%v)", why))
		if oldest.Undecodable == nil && r.send(ctx, oldest.Message) == nil {
			q.Settle(oldest.Tag, engine.AckOne)
			r.rescued++
		} else {
			backoff.Sleep(ctx, time.Second)
		}
	}
}

// findStandIn returns the stand-in of an earlier move, unless its original may have been taken since.
func (r *run) findStandIn(ctx context.Context, conn *amqp091.Conn) *standIn {
	const handover = 3 * time.Second // for the source to have back what the last move held
	s := r.keeper.store.load(ctx, conn)
	if s == nil {
		return nil
	}
	for began := time.Now(); time.Since(began) < handover; {
		if queue, err := conn.Queue(ctx, r.link.From.Name); err == nil && queue.Messages >= s.depth && queue.Consumers == 0 {
			r.depth = queue.Messages
			return s
		}
		if !backoff.Sleep(ctx, tick) {
			return nil
		}
	}
	_ = r.keeper.store.discard() // the next move would find it stale too
	return nil
}

// sendStandIn tries the destination without touching the source. Once that has worked, the original must not be sent too.
func (r *run) sendStandIn(ctx context.Context, s *standIn) error {
	if err := r.send(ctx, s); err != nil {
		return fault.With(fmt.Errorf("the source was left alone, since the copy of its oldest message in queue %q failed: %w", r.keeper.store.queue, err),
			fault.Remedy(err))
	}
	r.inspector.sent = s
	_ = r.keeper.store.discard() // one that stays is known to be stale by the source's depth
	return nil
}

// skipOriginal is the inspector of a move. It lets the original of a stand-in be acked without being sent.
type skipOriginal struct {
	engine.Inspector
	sent *standIn // until its original is found
}

func (i *skipOriginal) Inspect(m engine.Message, brokers engine.Brokers) engine.Verdict {
	if i.sent != nil && i.sent.standsFor(m) {
		i.sent = nil
		return engine.Verdict{Action: config.Drop, Reason: engine.ReasonFiltered}
	}
	return i.Inspector.Inspect(m, brokers)
}
