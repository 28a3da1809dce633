package engine

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// narrowLine is a destination behind a line that carries one message in each interval.
type narrowLine struct {
	rtt, interval time.Duration
}

func (l narrowLine) Open(context.Context, int) (Publisher, error) {
	return &linePublisher{line: l, due: make(chan time.Time, 1<<16), closed: make(chan struct{})}, nil
}

type linePublisher struct {
	idlePublisher
	line   narrowLine
	freeAt time.Time // when the line will have carried all that was published
	due    chan time.Time
	closed chan struct{}
}

func (*linePublisher) Broker() string { return "destination" }
func (p *linePublisher) Close()       { close(p.closed) }

func (p *linePublisher) Publish(batch []Outgoing) {
	if now := time.Now(); p.freeAt.Before(now) {
		p.freeAt = now
	}
	for range batch {
		p.freeAt = p.freeAt.Add(p.line.interval)
		p.due <- p.freeAt.Add(p.line.rtt)
	}
}

func (p *linePublisher) Await(outcomes []Outcome) ([]Outcome, error) {
	select {
	case due := <-p.due:
		time.Sleep(time.Until(due))
		return append(outcomes, Outcome{Result: Confirmed}), nil
	case <-p.closed:
		return outcomes, errors.New("closed")
	}
}

// Both lines are full and equally narrow, at 4 Mbit/s for messages of 1 kB, so both links move the same rate.
func TestWindowGrowsWithTheRoundTrip(t *testing.T) {
	const perSecond = 500
	medianWindow := func(rtt time.Duration) (median int) {
		synctest.Test(t, func(t *testing.T) {
			link := New(Spec{
				Link:   config.NewLink("test", config.Source{}, config.Destination{}),
				Source: fakeSource{&ends{ready: 100_000}}, Destination: narrowLine{rtt, time.Second / perSecond},
				Inspector: byFate{}, Log: NewLog(slog.New(slog.DiscardHandler), NewMeter(func(float64) {})),
			})
			defer start(t, link)()
			time.Sleep(4 * time.Second)
			before := link.Snapshot().Forwarded
			var windows []int
			for range 40 {
				time.Sleep(100 * time.Millisecond)
				windows = append(windows, link.Snapshot().Window)
			}
			if rate := (link.Snapshot().Forwarded - before) / 4; rate < perSecond*9/10 {
				t.Errorf("at %v the link moves %d messages a second over a line that carries %d", rtt, rate, perSecond)
			}
			median = slices.Sorted(slices.Values(windows))[len(windows)/2]
		})
		return median
	}
	if far, near := medianWindow(200*time.Millisecond), medianWindow(10*time.Millisecond); far < 3*near {
		t.Errorf("want a window at 200 ms of at least three times that at 10 ms, got %d and %d", far, near)
	}
}
