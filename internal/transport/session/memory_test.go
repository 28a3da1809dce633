package session

import (
	"runtime"
	"testing"
	"time"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Once a window is given back, the budget no longer counts the map and the slices that grew with it.
func TestWindowFullOfTinySegmentsLeavesNoMemoryBehind(t *testing.T) {
	const count = 100_000
	before := liveHeap()
	r, s := &receiver{window: maxWindow}, &sender{window: maxWindow, limit: maxWindow}
	r.add(2*count, []byte("x")) // stays early
	for number := range uint64(count) {
		r.add(count-1-number, []byte("x"))
		s.write([]byte("x"))
		s.next(nil, time.Time{})
	}
	s.resend(func(*segment) bool { return true })
	if n, err := r.take(make([]byte, count)), s.acknowledge(count); n != count || err != nil {
		t.Fatalf("read %d bytes: %v", n, err)
	}
	if kept := liveHeap() - before; kept > 8*minWindow {
		t.Errorf("%d bytes are still in use", kept)
	}
	runtime.KeepAlive(r)
	runtime.KeepAlive(s)
}
