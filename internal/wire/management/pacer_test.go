package management

import (
	"slices"
	"testing"
	"time"
)

const tenThousandBindings = 1 << 20

// readings returns the seconds of ten minutes in which a list is read, given its version and the number of queues in each.
func readings(size int, state func(second int) (version uint64, queues int)) (seconds []int) {
	p := pacer{period: time.Second}
	start := time.Now()
	for second := range 600 {
		now := start.Add(time.Duration(second) * time.Second)
		version, queues := state(second)
		if p.wantsTotals(now) {
			p.noteTotals(now, totals{Queues: queues})
		}
		if p.isDue(now) {
			p.noteList(now, bodySummary{size, version}, false)
			seconds = append(seconds, second)
		}
	}
	return seconds
}

func TestOnlyALongListThatStaysTheSameIsReadLessOften(t *testing.T) {
	for name, c := range map[string]struct {
		size        int
		state       func(int) (uint64, int)
		least, most int
	}{
		"short":                         {tenThousandBindings / 10, func(int) (uint64, int) { return 0, 1 }, 600, 600},
		"long":                          {tenThousandBindings, func(int) (uint64, int) { return 0, 1 }, 35, 45},
		"long and changing":             {tenThousandBindings, func(s int) (uint64, int) { return uint64(s / 3), 1 }, 600, 600},
		"long, while other queues come": {tenThousandBindings, func(s int) (uint64, int) { return 0, s }, 45, 65},
	} {
		if n := len(readings(c.size, c.state)); n < c.least || n > c.most {
			t.Errorf("%s: read %d times, want %d to %d", name, n, c.least, c.most)
		}
	}
}

func TestTheBindingOfEachNewQueueIsSeenInItsOwnRound(t *testing.T) {
	const every = 23
	// Each queue is bound a round after it was declared.
	read := readings(tenThousandBindings, func(s int) (uint64, int) { return uint64(s / every), (s + 1) / every })
	for second := 0; second < 600; second += every {
		if !slices.Contains(read, second) {
			t.Errorf("not read at %d s, but at %v", second, read)
		}
	}
}
