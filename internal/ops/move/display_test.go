package move

import (
	"strings"
	"testing"
	"time"
)

func TestDisplayShowsTimeLeftOrTrouble(t *testing.T) {
	moving := Progress{Moved: 2500, Total: 10000, PerSecond: 100}
	stuck := Progress{Moved: 5000, Total: 10000, PerSecond: 100, Trouble: "full\x1b"}
	for bar, want := range map[bool]string{
		false: "25% 2,500/10,000, 100/s, 1m15s left\n" + `50% 5,000/10,000, "full\x1b"` + "\n",
		true: "\r\x1b[K\x1b[?7l[######------------------] 25% 2,500/10,000, 100/s, 1m15s left\x1b[?7h" +
			"\r\x1b[K\x1b[?7l[############------------] " + `50% 5,000/10,000, "full\x1b"` + "\x1b[?7h\r\x1b[K\x1b[?7l\x1b[?7h",
	} {
		var out strings.Builder
		display, now := Display{Out: &out, Bar: bar}, time.Now()
		display.Show(now, moving)
		display.Show(now.Add(time.Millisecond), moving)
		display.Show(now.Add(time.Minute), stuck)
		display.Clear()
		if out.String() != want {
			t.Errorf("got %q, want %q", out.String(), want)
		}
	}
}
