package stream

import (
	"testing"
	"time"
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
