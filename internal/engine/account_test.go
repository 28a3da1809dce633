package engine

import (
	"maps"
	"testing"
)

func TestParkedReasonsAreNeverGuessed(t *testing.T) {
	var c parkedContents
	want := func(depth int, reasons map[string]int64) {
		t.Helper()
		c.onSample(depth)
		if got := c.read(depth); !maps.Equal(got, reasons) {
			t.Fatalf("at a depth of %d the reasons are %v, want %v", depth, got, reasons)
		}
	}
	want(2, map[string]int64{UnknownReason: 2}) // parked by an earlier process
	c.add(ReasonRefused)
	c.add(ReasonCycle)
	want(4, map[string]int64{UnknownReason: 2, "refused": 1, "cycle": 1})
	want(3, map[string]int64{UnknownReason: 3}) // any of them may have left
	want(0, nil)

	c.add(ReasonRefused) // and purged before the next look
	for range staleSamples {
		want(0, nil)
	}
	c.add(ReasonCycle)
	want(1, map[string]int64{"cycle": 1})
}
