package lab_test

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestLedgerCountsEachKindOfBreach(t *testing.T) {
	type arrival struct {
		n      int
		resent bool
	}
	for name, c := range map[string]struct {
		arrivals []arrival
		parked   []int
		want     lab.Tally
	}{
		"all is well":             {arrivals: []arrival{{0, false}, {1, false}, {2, false}}},
		"a loss":                  {arrivals: []arrival{{0, false}, {2, false}}, want: lab.Tally{Lost: 1}},
		"a park is no loss":       {arrivals: []arrival{{0, false}, {2, false}}, parked: []int{1, 1}, want: lab.Tally{Parked: 1}},
		"overtaking":              {arrivals: []arrival{{0, false}, {2, false}, {1, true}}, want: lab.Tally{Reordered: 1}},
		"a late flagged copy":     {arrivals: []arrival{{0, false}, {1, false}, {2, false}, {0, true}}, want: lab.Tally{Duplicated: 1}},
		"the original comes last": {arrivals: []arrival{{0, true}, {1, false}, {2, false}, {0, false}}, want: lab.Tally{Duplicated: 1}},
		"two originals":           {arrivals: []arrival{{0, false}, {0, false}, {1, false}, {2, false}}, want: lab.Tally{Duplicated: 1, Unflagged: 1}},
		"an unconfirmed message does not stand in for a lost one": {
			arrivals: []arrival{{0, false}, {1, false}, {3, false}}, want: lab.Tally{Lost: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			ledger := lab.NewLedger()
			elsewhere := ledger.Copy()
			var bodies [4][]byte
			for n := range bodies {
				_, bodies[n] = ledger.Next(50)
			}
			ledger.Confirmed(0)
			for _, a := range c.arrivals {
				ledger.Arrived(bodies[a.n], a.resent)
			}
			for _, n := range c.parked {
				ledger.Parked(bodies[n])
			}
			ledger.Confirmed(1) // a message can arrive before its publisher hears of it
			ledger.Confirmed(2)

			c.want.Sent = 3
			if got := ledger.Tally(); got != c.want {
				t.Errorf("got %v, want %v", got, c.want)
			}
			if elsewhere.Missing() != 3 || lab.NewLedger().Arrived(bodies[0], false) {
				t.Error("another destination or series counted these arrivals")
			}
		})
	}
}
