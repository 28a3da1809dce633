package memory

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

const (
	mib  = 1 << 20
	tick = 100 * time.Millisecond
)

// link stands for a feed and its engine.
type link struct {
	*Share
	standing Standing
	holds    []int
	outlook  Outlook
}

func (l *link) take(size int) bool {
	ok := l.Take(size)
	if ok {
		l.holds = append(l.holds, size)
	}
	return ok
}

func (l *link) fill(size int) {
	for l.take(size) {
	}
}

func (l *link) release(n int) {
	n = min(n, len(l.holds))
	for _, size := range l.holds[:n] {
		l.Release(size)
	}
	l.holds = l.holds[n:]
}

type site struct {
	*Budget
	now   time.Time
	links []*link
}

func newSite(size int64, links int, ceiling int64) *site {
	s := &site{Budget: NewBudget(size), now: time.Unix(1, 0)}
	for range links {
		s.links = append(s.links, &link{Share: s.Join(ceiling), standing: Moving})
	}
	s.pass(tick)
	return s
}

func (s *site) pass(d time.Duration) {
	s.now = s.now.Add(d)
	for _, l := range s.links {
		l.outlook = l.Adjust(s.now, l.standing)
	}
}

// run has each of the links take all that it can and send it, once a tick.
func (s *site) run(d time.Duration, size int, links ...*link) {
	for range d / tick {
		for _, l := range links {
			l.release(len(l.holds))
			l.fill(size)
		}
		s.pass(tick)
	}
}

// churn puts a site through random events, and checks the bounds after each.
func churn(t *rapid.T) (s *site, sizes *rapid.Generator[int]) {
	size, ceiling := rapid.Int64Range(0, 64*mib).Draw(t, "budget"), rapid.Int64Range(1<<10, 32*mib).Draw(t, "ceiling")
	s = newSite(size, rapid.IntRange(1, 8).Draw(t, "links"), ceiling)
	sizes = rapid.OneOf(rapid.IntRange(1, 4<<10), rapid.IntRange(1, 4*mib), rapid.IntRange(1, 100*mib))
	for range rapid.IntRange(0, 300).Draw(t, "steps") {
		l := s.links[rapid.IntRange(0, len(s.links)-1).Draw(t, "link")]
		switch step := rapid.IntRange(0, 19).Draw(t, "step"); {
		case step < 9:
			l.take(sizes.Draw(t, "size"))
		case step < 13:
			l.release(step - 8)
		case step < 15:
			s.pass(time.Duration(rapid.IntRange(1, 60).Draw(t, "ticks")) * tick)
		case step < 17:
			l.standing = Standing(rapid.IntRange(0, 2).Draw(t, "standing"))
		case step < 18:
			l.Reserve(s.now, sizes.Draw(t, "size"), 10)
		case step < 19:
			l.Unreserve()
		default:
			l.Close()
			*l = link{Share: s.Join(ceiling)}
		}
		var held int64
		for _, l := range s.links {
			if len(l.holds) > 1 && l.Held() > ceiling {
				t.Fatalf("a link holds %v, over its ceiling", l.holds)
			}
			if s.pool.turn != &l.claim {
				held += l.Held()
			} else if len(l.holds) > 1 {
				t.Fatalf("%d messages are outside the budget", len(l.holds))
			}
		}
		if held > s.Granted() || s.Granted() > size {
			t.Fatalf("%d bytes are held, and %d granted", held, s.Granted())
		}
	}
	return s, sizes
}

func TestLinksStayWithinTheBudgetAndGiveAllBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, _ := churn(t)
		for _, l := range s.links {
			l.release(len(l.holds))
		}
		for range 3 {
			s.pass(reserveTime)
		}
		if p := s.pool; p.granted != 0 || p.holders != 0 || p.turn != nil || len(p.line)+len(s.starved) > 0 {
			t.Fatalf("idle links have left %+v", p)
		}
	})
}

// Each link asks again as soon as it has sent its message, so a link that could jump the line would starve the rest.
func TestEveryLinkThatMovesGetsItsTurn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, sizes := churn(t)
		size, waited := map[*link]int{}, map[*link]int{}
		for _, l := range s.links {
			l.Unreserve()
			l.standing, size[l] = Moving, sizes.Draw(t, "size")
		}
		for range 10 * len(s.links) {
			s.pass(tick)
			for _, l := range s.links {
				l.release(len(l.holds))
				if waited[l]++; l.take(size[l]) {
					waited[l] = 0
				} else if waited[l] > 2*len(s.links) { // a turn lasts a round, and passing it on may take another
					t.Fatalf("a message of %d bytes has waited %d rounds", size[l], waited[l])
				}
			}
		}
	})
}

func TestBusyLinksConvergeOnEqualShares(t *testing.T) {
	s := newSite(256*mib, 15, 64*mib)
	s.run(time.Second, mib/4, s.links[:3]...)
	if held := s.links[2].Held(); held != 64*mib {
		t.Errorf("with room for all, a link holds %d bytes", held)
	}
	s.run(30*time.Second, mib/4, s.links...)
	for i, l := range s.links {
		if l.Held() < 14*mib || l.Held() > 18*mib {
			t.Errorf("link %d holds %d MiB, want about 16", i, l.Held()/mib)
		}
	}
}

func TestLinksThatAreStuckLeaveTheRestToOneThatMoves(t *testing.T) {
	for _, standing := range []Standing{CutOff, Unproven} {
		s := newSite(256*mib, 20, 64*mib)
		for _, l := range s.links[1:] {
			l.standing = standing
			s.pass(tick)
			l.fill(mib)
		}
		if s.run(time.Second, mib, s.links[0]); s.links[0].Held() < 32*mib {
			t.Errorf("beside links of standing %d, the healthy one has %d MiB", standing, s.links[0].Held()/mib)
		}
	}
}

func TestSlowLinkKeepsOnlyWhatItUses(t *testing.T) {
	s := newSite(256*mib, 1, 64*mib)
	l := s.links[0]
	l.fill(mib)
	l.release(63)
	s.pass(tick)
	if s.pass(tick); s.Granted() > 2*mib {
		t.Errorf("a link that holds 1 MiB keeps %d", s.Granted())
	}
}

func TestLinksThatStickOneAfterAnotherAreInTheWayOnlyOfOneThatStarves(t *testing.T) {
	s := newSite(256*mib, 10, 64*mib)
	for _, l := range s.links[1:] {
		l.fill(mib / 4)
		l.standing = CutOff
	}
	if s.pass(tick); s.links[1].outlook.InTheWay {
		t.Error("a link is in the way, though no other wants anything")
	}
	if s.run(time.Second, mib/4, s.links[0]); !s.links[1].outlook.InTheWay || s.links[9].outlook.InTheWay {
		t.Errorf("the largest has %+v, and the smallest %+v", s.links[1].outlook, s.links[9].outlook)
	}
}

func TestLinkAtItsShareTakesNoSharedLock(t *testing.T) {
	s := newSite(16*mib, 1, 64*mib)
	l := s.links[0]
	l.fill(1 << 10)
	s.mu.Lock()
	defer s.mu.Unlock()
	done := make(chan bool)
	go func() {
		l.release(1)
		done <- l.take(1<<10) && !l.take(1<<10)
	}()
	select {
	case ok := <-done:
		if !ok {
			t.Error("one message did not make room for exactly one")
		}
	case <-time.After(30 * time.Second):
		t.Error("the link waits for the budget's lock")
	}
}
