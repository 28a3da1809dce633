package wake

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestScatteredTimersShareTwoMomentsASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		moments := map[int]bool{}
		for range 1000 {
			time.Sleep(7 * time.Millisecond)
			wait := Aligned(time.Second)
			if (wait-time.Second).Abs() > grid/2 || Aligned(0) != 0 {
				t.Fatalf("a wait of 1s became %v, and none became %v", wait, Aligned(0))
			}
			moments[time.Now().Add(wait).Nanosecond()] = true
		}
		if len(moments) != 2 {
			t.Errorf("they fire at %d moments of a second", len(moments))
		}
	})
}
