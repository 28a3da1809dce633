package session

import (
	"slices"
	"testing"
	"time"
)

// settle runs rounds on a line that gives each number of connections a round, and returns the numbers wanted.
func settle(s *stripes, rounds int, line func(paths int) round) (wanted []int) {
	now := time.Unix(0, 0)
	for range rounds {
		now = now.Add(stripeRound)
		s.observe(now, line(s.want))
		wanted = append(wanted, s.want)
	}
	return wanted
}

func TestConnectionsAreAddedWhileLossLimitsAndGivenUpAfterwards(t *testing.T) {
	s := &stripes{want: 1, most: 16}
	if wanted := settle(s, 5, func(n int) round { return round{100 * float64(n), n, true} }); wanted[4] != 16 {
		t.Errorf("on a lossy line it wanted %v", wanted)
	}
	if wanted := settle(s, 40, func(n int) round { return round{2e6, n, false} }); wanted[39] != 1 {
		t.Errorf("once the loss had ended it wanted %v", wanted)
	}
}

func TestIdleSessionGivesAllItsConnectionsUpAtOnce(t *testing.T) {
	if wanted := settle(&stripes{want: 16, most: 16}, calmRounds, func(n int) round { return round{0, n, false} }); wanted[calmRounds-1] != 1 {
		t.Errorf("it wanted %v", wanted)
	}
}

func TestConnectionsThatGainNothingAreRarelyTried(t *testing.T) {
	extra := 0
	for _, want := range settle(&stripes{want: 1, most: 16}, 1000, func(n int) round { return round{100, n, true} }) {
		extra += min(want-1, 1)
	}
	if extra == 0 || extra > 40 {
		t.Errorf("more connections were open for %d rounds in 1000", extra)
	}
}

func TestTrialWaitsForConnectionsThatAreSlowToOpen(t *testing.T) {
	for late, kept := range map[int]bool{openRounds - 1: true, openRounds: false} {
		rounds := 0
		wanted := settle(&stripes{want: 1, most: stripeStep}, 3+late, func(n int) round {
			if rounds++; rounds <= 2+late {
				n = 1
			}
			return round{100 * float64(n), n, true}
		})
		if slices.Contains(wanted[1:], 1) == kept {
			t.Errorf("with connections that take %d rounds to open, it wanted %v", late, wanted)
		}
	}
}
