package engine

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/tcpinfo"
)

const lineRTT = 100 * time.Millisecond

// measuredLine is a narrowLine whose publishers give figures: those of stats, at each reading.
type measuredLine struct {
	narrowLine
	stats    func(reading int64) tcpinfo.Stats // nil on a system that gives none
	readings *atomic.Int64
}

type measuredPublisher struct {
	Publisher
	line measuredLine
}

func (l measuredLine) Open(ctx context.Context, lane int) (Publisher, error) {
	publisher, err := l.narrowLine.Open(ctx, lane)
	return measuredPublisher{publisher, l}, err
}

func (p measuredPublisher) LineStats() (stats tcpinfo.Stats) {
	if n := p.line.readings.Add(1); p.line.stats != nil {
		stats = p.line.stats(n)
		stats.Sent, stats.Connections = n*100_000, 1
	}
	return stats
}

// drawingSource draws on the link's memory, so that the budget gives the link an allowance.
type drawingSource struct{ fakeSource }

func (s drawingSource) Open(context.Context) (Feed, error) { return s, nil }

func (s drawingSource) Run(ctx context.Context, inbox Inbox) error {
	inbox.Memory().Take(numbered{}.Size())
	return s.fakeSource.Run(ctx, inbox)
}

// onLine runs a link with a backlog, over a line that carries 500 messages a second.
func onLine(t *testing.T, e *ends, stats func(int64) tcpinfo.Stats, configure func(*Spec), test func(*testing.T, *Link, *atomic.Int64)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		line := measuredLine{narrowLine{lineRTT, 2 * time.Millisecond}, stats, &atomic.Int64{}}
		spec := Spec{
			Link: config.NewLink("test", config.Source{}, config.Destination{}), Source: fakeSource{e}, Destination: line,
			Inspector: byFate{}, Log: NewLog(slog.New(slog.DiscardHandler), NewMeter(func(float64) {})),
		}
		if configure != nil {
			configure(&spec)
		}
		link := New(spec)
		defer start(t, link)()
		test(t, link, line.readings)
	})
}

func TestLinkNamesItsBottleneckAndKeepsToIt(t *testing.T) {
	quiet := tcpinfo.Stats{RTT: lineRTT, MinRTT: lineRTT}
	with := func(change func(s *tcpinfo.Stats, n int64)) func(int64) tcpinfo.Stats {
		return func(n int64) tcpinfo.Stats {
			stats := quiet
			change(&stats, n)
			return stats
		}
	}
	for name, c := range map[string]struct {
		stats     func(int64) tcpinfo.Stats
		configure func(*Spec)
		want      Bottleneck
	}{
		"a queue on the line":         {stats: with(func(s *tcpinfo.Stats, _ int64) { s.RTT *= 2 }), want: fullLine},
		"a queue that overflows":      {stats: with(func(s *tcpinfo.Stats, n int64) { s.RTT, s.Resent, s.Waiting = 2*lineRTT, n*1000, 1 }), want: fullLine},
		"a full line with no figures": {want: fullLine},
		"a full line behind a proxy": {stats: with(func(s *tcpinfo.Stats, n int64) {
			s.MinRTT, s.PeerLimited = time.Millisecond, time.Duration(n)*time.Second
		}), want: fullLine},
		"loss":                           {stats: with(func(s *tcpinfo.Stats, n int64) { s.Resent, s.Waiting = n*1000, 1 }), want: lossWithoutBBR},
		"rare loss on a fast line":       {stats: with(func(s *tcpinfo.Stats, n int64) { s.Resent, s.Waiting = (n+17)/20, 1 }), want: lossWithoutBBR},
		"loss that BBR bears":            {stats: with(func(s *tcpinfo.Stats, n int64) { s.Resent, s.Waiting, s.Congestion = n*1000, 1, tcpinfo.BBR }), want: fullLine},
		"loss that BBR cannot bear":      {stats: with(func(s *tcpinfo.Stats, n int64) { s.Resent, s.Waiting, s.Congestion = n*25_000, 1, tcpinfo.BBR }), want: heavyLoss},
		"a broker that does not read":    {stats: with(func(s *tcpinfo.Stats, n int64) { s.Waiting, s.PeerLimited = 1, time.Duration(n)*time.Second }), want: busyDestination},
		"a broker that is slow to reply": {stats: with(func(*tcpinfo.Stats, int64) {}), want: busyDestination},
		"a slow broker on a lossy line":  {stats: with(func(s *tcpinfo.Stats, n int64) { s.Resent = n * 1000 }), want: busyDestination},
		"a small socket":                 {stats: with(func(s *tcpinfo.Stats, _ int64) { s.BufferFull = true }), want: smallSocket},
		"a small prefetch":               {configure: func(s *Spec) { s.Link.Prefetch = 10 }, want: fixedPrefetch},
		"an ample prefetch":              {configure: func(s *Spec) { s.Link.Prefetch = 500 }, want: fullLine},
		"max_prefetch":                   {configure: func(s *Spec) { s.Link.MaxPrefetch = 10 }, want: maxPrefetch},
		"rate_limit":                     {configure: func(s *Spec) { s.Link.RateLimit.Messages = 100 }, want: rateLimited},
		"the shared memory": {
			configure: func(s *Spec) {
				s.Memory, s.Source = memory.NewBudget(int64(40*numbered{}.Size())), drawingSource{s.Source.(fakeSource)}
			},
			want: sharedMemory,
		},
		"max_inflight_bytes": {
			configure: func(s *Spec) { s.Link.MaxInflightBytes = int64(20 * numbered{}.Size()) }, want: maxInflightBytes,
		},
	} {
		t.Run(name, func(t *testing.T) {
			onLine(t, &ends{ready: 100_000}, c.stats, c.configure, func(t *testing.T, link *Link, _ *atomic.Int64) {
				time.Sleep(8 * time.Second)
				for range 30 {
					if got := link.Snapshot().Bottleneck; got != c.want {
						t.Fatalf("got %v, want %v", got, c.want)
					}
					time.Sleep(500 * time.Millisecond)
				}
			})
		})
	}
}

func TestLinkThatKeepsUpReadsNoFigures(t *testing.T) {
	e := &ends{ready: 4000}
	onLine(t, e, nil, nil, func(t *testing.T, link *Link, readings *atomic.Int64) {
		time.Sleep(7 * time.Second)
		before := readings.Load()
		if got := link.Snapshot().Bottleneck; got != fullLine || readings.Load() != before {
			t.Fatalf("with a backlog: %v, and the snapshot read the figures %d times", got, readings.Load()-before)
		}
		time.Sleep(10 * time.Second)
		before = readings.Load()
		for range 200 {
			e.with(func() { e.ready += 10 })
			time.Sleep(100 * time.Millisecond)
			if got := link.Snapshot().Bottleneck; got != noBottleneck {
				t.Fatalf("with a trickle: %v", got)
			}
		}
		if n := readings.Load() - before; n > 0 {
			t.Errorf("read the figures %d times", n)
		}
	})
}

func TestLossyLineWidensTheWindow(t *testing.T) {
	window := func(lost int64) (size int) {
		stats := func(n int64) tcpinfo.Stats { return tcpinfo.Stats{RTT: lineRTT, MinRTT: lineRTT, Resent: n * lost} }
		onLine(t, &ends{ready: 100_000}, stats, nil, func(_ *testing.T, link *Link, _ *atomic.Int64) {
			time.Sleep(10 * time.Second)
			size = link.Snapshot().Window
		})
		return size
	}
	if clean, lossy := window(0), window(1000); lossy < clean+90 {
		t.Errorf("window %d with no loss and %d with, where a round trip holds 50", clean, lossy)
	}
}

func TestEndThatDoesNotWorkIsTheLimit(t *testing.T) {
	for want, e := range map[health.Limit]*ends{
		health.BySource:      {ready: 1000, mute: true},
		health.ByDestination: {ready: 1000, alarm: "low on disk"},
		health.ByNothing:     {ready: 1000, paused: true},
	} {
		onFakeClock(t, e, func(*config.Link) {}, func(r rig) {
			time.Sleep(10 * time.Second)
			if got := r.Snapshot().Bottleneck; got.Limit != want {
				r.t.Errorf("got %v, want %s", got, want)
			}
		})
	}
}

func TestVerdictChangesOnlyForALastingDiagnosis(t *testing.T) {
	var v verdict
	follow := func(want Bottleneck, diagnoses ...Bottleneck) {
		t.Helper()
		for _, d := range diagnoses {
			v = v.after(d)
		}
		if v.current != want {
			t.Fatalf("the verdict is %v, want %v", v.current, want)
		}
	}
	follow(Bottleneck{}, fullLine, fullLine, fullLine, fullLine)
	follow(fullLine, fullLine, fullLine)
	for range 10 {
		follow(fullLine, busyDestination)
		follow(fullLine, noBottleneck)
		follow(fullLine, fullLine)
	}
	// Two other diagnoses that take turns must not keep a verdict alive that neither bears out.
	follow(busySource, busySource, heavyLoss, busySource, heavyLoss, busySource)
}
