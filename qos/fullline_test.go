package qos_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/qos"
)

func wantQueue(t *testing.T, s stretch, most time.Duration) {
	t.Helper()
	if s.queue > most {
		t.Errorf("the line's queue is %v at the 95th percentile, want at most %v", s.queue, most)
	}
}

func TestBacklogKeepsTheLinesQueueShort(t *testing.T) {
	for _, line := range []struct {
		rtt   time.Duration
		mbits float64
		size  int
		queue time.Duration
	}{
		{80 * ms, 5, kib, 80 * ms},
		{80 * ms, 100, kib, 80 * ms},
		{300 * ms, 20, kib, 300 * ms},
		{20 * ms, 20, kib, 70 * ms},
		{80 * ms, 5, 16 * kib, 135 * ms}, // five messages
		{80 * ms, 100, 256 * kib, 130 * ms},
	} {
		t.Run(fmt.Sprintf("%v, %v Mbit, %d KiB", line.rtt, line.mbits, line.size/kib), func(t *testing.T) {
			inBothPlacements(t, func(t *testing.T, pull bool) {
				l := newLink(pull, line.rtt, line.mbits*mbit, line.size)
				l.sharedQueue = pull
				l.run(12 * time.Second)
				s := l.run(30 * time.Second)
				wantRate(t, s, 0.97, line.mbits*mbit/float64(line.size))
				wantQueue(t, s, line.queue)
			})
		})
	}
}

func TestHiccupsDoNotLengthenTheQueue(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, pull bool) {
		l := newLink(pull, 80*ms, 5*mbit, kib)
		l.long().loss, l.long().repair = 0.0005, 100*ms
		l.run(10 * time.Second)
		s := l.run(time.Minute)
		wantRate(t, s, 0.95, 5*mbit/kib)
		wantQueue(t, s, 90*ms)
	})
}

func TestHiccupDuringAProbeIsNotTakenForDistance(t *testing.T) {
	t.Parallel()
	l := newLink(false, 80*ms, 5*mbit, kib)
	l.run(10 * time.Second)
	for l.window.Size() == l.window.Target() {
		l.run(10 * ms)
	}
	l.confirms.delay += 200 * ms
	l.run(250 * ms)
	l.confirms.delay -= 200 * ms
	if s := l.run(3 * time.Second); s.maxRTT > 100*ms {
		t.Errorf("a round trip of up to %v, want 80 ms", s.maxRTT)
	}
}

func TestUnevenBrokersKeepTheirWindow(t *testing.T) {
	for _, rtt := range []time.Duration{0, 20 * ms, 300 * ms} {
		t.Run(rtt.String(), func(t *testing.T) {
			inBothPlacements(t, func(t *testing.T, pull bool) {
				l := newLink(pull, rtt, 5000*kib, kib)
				l.long().jitter, l.confirms.batch = 0.6, 10*ms
				if s := l.run(time.Minute); s.full > 0 {
					t.Errorf("took the line to be full for %v", s.full)
				}
			})
		})
	}
}

func TestQueueThatTheConnectionShowsIsKeptShortAtAnUnevenRate(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, pull bool) {
		l := newLink(pull, 80*ms, 5*mbit, kib)
		l.long().jitter, l.sharedQueue, l.sign = 0.4, pull, qos.LineQueued
		l.run(10 * time.Second)
		s := l.run(time.Minute)
		wantRate(t, s, 0.95, 5*mbit/kib)
		wantQueue(t, s, 100*ms)
	})
}

func TestSteadyBrokerBeyondAClearLineKeepsItsWindow(t *testing.T) {
	t.Parallel()
	l := newLink(false, 300*ms, 2000*kib, kib)
	l.sign = qos.LineClear
	l.run(10 * time.Second)
	if s := l.run(10 * time.Second); s.least < 1200 {
		t.Errorf("window %d, want two round trips of 600", s.least)
	}
}

func TestSteadyBrokersNextDoorKeepTheirWindow(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, pull bool) {
		if s := newLink(pull, 2*ms, 5000*kib, kib).run(10 * time.Second); s.full > 0 {
			t.Errorf("took the line to be full for %v", s.full)
		}
	})
}

func TestLossyLineStaysFull(t *testing.T) {
	const rtt, rate = 150 * ms, 20 * mbit
	for name, c := range map[string]struct {
		repair time.Duration
		sign   qos.LineSign
		share  float64
	}{
		"repairs of one round trip":    {rtt, qos.LineLossy, 0.97},
		"repairs of three":             {3 * rtt, qos.LineLossy, 0.9},
		"behind a proxy that hides it": {rtt, qos.LineUnseen, 0.85},
	} {
		t.Run(name, func(t *testing.T) {
			inBothPlacements(t, func(t *testing.T, pull bool) {
				l := newLink(pull, rtt, rate, kib)
				l.run(10 * time.Second) // the loss begins while the window is at its smallest
				l.long().loss, l.long().repair, l.sign = 0.01, c.repair, c.sign
				l.run(10 * time.Second)
				wantRate(t, l.run(time.Minute), c.share, rate/kib)

				l.long().loss, l.sign = 0, qos.LineUnseen
				l.run(20 * time.Second)
				wantQueue(t, l.run(10*time.Second), rtt)
			})
		})
	}
}

func TestFixedWindowStaysOnAFullOrLossyLine(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, pull bool) {
		l := newLink(pull, 80*ms, 5*mbit, kib)
		l.limit(qos.Limits{Fixed: 500})
		for _, l.sign = range []qos.LineSign{qos.LineUnseen, qos.LineQueued, qos.LineLossy} {
			if s := l.run(10 * time.Second); s.least != 500 || s.most != 500 {
				t.Errorf("window between %d and %d, want 500", s.least, s.most)
			}
			if got := l.window.RTT(); got > 90*ms {
				t.Errorf("round trip %v, want 80 ms", got)
			}
		}
	})
}
