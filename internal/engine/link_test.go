package engine

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// These tests are about time: stalls, back-off, rate limits and stopping. They run a whole link on a
// fake clock, and fail if it leaves a goroutine behind. Delivery is tested on real brokers.

// ends is a source with a backlog and a destination 100 ms away.
type ends struct {
	mu                       sync.Mutex
	ready, unacked, acked    int
	want                     int
	feeds, publishers, sends int
	mute, deaf, nacks        bool
	alarm                    string
	paused                   bool
	slowToCancel             bool

	sourceCut, destinationCut error
}

func (e *ends) with(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
}

func (e *ends) read(field *int) (n int) {
	e.with(func() { n = *field })
	return n
}

type fakeSource struct{ *ends }

func (s fakeSource) Open(context.Context) (Feed, error) {
	s.with(func() { s.feeds++ })
	return s, nil
}

func (s fakeSource) Watch(ctx context.Context, report func(Sample)) {
	for ctx.Err() == nil {
		var sample Sample
		s.with(func() { sample = Sample{Ready: s.ready, Paused: s.paused, CallTime: time.Millisecond} })
		report(sample)
		time.Sleep(time.Second)
	}
}

func (s fakeSource) Run(ctx context.Context, inbox Inbox) error {
	defer s.with(func() { s.ready, s.unacked, s.want = s.ready+s.unacked, 0, 0 })
	for ctx.Err() == nil {
		var tag int
		var stopped bool
		s.with(func() {
			stopped = s.want == 0 && !s.slowToCancel
			if s.ready > 0 && s.unacked < s.want && !s.mute {
				s.ready, s.unacked = s.ready-1, s.unacked+1
				tag = s.acked + s.unacked
			}
		})
		if tag > 0 {
			inbox.Deliver(Delivery{Message: numbered{n: tag}, Tag: uint64(tag)})
			continue
		}
		if stopped {
			inbox.Stopped()
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

func (fakeSource) Broker() string  { return "source" }
func (fakeSource) Release(int)     {}
func (fakeSource) Received() int64 { return 0 }
func (s fakeSource) Want(n int)    { s.with(func() { s.want = n }) }
func (s fakeSource) Settle(tag uint64, _ Settlement) {
	s.with(func() { s.acked, s.unacked = int(tag), s.unacked-(int(tag)-s.acked) })
}

type fakeDestination struct{ *ends }

func (d fakeDestination) Open(context.Context, int) (Publisher, error) {
	d.with(func() { d.publishers++ })
	return &fakePublisher{ends: d.ends, due: make(chan time.Time, 1<<16), closed: make(chan struct{})}, nil
}

type fakePublisher struct {
	*ends
	due    chan time.Time
	closed chan struct{}
}

func (p *fakePublisher) Publish(batch []Outgoing) {
	p.with(func() {
		p.sends += len(batch)
		for range batch {
			if !p.deaf && p.alarm == "" {
				p.due <- time.Now().Add(100 * time.Millisecond)
			}
		}
	})
}

func (p *fakePublisher) Await(outcomes []Outcome) ([]Outcome, error) {
	select {
	case due := <-p.due:
		time.Sleep(time.Until(due))
		outcome := Outcome{Result: Confirmed}
		p.with(func() {
			if p.nacks {
				outcome.Result = Nacked
			}
		})
		return append(outcomes, outcome), nil
	case <-p.closed:
		return outcomes, errors.New("closed")
	}
}

func (p *fakePublisher) Blocked() (alarm string) {
	p.with(func() { alarm = p.alarm })
	return alarm
}

func (*fakePublisher) Broker() string { return "destination" }
func (*fakePublisher) Resume() error  { return nil }
func (*fakePublisher) Sent() int64    { return 0 }
func (p *fakePublisher) Close()       { close(p.closed) }

type rig struct {
	*ends
	*Link
	t    *testing.T
	stop func()
}

func onFakeClock(t *testing.T, e *ends, configure func(*config.Link), test func(r rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		link := config.NewLink("test", config.Source{}, config.Destination{})
		link.Prefetch = 50
		configure(&link)
		l := New(Spec{
			Link: link, Source: fakeSource{e}, Destination: fakeDestination{e}, Parking: fakeDestination{e},
			Inspector: byFate{}, Log: NewLog(slog.New(slog.DiscardHandler), NewMeter(func(float64) {})),
		})
		stop := start(t, l)
		defer stop()
		test(rig{e, l, t, stop})
	})
}

// start runs a link until stop is called.
func start(t *testing.T, l *Link) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { l.Run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

func asIs(*config.Link) {}

func (r rig) after(d time.Duration, state State, reason string) {
	r.t.Helper()
	time.Sleep(d)
	if c := r.Snapshot().Condition; c.State != state || !strings.Contains(c.Reason, reason) {
		r.t.Fatalf("the link is %s (%s), want %s (%s)", c.State, c.Reason, state, reason)
	}
}

func (r rig) expect(what string, field *int, low, high int) {
	r.t.Helper()
	if n := r.read(field); n < low || n > high {
		r.t.Fatalf("%s: %d, want %d to %d", what, n, low, high)
	}
}

func TestMissingConfirmsStallAndReconnectOnlyTheDestination(t *testing.T) {
	onFakeClock(t, &ends{ready: 200, deaf: true}, asIs, func(r rig) {
		r.after(29*time.Second, Running, "")
		r.after(3*time.Second, Stalled, "no confirm")
		r.with(func() { r.deaf = false })
		r.after(35*time.Second, Running, "")
		r.expect("acked", &r.acked, 200, 200)
		r.expect("source connections", &r.feeds, 1, 1)
		r.expect("destination connections", &r.publishers, 3, 3)
	})
}

func TestSourceThatDeliversNothingStallsUntilItDoes(t *testing.T) {
	onFakeClock(t, &ends{ready: 10, mute: true}, asIs, func(r rig) {
		r.after(33*time.Second, Stalled, "delivers none")
		r.expect("source connections", &r.feeds, 2, 2)
		r.with(func() { r.mute = false })
		r.after(2*time.Second, Running, "")
		r.expect("acked", &r.acked, 10, 10)
	})
}

func TestAlarmIsNoStallAndDoesNotDelayAStop(t *testing.T) {
	onFakeClock(t, &ends{ready: 200, alarm: "low on memory"}, asIs, func(r rig) {
		r.after(10*time.Minute, Blocked, "low on memory")
		r.expect("destination connections", &r.publishers, 1, 1)
		began := time.Now()
		r.stop()
		if took := time.Since(began); took > 1100*time.Millisecond {
			t.Errorf("stopping took %v", took)
		}
		r.expect("acked", &r.acked, 0, 0)
	})
}

func TestNacksRetryOneMessageWithBackOff(t *testing.T) {
	onFakeClock(t, &ends{ready: 200, nacks: true}, asIs, func(r rig) {
		r.after(5*time.Minute, Blocked, "full")
		r.expect("sends", &r.sends, 50+55, 50+90) // the window, then one about every reconnect_delay
		r.with(func() { r.nacks = false })
		r.after(8*time.Second, Running, "")
		r.expect("acked", &r.acked, 200, 200)
		r.expect("source connections", &r.feeds, 1, 1)
	})
}

func TestRateLimitHoldsAndChangesWhileRunning(t *testing.T) {
	limited := func(link *config.Link) { link.RateLimit.Messages = 100 }
	onFakeClock(t, &ends{ready: 100_000}, limited, func(r rig) {
		r.after(20*time.Second, Throttled, "rate_limit")
		r.expect("sends", &r.sends, 1980, 2020)
		r.SetRateLimit(config.RateLimit{Bytes: 30}) // less than one message a second
		r.with(func() { r.sends = 0 })
		r.after(100*time.Second, Throttled, "rate_limit")
		r.expect("sends", &r.sends, 29, 31)
		r.expect("destination connections", &r.publishers, 1, 1)
	})
}

func TestStopAcksAllThatWasSent(t *testing.T) {
	onFakeClock(t, &ends{ready: 100_000}, asIs, func(r rig) {
		r.after(3050*time.Millisecond, Running, "")
		r.stop()
		sends := r.read(&r.sends)
		r.expect("sends", &r.sends, 1000, 2000)
		r.expect("acked", &r.acked, sends, sends)
	})
}

// A quorum queue puts what a cancel catches on its way ahead of what the closing channel then gives back.
func TestStopWithAStuckDestinationDoesNotWaitForACancel(t *testing.T) {
	onFakeClock(t, &ends{ready: 200, alarm: "low on memory", slowToCancel: true}, asIs, func(r rig) {
		r.after(5*time.Second, Blocked, "low on memory")
		r.expect("unacked", &r.unacked, 50, 50)
		began := time.Now()
		r.stop()
		if took := time.Since(began); took >= drainTime {
			t.Errorf("stopping took %v", took)
		}
		r.expect("ready", &r.ready, 200, 200)
	})
}

func TestPausedLinkSettlesAndKeepsItsLag(t *testing.T) {
	onFakeClock(t, &ends{ready: 100_000}, asIs, func(r rig) {
		time.Sleep(2 * time.Second)
		r.with(func() { r.paused = true })
		r.after(2*time.Second, Paused, "")
		acked := r.read(&r.acked)
		r.after(time.Minute, Paused, "")
		r.expect("unacked", &r.unacked, 0, 0)
		r.expect("acked", &r.acked, acked, acked)
		if snap := r.Snapshot(); snap.Lag < time.Minute || snap.Backlog != 100_000-acked {
			t.Errorf("lag %v and backlog %d, want over a minute and %d", snap.Lag, snap.Backlog, 100_000-acked)
		}
	})
}

func TestHeartbeatsNeverAddUpToProgress(t *testing.T) {
	var p stallDetector
	start := time.Unix(0, 0)
	p.restart(start, 0)
	for second := range 601 {
		if stalled := p.expired(start.Add(time.Duration(second)*time.Second), int64(second)*30, math.MaxInt, 10*time.Minute); stalled != (second == 600) {
			t.Fatalf("after %d s, stalled is %v", second, stalled)
		}
	}
}

func TestMovingBytesAreProgressOnlyWhileTheyCanBeTheOldestMessage(t *testing.T) {
	for name, c := range map[string]struct {
		size      int
		stallsAt  int
		perSecond int64
	}{
		"a large message on a slow line": {size: 1_000_000, perSecond: 10_000, stallsAt: 130},
		"later messages":                 {size: 1000, perSecond: 10_000, stallsAt: 31},
		"heartbeats":                     {size: 1_000_000, perSecond: 8, stallsAt: 30},
	} {
		var p stallDetector
		start, second := time.Unix(0, 0), 0
		p.restart(start, 0)
		for !p.expired(start.Add(time.Duration(second)*time.Second), int64(second)*c.perSecond, c.size, 30*time.Second) {
			second++
		}
		if second != c.stallsAt {
			t.Errorf("%s: stalled after %d s, want %d", name, second, c.stallsAt)
		}
	}
}
