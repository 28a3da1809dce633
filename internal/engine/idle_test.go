package engine

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// idleSource has one sample, which holds for six seconds, and then fails every sample.
type idleSource struct{ fakeSource }

func (idleSource) Watch(ctx context.Context, report func(Sample)) {
	report(Sample{Holds: 6 * time.Second})
	for time.Sleep(6 * time.Second); ctx.Err() == nil; time.Sleep(time.Second) {
		report(Sample{Err: errors.New("no leader")})
	}
}

func TestSampleThatHoldsKeepsTheLagKnownAndDoesNotPutOffAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := &ends{}
		l := New(Spec{
			Link: config.NewLink("test", config.Source{}, config.Destination{}), Source: idleSource{fakeSource{e}},
			Destination: fakeDestination{e}, Parking: fakeDestination{e},
			Inspector: byFate{}, Log: NewLog(slog.New(slog.DiscardHandler), NewMeter(func(float64) {})),
		})
		defer start(t, l)()
		r := rig{ends: e, Link: l, t: t}
		r.after(5500*time.Millisecond, Running, "")
		if snap := l.Snapshot(); !snap.LagKnown || snap.Lag != 0 {
			t.Errorf("the lag is %v, and known: %v", snap.Lag, snap.LagKnown)
		}
		r.after(time.Second, Running, "")
		if snap := l.Snapshot(); snap.LagKnown || snap.Lag != 500*time.Millisecond {
			t.Errorf("after a failed sample the lag is %v, and known: %v", snap.Lag, snap.LagKnown)
		}
		r.after(23*time.Second, Running, "")
		r.after(time.Second, Stalled, "no leader")
	})
}

func TestRateAfterALongRestCountsOnlyTheLastSecond(t *testing.T) {
	s, meter, now := speedometer{}, NewMeter(nil), time.Now()
	for range 10 {
		now = now.Add(6 * time.Second)
		s.record(now, meter)
	}
	meter.forwarded.Add(100)
	s.record(now.Add(5*time.Second), meter)
	if rate, _ := s.read(); rate != 100 {
		t.Errorf("the rate is %v", rate)
	}
}
