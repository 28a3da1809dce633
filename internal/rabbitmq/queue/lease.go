package queue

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
	eagerTry  = 400 * time.Millisecond
	likelyTry = 1500 * time.Millisecond
	idleTry   = 15 * time.Second
	// namesakeTries outlasts the moment in which a dying holder has lost one of its two queues.
	namesakeTries = 4
)

var errNamesake = fault.With(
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

func (h *Home) claim(ctx context.Context, conn *amqp091.Conn, patient bool) error {
	// A broker takes up to three heartbeat intervals to notice that our own last connection is dead.
	ownUntil := h.lease.lostAt.Add(4 * h.link.From.Cluster.Heartbeat)
	var changedAt time.Time
	for namesakes := 0; ; {
		err := tryLease(ctx, conn, h.link)
		switch {
		case err == nil:
			h.lease.held = true
			return nil
		case errors.Is(err, errNamesake) && namesakes < namesakeTries:
			namesakes++
		case !errors.Is(err, engine.ErrStandby):
			return err
		case time.Now().Before(ownUntil):
		case !patient:
			h.lease.standby = true
			return err
		default:
			h.awaitChance(ctx, conn, &changedAt)
			continue
		}
		if !backoff.Sleep(ctx, eagerTry) {
			return ctx.Err()
		}
	}
}

// awaitChance returns when the lease is worth another try.
func (h *Home) awaitChance(ctx context.Context, conn *amqp091.Conn, changedAt *time.Time) {
	began, consumers := time.Now(), h.consumers.Load()
	for backoff.Sleep(ctx, eagerTry/2) {
		select {
		case <-conn.Done():
			return
		default:
		}
		if h.consumers.Load() != consumers {
			*changedAt = time.Now()
			return
		}
		likely := consumers == 0 && !h.paused.Load() || time.Since(*changedAt) < 3*likelyTry
		if waited := time.Since(began); waited >= idleTry || likely && waited >= likelyTry {
			return
		}
	}
}

// tryLease takes a link's lease, or says who has it.
func tryLease(ctx context.Context, conn *amqp091.Conn, link config.Link) error {
	identity, name := identityQueue(link), leaseQueue(link.Name)
	unlockIdentity, spare, err := lockOrSpare(ctx, conn, identity, engine.ErrStandby)
	if err != nil {
		return err
	}
	if spare {
		identity, name = spareOf(identity), spareOf(name)
	}
	unlockName, err := lock(ctx, conn, name, errNamesake)
	giveWay := func(reason error) error { return cmp.Or(unlockName(ctx), unlockIdentity(ctx), reason) }
	switch {
	case errors.Is(err, errNamesake):
		return errors.Join(err, unlockIdentity(ctx))
	case err != nil || spare:
		return err
	case spareHeld(ctx, conn, identity):
		return giveWay(engine.ErrStandby)
	case spareHeld(ctx, conn, name):
		return giveWay(errNamesake)
	}
	return ctx.Err()
}
