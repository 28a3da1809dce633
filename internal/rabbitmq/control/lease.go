package control

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Each failed try at the lease is an error in the broker's log, so a standby tries often only while
// there are signs that the holder has gone.
const (
	eagerTry    = 400 * time.Millisecond
	LikelyRetry = 1500 * time.Millisecond
	IdleRetry   = 15 * time.Second
	// namesakeTries outlasts the moment in which a dying holder has lost one of its two queues.
	namesakeTries = 4
)

var ErrNameInUse = fault.With(
	errors.New("the link's name is in use by a link with another destination"),
	"Rename one of the two links: a name must be unique in its source vhost, across all files.")

// lease is what one attempt to take the lease tells the next.
type lease struct {
	held    bool // by the last connection
	lostAt  time.Time
	standby bool // the link has been told so
}

// begin starts an attempt, and reports whether it may wait for the lease.
func (l *lease) begin() (patient bool) {
	if l.held {
		l.held, l.lostAt = false, time.Now()
	}
	patient, l.standby = l.standby, false
	return patient
}

func (c *ControlQueues) claim(ctx context.Context, conn *amqp091.Conn, patient bool) error {
	// A broker takes up to three heartbeat intervals to notice that our own last connection is dead.
	ownUntil := c.lease.lostAt.Add(4 * c.Link.From.Cluster.Heartbeat)
	var changedAt time.Time
	for namesakes := 0; ; {
		err := TryLease(ctx, conn, c.Link)
		switch {
		case err == nil:
			c.lease.held = true
			return nil
		case errors.Is(err, ErrNameInUse) && namesakes < namesakeTries:
			namesakes++
		case !errors.Is(err, engine.ErrStandby):
			return err
		case time.Now().Before(ownUntil):
		case !patient:
			c.lease.standby = true
			return err
		default:
			c.awaitChance(ctx, conn, &changedAt)
			continue
		}
		if !backoff.Sleep(ctx, eagerTry) {
			return ctx.Err()
		}
	}
}

// awaitChance returns when the lease is worth another try.
func (c *ControlQueues) awaitChance(ctx context.Context, conn *amqp091.Conn, changedAt *time.Time) {
	began, consumers := time.Now(), c.consumers.Load()
	for backoff.Sleep(ctx, eagerTry/2) {
		select {
		case <-conn.Done():
			return
		default:
		}
		if c.consumers.Load() != consumers {
			*changedAt = time.Now()
			return
		}
		likely := consumers == 0 && !c.paused.Load() || time.Since(*changedAt) < 3*LikelyRetry
		if waited := time.Since(began); waited >= IdleRetry || likely && waited >= LikelyRetry {
			return
		}
	}
}

// TryLease takes a link's lease, or says who has it.
func TryLease(ctx context.Context, conn *amqp091.Conn, link config.Link) error {
	identity, name := identityQueue(link), LeaseQueue(link.Name)
	unlockIdentity, spare, err := lockOrSpare(ctx, conn, identity, engine.ErrStandby)
	if err != nil {
		return err
	}
	if spare {
		identity, name = SpareOf(identity), SpareOf(name)
	}
	unlockName, err := Lock(ctx, conn, name, ErrNameInUse)
	giveWay := func(reason error) error { return cmp.Or(unlockName(ctx), unlockIdentity(ctx), reason) }
	switch {
	case errors.Is(err, ErrNameInUse):
		return errors.Join(err, unlockIdentity(ctx))
	case err != nil || spare:
		return err
	case spareHeld(ctx, conn, identity):
		return giveWay(engine.ErrStandby)
	case spareHeld(ctx, conn, name):
		return giveWay(ErrNameInUse)
	}
	return ctx.Err()
}

// TryBindingLease takes the lease by which one replica of an unordered link binds the buffer, or returns taken.
func TryBindingLease(ctx context.Context, conn *amqp091.Conn, link string, taken error) error {
	name := BindingLeaseQueue(link)
	unlock, spare, err := lockOrSpare(ctx, conn, name, taken)
	if err == nil && !spare && spareHeld(ctx, conn, name) {
		err = cmp.Or(unlock(ctx), taken)
	}
	return err
}
