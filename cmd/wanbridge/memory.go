package main

import (
	"errors"
	"math"
	"os"
	"runtime/debug"

	"github.com/dustin/go-humanize"

	"github.com/wanbridge/wanbridge/internal/memory"
)

// memorySize is the value of --max-memory, or 0 without the flag.
type memorySize int64

func (s *memorySize) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes < memory.MinBound || bytes > math.MaxInt64/4 {
		return errors.New("write a size such as 512MiB or 2GiB, of at least " + humanize.IBytes(memory.MinBound))
	}
	*s = memorySize(bytes)
	return nil
}

func (s *memorySize) String() string {
	if *s == 0 {
		return ""
	}
	return humanize.IBytes(uint64(*s))
}

func (*memorySize) Type() string { return "size" }

// gcTuning is the settings of the garbage collector, which last while it is reachable.
type gcTuning struct {
	ballast []byte // counts as live, but is never touched and so is never resident
	ceiling int64  // GOMEMLIMIT, unless the flag overrides it
}

// tuneGC lets garbage grow to 8 MiB plus half of what is live, unless GOGC is set. Go's
// default collects a link that holds little dozens of times a second, and doubles one that holds much.
func tuneGC(flagGiven bool) *gcTuning {
	t := &gcTuning{ceiling: math.MaxInt64}
	if !flagGiven {
		t.ceiling = debug.SetMemoryLimit(-1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
		t.ballast = make([]byte, 16<<20)
	}
	return t
}

// LimitHeap implements bridge.HeapLimiter.
func (t *gcTuning) LimitHeap(bytes int64) {
	debug.SetMemoryLimit(min(bytes+int64(len(t.ballast)), t.ceiling))
}
