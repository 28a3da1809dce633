package memory

import (
	"math"
	"runtime/debug"
	"testing"

	"pgregory.net/rapid"
)

func TestGOMEMLIMITLowersOnlyTheDefault(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(100 * mib))
	if found, asked := FindBound(0), FindBound(1<<30); found != (Bound{100 * mib, true}) || asked != (Bound{1 << 30, true}) {
		t.Errorf("found %+v, and %+v when asked", found, asked)
	}
}

func TestPlanLeavesRoomForMessagesAndTheirGarbage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bound := Bound{rapid.Int64Range(1, 1<<40).Draw(t, "bound"), rapid.Bool().Draw(t, "firm")}
		links := rapid.IntRange(0, 10_000).Draw(t, "links")
		load := Load{Links: links, Lanes: links, Sharing: true, Own: rapid.Int64Range(0, math.MaxInt64).Draw(t, "own")}
		plan := bound.Divide(load)
		heap := plan.GoLimit() - bound.Sessions() - int64(links)*perLink
		if plan.Bound < bound.Bytes || plan.Messages < leastUnderLimit || heap < (plan.Messages+min(load.Own, 1<<60))/2*3 {
			t.Fatalf("the plan is %+v", plan)
		}
	})
}

// The sizing guide has these figures.
func TestPlansOfTheSizingGuide(t *testing.T) {
	for _, c := range []struct {
		bound, messages int64
		links           int
	}{{512, 262, 20}, {1024, 234, 1000}} {
		plan := Bound{c.bound * mib, true}.Divide(Load{Links: c.links, Lanes: c.links, Sharing: true})
		if plan.Bound != c.bound*mib || plan.Messages/mib != c.messages {
			t.Errorf("%d links in %d MiB have %d MiB for messages", c.links, plan.Bound/mib, plan.Messages/mib)
		}
	}
}
