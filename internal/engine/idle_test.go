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

// idleSource is asked once, is inferred to be empty for five seconds, and then fails every sample.
type idleSource struct{ fakeSource }

func (idleSource) Watch(ctx context.Context, report func(Sample)) {
	for i := 0; ctx.Err() == nil; i++ {
		if i <= 5 {
			report(Sample{Inferred: i > 0})
		} else {
			report(Sample{Err: errors.New("no leader")})
		}
		time.Sleep(time.Second)
	}
}

func TestInferredSamplesKeepTheLagKnownAndDoNotPutOffAStall(t *testing.T) {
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
		r.after(24*time.Second, Running, "")
		r.after(time.Second, Stalled, "no leader")
	})
}
