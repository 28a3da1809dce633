package engine

import "testing"

func TestDemandQuotaGrowsWithConsumptionAndFallsBack(t *testing.T) {
	var r demandQuota
	var forwarded int64
	for range 6 {
		r.onPoll(true, forwarded, 0)
		forwarded += int64(r.left)
	}
	if r.left < 1000 {
		t.Errorf("consumers that keep up get only %d a round", r.left)
	}
	for range 30 {
		if r.onPoll(false, forwarded, 0); r.prefetch() != 0 {
			t.Fatal("prefetching without demand")
		}
	}
	for range 1000 {
		forwarded += 2
		if r.onPoll(true, forwarded, 0); r.left != minRound {
			t.Fatalf("a trickle has earned a round of %d", r.left)
		}
	}
	if r.onPoll(true, forwarded, minRound); r.prefetch() != 0 {
		t.Error("prefetching while a whole round has yet to reach the destination")
	}
}
