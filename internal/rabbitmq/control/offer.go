package control

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// offerTime is how long a replica leaves a lease that it has handed over to the others. A standby that sees
	// the consumer go takes it within three seconds, or five if it is reluctant.
	offerTime = 8 * time.Second
	// passTime is how long a reluctant replica leaves a free lease to the others. It exceeds their LikelyRetry.
	passTime = 2 * time.Second
	// passRest is how long it then keeps any lease that it gets. Replicas that pass can take each other for the
	// holder, and would otherwise go on passing while nobody runs the link.
	passRest = 30 * time.Second
	// offerPoll spaces out the looks at an offered lease, each of which is an error in the broker's log.
	offerPoll = 500 * time.Millisecond
)

// OfferLease says that the last connection was closed so that another replica can take the lease. The next Open
// waits for that, and takes the lease back if none does. Open's goroutine calls it.
func (c *ControlQueues) OfferLease() {
	c.standby.Store(true)
	c.lease.offer(offerTime)
}

// takeLease takes the lease on a connection. After an error, the connection must be closed.
func (c *ControlQueues) takeLease(ctx context.Context, conn *amqp091.Conn, mayWait bool) error {
	return c.lease.acquireInTurn(ctx, mayWait, c.Reluctant,
		func() bool {
			return amqp091.Code(lookAtLock(ctx, conn, LeaseQueue(c.Link.Name))) == amqp.ResourceLocked
		},
		func() error {
			return c.lease.acquire(ctx, mayWait, conn.Done(), func() error { return TryLease(ctx, conn, c.Link) })
		})
}

func (l *leaseTiming) offer(d time.Duration) { l.held, l.offeredUntil = false, time.Now().Add(d) }

// acquireInTurn calls acquire, but lets other replicas go first: after an offer, and once if this replica is a
// reluctant standby. Only taking a lease shows that it is free, so such a replica takes it and offers it at once.
func (l *leaseTiming) acquireInTurn(ctx context.Context, wasStandby bool, reluctant, taken func() bool, acquire func() error) error {
	for time.Now().Before(l.offeredUntil) {
		if !backoff.Sleep(ctx, min(offerPoll, time.Until(l.offeredUntil))) {
			return ctx.Err()
		}
		if taken() {
			l.offeredUntil, l.reportedStandby = time.Time{}, true
			return engine.ErrStandby
		}
	}
	err := acquire()
	if err == nil && wasStandby && reluctant != nil && reluctant() && time.Since(l.passedAt) > passRest {
		l.passedAt = time.Now()
		l.offer(passTime)
		return engine.ErrStandby
	}
	return err
}
