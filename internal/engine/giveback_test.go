package engine

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/memory"
)

const smallBudget = 1 << 20

// greedySource has a first message that is larger than the budget, and that has gone back so many times before.
type greedySource struct {
	fakeSource
	returns int
}

func (s greedySource) Open(ctx context.Context) (Feed, error) {
	_, err := s.fakeSource.Open(ctx)
	return s, err
}

func (s greedySource) Run(ctx context.Context, inbox Inbox) error {
	return s.fakeSource.Run(ctx, greedyInbox{inbox, s.returns})
}

type greedyInbox struct {
	Inbox
	returns int
}

func (i greedyInbox) Deliver(d Delivery) {
	for !i.Memory().Take(2 * smallBudget) {
		time.Sleep(busyTick)
	}
	d.Count, d.MaxDeliveries = i.returns, 21
	i.Inbox.Deliver(d)
}

func TestStuckLinkMakesRoomOnlyWithMessagesThatCanGoBackUnharmed(t *testing.T) {
	for name, c := range map[string]struct {
		returns   int
		alarm     string
		givesBack bool
	}{
		"it waits for a destination": {givesBack: true},
		"it has gone back before":    {returns: 1},
		"it is on its way":           {alarm: "disk"},
	} {
		synctest.Test(t, func(t *testing.T) {
			e, budget := &ends{ready: 1, deaf: true}, memory.NewBudget(smallBudget)
			line := &sharedEnds{fakeSource: fakeSource{e}}
			stop := start(t, New(Spec{
				Link: config.NewLink("test", config.Source{}, config.Destination{}), Memory: budget,
				Source: greedySource{fakeSource{e}, c.returns}, Destination: slowDestination{line}, Parking: fakeDestination{e},
				Inspector: byFate{}, Log: NewLog(slog.New(slog.DiscardHandler), NewMeter(func(float64) {})),
			}))
			defer stop()
			time.Sleep(3 * time.Second)
			line.unreachable.Store(true)
			e.with(func() { e.alarm = c.alarm })

			other, served := budget.Join(smallBudget), false
			for began := time.Now(); !served && time.Since(began) < 2*time.Minute; time.Sleep(busyTick) {
				served = other.Take(2 * smallBudget)
				other.Adjust(time.Now(), memory.Moving)
			}
			if feeds := e.read(&e.feeds); served != c.givesBack || !served && feeds != 1 {
				t.Errorf("%s: the other link was served: %v, after %d feeds", name, served, feeds)
			}
			if stop(); !served && !other.Take(2*smallBudget) {
				t.Errorf("%s: a link that has stopped keeps its turn", name)
			}
		})
	}
}

func TestLinkThatHasJustLostItsDestinationLeavesHalfOfTheBudgetFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, budget := &ends{ready: 1}, memory.NewBudget(smallBudget)
		line := &sharedEnds{fakeSource: fakeSource{e}}
		l := New(Spec{
			Link: config.NewLink("test", config.Source{}, config.Destination{}), Memory: budget,
			Source: fakeSource{e}, Destination: slowDestination{line}, Parking: fakeDestination{e},
			Inspector: byFate{}, Log: NewLog(slog.New(slog.DiscardHandler), NewMeter(func(float64) {})),
		})
		defer start(t, l)()
		time.Sleep(3 * time.Second)
		budget.Join(smallBudget).Take(smallBudget / 8)

		var share *memory.Share
		line.unreachable.Store(true)
		synctest.Wait()
		l.update(func(time.Time) {
			share = l.session.Memory()
			l.session.pipe.lanes[0].hangUp()
		})
		synctest.Wait() // no time passes, so no tick comes
		for share.Take(1024) {
			if granted := budget.Granted(); granted > smallBudget/2 {
				t.Fatalf("the links have drawn %d bytes of %d", granted, smallBudget)
			}
		}
	})
}
