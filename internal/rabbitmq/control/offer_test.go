package control

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/lab"
)

// openInTurn is open for a replica that shares its links.
func (b *leaseBench) openInTurn(ctx context.Context, reluctant bool) error {
	mayWait := b.begin()
	try := func() error {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.answer
	}
	return b.acquireInTurn(ctx, mayWait, func() bool { return reluctant }, func() bool { return try() != nil },
		func() error { return b.acquire(ctx, mayWait, b.closed, try) })
}

func TestOfferEndsWhenTheLeaseIsTakenOrElseWithTakingItBack(t *testing.T) {
	for takenAt, want := range map[time.Duration]struct {
		err   error
		after time.Duration
	}{time.Second: {engine.ErrStandby, time.Second + offerPoll}, time.Minute: {nil, offerTime}} {
		synctest.Test(t, func(t *testing.T) {
			b := newLeaseBench(nil, 0)
			lab.Must(t, b.openInTurn(t.Context(), true))
			b.offer(offerTime)
			b.at(takenAt, func() { b.answer = engine.ErrStandby })
			if err := b.openInTurn(t.Context(), true); !errors.Is(err, want.err) || time.Since(b.began) != want.after {
				t.Errorf("taken at %v: got %v after %v, want %v", takenAt, err, time.Since(b.began), want)
			}
		})
	}
}

func TestReluctantStandbyPassesOnceOnAFreeLease(t *testing.T) {
	for reluctant, want := range map[bool]time.Duration{false: 0, true: passTime} {
		synctest.Test(t, func(t *testing.T) {
			b := newLeaseBench(engine.ErrStandby, 1)
			err := b.openInTurn(t.Context(), reluctant)
			for b.answer = nil; errors.Is(err, engine.ErrStandby) && time.Since(b.began) < time.Minute; {
				err = b.openInTurn(t.Context(), reluctant)
			}
			if err != nil || time.Since(b.began) != want {
				t.Errorf("reluctant %v: got %v after %v, want the lease after %v", reluctant, err, time.Since(b.began), want)
			}
		})
	}
}

// Across a WAN, a replica that passes holds the lease for longer than offerPoll, so the other takes it for a holder.
func TestTwoReluctantStandbysDoNotPassForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hold, reconnect = time.Second, 500 * time.Millisecond
		ctx, stop := context.WithTimeout(t.Context(), 20*time.Second)
		defer stop()
		var locked, kept atomic.Bool
		var standbys sync.WaitGroup
		for range 2 {
			l := &leaseTiming{reportedStandby: true}
			standbys.Go(func() {
				for backoff.Sleep(ctx, reconnect) {
					mayWait, mine := l.begin(), false
					err := l.acquireInTurn(ctx, mayWait, func() bool { return true }, locked.Load, func() error {
						return l.acquire(ctx, mayWait, nil, func() error {
							if mine = ctx.Err() == nil && locked.CompareAndSwap(false, true); !mine {
								return cmp.Or(ctx.Err(), engine.ErrStandby)
							}
							time.Sleep(hold)
							return nil
						})
					})
					if err == nil {
						kept.Store(true)
						stop()
					} else if mine {
						locked.Store(false)
					}
				}
			})
		}
		if standbys.Wait(); !kept.Load() {
			t.Error("nobody runs the link")
		}
	})
}
