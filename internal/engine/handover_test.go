package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/balance"
)

// sharedEnds are ends with a lease that another replica can hold, and a destination that takes a second to connect.
type sharedEnds struct {
	fakeSource
	offered, taken, unreachable, binding atomic.Bool
	givenBack                            atomic.Int64
}

type countingFeed struct{ *sharedEnds }

func (f countingFeed) Run(ctx context.Context, inbox Inbox) error {
	defer context.AfterFunc(ctx, func() { f.givenBack.Add(int64(f.read(&f.unacked))) })()
	return f.fakeSource.Run(ctx, inbox)
}

func (s *sharedEnds) Open(ctx context.Context) (Feed, error) {
	if s.offered.Swap(false) {
		backoff.Sleep(ctx, 2*time.Second)
	}
	if s.taken.Load() {
		return nil, ErrStandby
	}
	return countingFeed{s}, nil
}

func (s *sharedEnds) Watch(ctx context.Context, report func(Sample)) {
	s.fakeSource.Watch(ctx, func(sample Sample) {
		if s.binding.Load() {
			sample.Condition = Condition{State: Connecting, Reason: "updating the buffer's bindings"}
		}
		report(sample)
	})
}

type slowDestination struct{ *sharedEnds }

func (d slowDestination) Open(ctx context.Context, lane int) (Publisher, error) {
	if backoff.Sleep(ctx, time.Second); d.unreachable.Load() {
		return nil, errors.New("no route to host")
	}
	return fakeDestination{d.ends}.Open(ctx, lane)
}

func withReplica(t *testing.T, e *ends, prepare func(*sharedEnds), test func(r rig, s *sharedEnds)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s, link := &sharedEnds{fakeSource: fakeSource{e}}, config.NewLink("test", config.Source{}, config.Destination{})
		link.Prefetch = 50
		prepare(s)
		l := New(Spec{
			Link: link, Source: s, Destination: slowDestination{s}, Parking: fakeDestination{e}, OfferLease: func() { s.offered.Store(true) },
			Inspector: byFate{}, Log: NewLog(slog.New(slog.DiscardHandler), NewMeter(func(float64) {})),
		})
		stop := start(t, l)
		defer stop()
		test(rig{e, l, t, stop}, s)
	})
}

func alone(*sharedEnds) {}

// reaches waits for a standing, and fails if the link is in a state that counts as failing on the way.
func (r rig) reaches(want balance.Standing) {
	r.t.Helper()
	for began := time.Now(); r.Standing() != want; time.Sleep(time.Millisecond) {
		if c := r.Snapshot().Condition; c.State.Worse(Paused) || time.Since(began) > time.Minute {
			r.t.Fatalf("the link is %s (%s) in standing %d, on its way to %d", c.State, c.Reason, r.Standing(), want)
		}
	}
}

func TestHandOverGivesNothingBackAndNeverShowsAsFailing(t *testing.T) {
	withReplica(t, &ends{ready: 100_000}, alone, func(r rig, s *sharedEnds) {
		r.after(3*time.Second, Running, "")
		s.taken.Store(true)
		r.HandOver()
		r.reaches(balance.Offered)
		r.reaches(balance.Elsewhere)
		sends := r.read(&r.sends)
		r.expect("acked", &r.acked, max(1, sends), sends)
		if counts := r.Snapshot().Counts; s.givenBack.Load() > 0 || counts.Reconnects > 0 || counts.HandOvers != 1 {
			t.Errorf("%d messages were given back, with counts %+v", s.givenBack.Load(), counts)
		}

		s.binding.Store(true)
		time.AfterFunc(3*time.Second, func() { s.binding.Store(false) })
		s.taken.Store(false)
		r.reaches(balance.Movable)
	})
}

func TestHandOverIsCalledOffIfTheDestinationKeepsAMessageWaiting(t *testing.T) {
	withReplica(t, &ends{ready: 200, deaf: true}, alone, func(r rig, s *sharedEnds) {
		r.after(3*time.Second, Running, "")
		r.HandOver()
		r.reaches(balance.Leaving)
		r.reaches(balance.Movable)
		r.with(func() { r.deaf = false })
		r.after(time.Minute, Running, "")
		r.expect("acked", &r.acked, 200, 200)
		if s.givenBack.Load() > 0 || r.Snapshot().HandOvers > 0 {
			t.Errorf("%d messages were given back, in %d hand-overs", s.givenBack.Load(), r.Snapshot().HandOvers)
		}
	})
}

func TestLinkInTroubleIsNotHandedOver(t *testing.T) {
	for state, e := range map[State]*ends{
		Paused: {paused: true}, Blocked: {ready: 10, alarm: "disk"}, Stalled: {ready: 10, deaf: true},
	} {
		withReplica(t, e, alone, func(r rig, _ *sharedEnds) {
			r.after(35*time.Second, state, "")
			if r.HandOver(); r.Standing() != balance.Fixed {
				t.Errorf("a %s link is in standing %d", state, r.Standing())
			}
		})
	}
}

func TestLinkThatIsGivenUpForItsDestinationStaysDownForAWhile(t *testing.T) {
	withReplica(t, &ends{ready: 10}, func(s *sharedEnds) { s.unreachable.Store(true) }, func(r rig, s *sharedEnds) {
		r.after(3*time.Second, Down, "no route")
		if r.Standing() != balance.Stranded {
			t.Fatalf("the standing is %d", r.Standing())
		}
		s.taken.Store(true)
		r.HandOver()
		r.after(strandedShown-time.Second, Down, "no route")
		r.after(2*time.Second, Standby, "another replica")
		r.expect("messages at the source", &r.ready, 10, 10)
	})
}
