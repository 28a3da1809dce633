package qos_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wanbridge/wanbridge/qos"
)

// inBothPlacements runs a test with the long line on each side of the link.
func inBothPlacements(t *testing.T, test func(t *testing.T, pull bool)) {
	t.Parallel()
	for name, pull := range map[string]bool{"beside the source": false, "beside the destination": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, pull)
		})
	}
}

func wantRate(t *testing.T, s stretch, share, capacity float64) {
	t.Helper()
	if s.rate < share*capacity {
		t.Errorf("rate %.0f a second, want at least %.0f%% of %.0f", s.rate, 100*share, capacity)
	}
}

// wantSteady checks that a link fills its line, with a window that suits it and stays put.
func wantSteady(t *testing.T, l *link, rtt time.Duration, rate float64) {
	t.Helper()
	capacity := rate / float64(l.size)
	s := l.run(10 * time.Second)
	wantRate(t, s, 0.97, capacity)
	if s.steps > 0 || s.most > s.least*11/10 {
		t.Errorf("window moved between %d and %d, in %d steps of prefetch", s.least, s.most, s.steps)
	}
	most := (2*rtt + 70*ms).Seconds() * capacity
	if l.pull {
		most *= 4 // the prefetch moves in coarse steps
	}
	if float64(s.most) > most {
		t.Errorf("window %d, want at most %.0f", s.most, most)
	}
	if got := l.window.RTT(); got < rtt || got > rtt*11/10+5*ms {
		t.Errorf("round trip %v, want %v", got, rtt)
	}
}

func TestLongLineFillsWithinSeconds(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, pull bool) {
		l := newLink(pull, 300*ms, 15000*kib, kib)
		if l.run(2 * time.Second); pull {
			l.run(time.Second) // each step of the prefetch costs three round trips
		}
		wantRate(t, l.run(time.Second), 0.8, 15000)
		l.run(4 * time.Second)
		wantSteady(t, l, 300*ms, 15000*kib)
	})
}

func TestWindowGrowsWithDistanceAtTheSameRate(t *testing.T) {
	for name, slow := range map[string]func(*link){
		"line":       func(*link) {},
		"publishers": func(l *link) { l.ready, l.publishRate = 0, 1500 },
		"rate limit": func(l *link) { l.sendRate = 1500 },
	} {
		t.Run("set by the "+name, func(t *testing.T) {
			inBothPlacements(t, func(t *testing.T, pull bool) {
				settle := func(rtt time.Duration) int {
					l := newLink(pull, rtt, 20*mbit, kib)
					slow(l)
					l.run(10 * time.Second)
					return l.window.Target()
				}
				if near, far := settle(10*ms), settle(200*ms); far < 4*near {
					t.Errorf("window %d at 10 ms and %d at 200 ms, want four times as much", near, far)
				}
			})
		})
	}
}

func TestWindowFollowsTheLineWithinTenSeconds(t *testing.T) {
	type line struct {
		rtt  time.Duration
		rate float64
	}
	for name, lines := range map[string][]line{
		"bandwidth": {{80 * ms, 100 * mbit}, {80 * ms, 10 * mbit}, {80 * ms, 100 * mbit}},
		"delay":     {{20 * ms, 100 * mbit}, {200 * ms, 100 * mbit}, {20 * ms, 100 * mbit}},
	} {
		t.Run(name, func(t *testing.T) {
			inBothPlacements(t, func(t *testing.T, pull bool) {
				l := newLink(pull, 0, 0, 4*kib)
				for _, line := range lines {
					l.setLine(line.rtt, line.rate)
					l.run(10 * time.Second)
					wantSteady(t, l, line.rtt, line.rate)
				}
			})
		})
	}
}

func TestStandingQueueIsNotTakenForDistance(t *testing.T) {
	for name, load := range map[string]func(*link){
		"backlog":                   func(*link) {},
		"publishers barely quicker": func(l *link) { l.ready, l.publishRate = 0, 1.05*10*mbit/(4*kib) },
	} {
		t.Run(name, func(t *testing.T) {
			inBothPlacements(t, func(t *testing.T, pull bool) {
				l := newLink(pull, 80*ms, 10*mbit, 4*kib)
				l.sharedQueue = pull
				load(l)
				l.run(2 * time.Minute)
				wantSteady(t, l, 80*ms, 10*mbit)
			})
		})
	}
}

func TestLargeMessagesFillTheLineAndHoldLittle(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, pull bool) {
		s := newLink(pull, 80*ms, 100*mbit, 256*kib).run(30 * time.Second)
		wantRate(t, s, 0.95, 100*mbit/(256*kib))
		if s.peakBytes > 20*mib {
			t.Errorf("%d MiB unacknowledged at the peak, want at most 20", s.peakBytes/mib)
		}
	})
}

func TestBrokerThatConfirmsInBatchesIsKeptBusy(t *testing.T) {
	for _, batch := range []time.Duration{10 * ms, 100 * ms} {
		t.Run(batch.String(), func(t *testing.T) {
			t.Parallel()
			l := newLink(false, 0, 10000*kib, kib)
			l.confirms.batch = batch
			l.run(3 * time.Second)
			wantRate(t, l.run(8*time.Second), 0.97, 10000)
		})
	}
}

func TestNoisyRateCausesNoStepsOrDrift(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, pull bool) {
		l := newLink(pull, 150*ms, 2000*kib, kib)
		l.confirms.jitter, l.deliveries.jitter, l.confirms.batch = 0.9, 0.9, 20*ms
		l.run(10 * time.Second)
		s := l.run(time.Minute)
		wantRate(t, s, 0.95, 2000)
		if s.steps > 1 || s.maxRTT > 250*ms {
			t.Errorf("%d steps of prefetch and a round trip of up to %v", s.steps, s.maxRTT)
		}
	})
}

func TestLinkThatDropsMostMessagesKeepsUp(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, pull bool) {
		for _, share := range []float64{0.95, 1} {
			l := newLink(pull, 100*ms, 100*mbit, kib)
			l.dropShare, l.deliveries.rate = share, 5000*kib
			l.run(3 * time.Second)
			wantRate(t, l.run(5*time.Second), 0.97, 5000)
		}
	})
}

func TestRateLimitIsReachedWithoutHoarding(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, pull bool) {
		l := newLink(pull, 200*ms, 100*mbit, kib)
		l.sendRate = 1000
		l.run(10 * time.Second)
		s := l.run(20 * time.Second)
		wantRate(t, s, 0.99, 1000)
		if held := s.peakBytes / kib; held > 2000 {
			t.Errorf("holds %d messages, want at most two seconds' worth", held)
		}
	})
}

func TestTrickleNeverWaitsForTheWindow(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, pull bool) {
		l := newLink(pull, 300*ms, 100*mbit, kib)
		l.ready, l.publishRate = 0, 100
		if s := l.run(time.Minute); s.worstWait > 0 {
			t.Errorf("a message waited %v", s.worstWait)
		}
	})
}

func TestQuietSpellIsNotTakenForASlowLine(t *testing.T) {
	for name, quiet := range map[string]func(*link){
		"idle source":        func(l *link) { l.ready = 0 },
		"trickle":            func(l *link) { l.ready, l.publishRate = 0, 20 },
		"destination outage": func(l *link) { l.confirms.stopped = true },
	} {
		t.Run(name, func(t *testing.T) {
			inBothPlacements(t, func(t *testing.T, pull bool) {
				l := newLink(pull, 200*ms, 3000*kib, kib)
				l.run(8 * time.Second)
				quiet(l)
				l.run(time.Minute)
				l.ready, l.confirms.stopped = 1e12, false
				l.run(500 * ms)
				wantRate(t, l.run(2*time.Second), 0.8, 3000)
			})
		})
	}
}

func TestPrefetchKeepsToTheByteBoundWhenSizesJump(t *testing.T) {
	for name, fixed := range map[string]int{"auto": 0, "fixed": 5000} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLink(false, 150*ms, 400*mbit, kib)
			l.limit(qos.Limits{Fixed: fixed, Max: 5000, MaxBytes: 64 * mib})
			l.run(3 * time.Second)
			for range 16 {
				l.window.OnDelivery(l.now, mib)
			}
			if got := l.window.Prefetch(); got > 64 {
				t.Errorf("prefetch %d after 16 messages of 1 MiB, want at most 64", got)
			}
			l.run(10 * time.Second)
			if got := l.window.Prefetch(); got != 5000 {
				t.Errorf("prefetch %d once messages are small again, want 5000", got)
			}
		})
	}
}

func TestOneLargeMessageAmongSmallOnesChangesNothing(t *testing.T) {
	t.Parallel()
	l := newLink(false, 100*ms, 5000*kib, kib)
	l.run(5 * time.Second)
	l.window.OnDelivery(l.now, mib)
	if s := l.run(2 * time.Second); s.steps > 0 {
		t.Errorf("%d steps of prefetch", s.steps)
	}
}

func TestMessageLargerThanTheByteBoundPassesAlone(t *testing.T) {
	t.Parallel()
	w := qos.NewWindow(qos.Limits{MaxBytes: mib})
	w.OnDelivery(epoch, 5*mib)
	if w.Size() != 1 || w.Prefetch() != 1 {
		t.Errorf("window %d and prefetch %d, want 1 and 1", w.Size(), w.Prefetch())
	}
}

func TestFixedWindowNeverMoves(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, pull bool) {
		l := newLink(pull, 50*ms, 10*mbit, kib)
		l.limit(qos.Limits{Fixed: 500, MaxBytes: 64 * mib})
		for range 1000 {
			if l.run(10 * ms); l.window.Size() != 500 || l.window.Prefetch() != 500 {
				t.Fatalf("window %d and prefetch %d, want 500", l.window.Size(), l.window.Prefetch())
			}
		}
	})
}

func TestWindowKeepsItsLimitsWhateverHappens(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		limits := qos.Limits{
			Fixed:    rapid.SampledFrom([]int{0, 0, 1, 300}).Draw(t, "fixed"),
			Max:      rapid.IntRange(1, 65535).Draw(t, "max"),
			MaxBytes: rapid.Int64Range(1, 1<<40).Draw(t, "max bytes"),
		}
		most := limits.Max
		if limits.Fixed > 0 {
			most = limits.Fixed
		}
		w, now := qos.NewWindow(limits), epoch
		var tickets []qos.Ticket
		count, duration := rapid.IntRange(0, 500), rapid.Int64Range(0, int64(time.Hour))
		t.Repeat(map[string]func(*rapid.T){
			"wait": func(t *rapid.T) { now = now.Add(time.Duration(duration.Draw(t, "d"))) },
			"call": func(t *rapid.T) { w.OnSourceCall(now, time.Duration(duration.Draw(t, "d"))) },
			"send": func(t *rapid.T) {
				size := rapid.IntRange(0, 128*mib).Draw(t, "size")
				for range min(count.Draw(t, "n"), w.Size()-len(tickets)) {
					w.OnDelivery(now, size)
					tickets = append(tickets, w.OnSend(now))
				}
			},
			"confirm": func(t *rapid.T) {
				for range min(count.Draw(t, "n"), len(tickets)) {
					w.OnConfirm(now, tickets[0], kib)
					tickets = tickets[1:]
				}
			},
			"tick": func(t *rapid.T) {
				w.OnTick(now, qos.Load{InFlight: len(tickets), Waiting: count.Draw(t, "waiting"), Ready: count.Draw(t, "ready"), Line: qos.LineSign(rapid.IntRange(0, 3).Draw(t, "sign"))})
			},
			"reconnect": func(*rapid.T) { w.OnReconnect(now); tickets = nil },
			"": func(t *rapid.T) {
				if w.Size() < 1 || w.Size() > w.Target() || w.Target() > most || w.Prefetch() < 1 || w.Prefetch() > most || w.RTT() < 0 {
					t.Fatalf("size %d, target %d, prefetch %d, round trip %v", w.Size(), w.Target(), w.Prefetch(), w.RTT())
				}
			},
		})
	})
}

func TestAMessageCostsNoAllocation(t *testing.T) {
	w, lag, now := qos.NewWindow(qos.Limits{}), qos.NewLag(epoch), epoch
	allocations := testing.AllocsPerRun(1000, func() {
		w.OnDelivery(now, kib)
		lag.OnDelivery(now)
		ticket := w.OnSend(now)
		now = now.Add(ms)
		w.OnConfirm(now, ticket, kib)
		lag.OnSettle(now)
	})
	if allocations > 0 {
		t.Errorf("%v allocations a message", allocations)
	}
}
