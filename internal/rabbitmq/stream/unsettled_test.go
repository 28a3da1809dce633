package stream

import (
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestUnsettledShrinksWhenACumulativeAckLeavesMostlyHoles(t *testing.T) {
	var u unsettled
	for offset := range uint64(6) {
		u.add(offset, time.Time{})
	}
	u.settleOne(5)
	u.settleOne(6)
	u.settleThrough(3)
	if oldest, _, _ := u.oldest(); oldest != 3 || u.len() != 1 || len(u.entries) != 1 {
		t.Errorf("%d entries are kept for %d deliveries from offset %d, want only the one at 3", len(u.entries), u.len(), oldest)
	}
}

func TestUnsettledKnowsItsOldestAndStaysSmall(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var u unsettled
		model, next := map[uint64]bool{}, uint64(0)
		tag := func(t *rapid.T) uint64 { return rapid.Uint64Range(1, next+1).Draw(t, "tag") }
		t.Repeat(map[string]func(*rapid.T){
			"deliver": func(t *rapid.T) {
				for range rapid.IntRange(1, 5).Draw(t, "count") {
					next += rapid.Uint64Range(1, 2).Draw(t, "step")
					u.add(next, time.Time{})
					model[next] = true
				}
			},
			"one": func(t *rapid.T) {
				tag := tag(t)
				u.settleOne(tag)
				if delete(model, tag-1); len(u.entries) > 2*len(model) {
					t.Fatalf("%d entries are kept for %d deliveries", len(u.entries), len(model))
				}
			},
			"through": func(t *rapid.T) {
				tag := tag(t)
				u.settleThrough(tag)
				maps.DeleteFunc(model, func(offset uint64, _ bool) bool { return offset < tag })
			},
			"": func(t *rapid.T) {
				want := slices.Sorted(maps.Keys(model))
				if oldest, _, ok := u.oldest(); u.len() != len(want) || ok != (len(want) > 0) || ok && oldest != want[0] {
					t.Fatalf("%d are unsettled from %d, want %v", u.len(), oldest, want)
				}
			},
		})
	})
}
