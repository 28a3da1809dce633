package report

import (
	"errors"
	"io"
	"testing"
	"time"
)

func TestAFailureThatLastsIsRetriedEverMoreRarely(t *testing.T) {
	r := newRetries()
	var waits []time.Duration
	for range 20 {
		wait, trouble := r.after(io.EOF, time.Millisecond)
		if waits = append(waits, wait); wait < headStart || wait > failureWait || !errors.Is(trouble, io.EOF) {
			t.Fatalf("waits of %v, for %v", waits, trouble)
		}
	}
	if waits[0] > 2*headStart || waits[19] < failureWait/2 {
		t.Errorf("waits of %v", waits)
	}
	if wait, _ := r.after(io.EOF, time.Hour); wait > 2*headStart {
		t.Errorf("a wait of %v after a session that worked", wait)
	}
}
