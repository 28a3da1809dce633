package balance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wanbridge/wanbridge/internal/lab/seed"
)

const (
	tick      = 500 * time.Millisecond
	offerTime = 8 * time.Second // as the lease has it
)

// site simulates replicas and their leases.
type site struct {
	now      time.Time
	random   *rand.Rand
	replicas []*replica
	leases   []*lease
	moves    int
	peak     int // the most links that were on their way at once
}

type replica struct {
	Balancer
	counted bool   // it joins the count and hands links over, which a released replica does not
	takes   bool   // it takes free leases
	cutOff  string // the route on which it cannot reach the destination
}

type lease struct {
	id, route     string
	fixed, stuck  bool // it may not be handed over; it never drains
	holder, giver *replica
	leaving       bool
	due           time.Time // the end of the drain, or when standbys notice that it is free
	moves         int
}

// newSite gives every link to the first replica. The links take turns on the routes a and b.
func newSite(chance, links, replicas int) *site {
	s := &site{now: time.Unix(1e9, 0), random: rand.New(seed.Noise(chance))}
	for range replicas {
		s.replicas = append(s.replicas, &replica{counted: true, takes: true})
	}
	for i := range links {
		s.leases = append(s.leases, &lease{id: fmt.Sprint(i), route: "ab"[i%2 : i%2+1], holder: s.replicas[0]})
	}
	return s
}

func (l *lease) standing(r *replica) Standing {
	switch {
	case l.holder == nil && l.giver == r:
		return Offered
	case l.holder != r:
		return Elsewhere
	case l.leaving:
		return Leaving
	case r.cutOff == l.route:
		return Stranded
	case l.fixed:
		return Fixed
	}
	return Movable
}

func (s *site) run(d time.Duration) {
	for end := s.now.Add(d); s.now.Before(end); s.now = s.now.Add(tick) {
		counted := slices.DeleteFunc(slices.Clone(s.replicas), func(r *replica) bool { return !r.counted })
		for _, r := range counted {
			s.step(r, len(counted))
		}
		away := 0
		for _, l := range s.leases {
			if s.advance(l); l.leaving || l.holder == nil {
				away++
			}
		}
		s.peak = max(s.peak, away)
	}
}

func (s *site) step(r *replica, count int) {
	links := make([]Link, len(s.leases))
	for i, l := range s.leases {
		links[i] = Link{l.id, l.route, l.standing(r)}
	}
	for _, id := range r.Step(s.now, count, links) {
		l := s.leases[slices.IndexFunc(links, func(l Link) bool { return l.ID == id })]
		if standing := l.standing(r); standing != Movable && standing != Stranded {
			panic(fmt.Sprintf("link %s is handed over in standing %d", id, standing))
		}
		l.leaving, l.due = true, s.now.Add(tick)
		l.moves++
		s.moves++
	}
}

func (s *site) advance(l *lease) {
	switch {
	case s.now.Before(l.due):
	case l.leaving && l.stuck:
		l.leaving = false
	case l.leaving:
		l.leaving, l.holder, l.giver, l.due = false, nil, l.holder, s.now.Add(time.Duration(1+s.random.IntN(3))*tick)
	case l.holder == nil:
		takers := slices.DeleteFunc(slices.Clone(s.replicas), func(r *replica) bool {
			return r == l.giver && s.now.Sub(l.due) < offerTime || r != l.giver && !r.takes
		})
		if eager := slices.DeleteFunc(slices.Clone(takers), (*replica).Reluctant); len(eager) > 0 {
			takers = eager
		}
		if len(takers) > 0 {
			l.holder, l.giver = takers[s.random.IntN(len(takers))], nil
		}
	}
}

func (s *site) stop(i int) {
	for _, l := range s.leases {
		if l.holder == s.replicas[i] {
			l.holder, l.leaving, l.due = nil, false, s.now.Add(2*tick)
		}
	}
	s.replicas = slices.Delete(s.replicas, i, i+1)
}

func (s *site) split() (counts []int) {
	counts = make([]int, len(s.replicas))
	for _, l := range s.leases {
		if i := slices.Index(s.replicas, l.holder); i >= 0 {
			counts[i]++
		}
	}
	return counts
}

func (s *site) wantStill(t rapid.TB, d time.Duration) {
	t.Helper()
	before := s.moves
	if s.run(d); s.moves != before {
		t.Fatalf("%d more moves, to %v", s.moves-before, s.split())
	}
}

func TestTwentyLinksSplitEvenlyOneAtATime(t *testing.T) {
	s := newSite(1, 20, 2)
	if s.run(time.Minute); !slices.Equal(s.split(), []int{10, 10}) || s.moves != 10 || s.peak != 1 {
		t.Errorf("split %v after %d moves, %d at once", s.split(), s.moves, s.peak)
	}
	s.wantStill(t, time.Hour)
}

func TestThousandLinksSplitInAMinute(t *testing.T) {
	s := newSite(1, 1000, 2)
	if s.run(time.Minute); !slices.Equal(s.split(), []int{500, 500}) || s.moves != 500 || s.peak > 40 {
		t.Errorf("split %v after %d moves, %d at once", s.split(), s.moves, s.peak)
	}
}

func TestOneLinkNeverMoves(t *testing.T) { newSite(1, 1, 2).wantStill(t, time.Hour) }

func TestAnyComingsAndGoingsEndBalancedAndStill(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSite(rapid.IntRange(0, 1000).Draw(t, "chance"), rapid.IntRange(1, 30).Draw(t, "links"), 1)
		for range rapid.IntRange(1, 8).Draw(t, "changes") {
			if n := len(s.replicas); n > 1 && (n == 5 || rapid.Bool().Draw(t, "stop")) {
				s.stop(rapid.IntRange(0, n-1).Draw(t, "which"))
			} else {
				s.replicas = append(s.replicas, &replica{counted: true, takes: true})
			}
			s.run(time.Duration(rapid.IntRange(1, 40).Draw(t, "ticks")) * tick)
		}
		s.run(2 * time.Minute)
		if slices.Max(s.split()) != Share(len(s.leases), len(s.replicas)) {
			t.Fatalf("the split is %v", s.split())
		}
		s.wantStill(t, time.Minute)
	})
}

func TestFixedLinksStayAndTheOthersMakeUpForThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, fixed := newSite(1, rapid.IntRange(2, 20).Draw(t, "links"), 2), 0
		for _, l := range s.leases {
			if l.fixed = rapid.Bool().Draw(t, "fixed"); l.fixed {
				fixed++
			}
		}
		if s.run(time.Minute); s.split()[0] != max(fixed, Share(len(s.leases), 2)) {
			t.Fatalf("with %d fixed, the split is %v", fixed, s.split())
		}
	})
}

func TestLinkThatNobodyTakesIsTakenBackAndLeftAlone(t *testing.T) {
	s := newSite(1, 20, 2)
	s.replicas[1].takes = false
	if s.run(10 * time.Minute); s.moves != 2*maxReturns || s.peak != 1 {
		t.Errorf("%d offers, %d at once, want %d on each route, one at a time", s.moves, s.peak, maxReturns)
	}
	s.run(2 * time.Hour)
	if s.split()[0] != 20 || slices.ContainsFunc(s.leases, func(l *lease) bool { return l.moves != 1 }) {
		t.Errorf("split %v after %d offers, want one for each link", s.split(), s.moves)
	}
	s.wantStill(t, 2*time.Hour)

	s.stop(1)
	s.run(time.Second)
	s.replicas = append(s.replicas, &replica{counted: true, takes: true})
	if s.run(time.Minute); !slices.Equal(s.split(), []int{10, 10}) {
		t.Errorf("with a replica that works, the split is %v", s.split())
	}
}

func TestLinkThatCannotDrainMakesWayForAnother(t *testing.T) {
	s := newSite(1, 4, 2)
	s.leases[0].stuck = true
	if s.run(time.Minute); !slices.Equal(s.split(), []int{2, 2}) || s.leases[0].moves != 1 {
		t.Errorf("split %v, and %d tries of the stuck link", s.split(), s.leases[0].moves)
	}
}

func TestReplicaOutsideTheCountEndsTheMovesToo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSite(rapid.IntRange(0, 1000).Draw(t, "chance"), 20, 3)
		s.replicas[2].counted = false
		if s.run(time.Minute); s.split()[0] != 10 || s.moves != 10 {
			t.Fatalf("split %v after %d moves", s.split(), s.moves)
		}
	})
}

func TestNoLinkStaysWithAReplicaThatCannotReachItsDestination(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSite(rapid.IntRange(0, 1000).Draw(t, "chance"), rapid.IntRange(2, 12).Draw(t, "links"), rapid.IntRange(2, 3).Draw(t, "replicas"))
		cut := s.replicas[rapid.IntRange(0, len(s.replicas)-1).Draw(t, "cut off")]
		cut.cutOff = "a"
		s.run(5 * time.Minute)
		for _, l := range s.leases {
			if l.holder == nil || l.standing(cut) == Stranded {
				t.Fatalf("link %s does not move messages, and the split is %v", l.id, s.split())
			}
		}
		s.wantStill(t, 2*time.Minute)
	})
}

func TestLinkThatNoReplicaCanMoveIsSeldomPassedRound(t *testing.T) {
	s := newSite(1, 2, 2)
	s.replicas[0].cutOff, s.replicas[1].cutOff = "a", "a"
	if s.run(time.Hour); s.leases[0].moves > 32 {
		t.Errorf("%d moves in an hour", s.leases[0].moves)
	}
	healed := s.replicas[1-slices.Index(s.replicas, s.leases[0].holder)]
	healed.cutOff = ""
	if s.run(maxEscapeRest + time.Minute); s.leases[0].holder != healed {
		t.Error("the link has not gone to the replica that can move it")
	}
}

// Each try stops the link's consumer, and the next one brings a whole prefetch on top of what the link still holds.
func TestLinksThatNeverDrainAreTriedEverMoreSeldom(t *testing.T) {
	s := newSite(1, 2, 2)
	s.leases[0].stuck, s.leases[1].fixed = true, true
	if s.run(2 * time.Hour); s.moves > 8 {
		t.Errorf("%d tries in two hours", s.moves)
	}
	s.leases[0].stuck = false
	if s.run(time.Hour + time.Minute); !slices.Equal(s.split(), []int{1, 1}) {
		t.Errorf("once the link drains, the split is %v", s.split())
	}
}
