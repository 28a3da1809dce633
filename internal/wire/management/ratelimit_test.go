package management

import (
	"net/http"
	"testing"
	"time"
)

// Retry-After is seconds or a date: RFC 9110, section 10.2.3.
func TestPauseFollowsRetryAfterOrDoubles(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	var limit rateLimit
	for i, step := range []struct {
		status int
		after  string
		pause  time.Duration
	}{
		{429, "Thu, 01 Jan 2026 00:00:07 GMT", 7 * time.Second},
		{429, "", 14 * time.Second},
		{200, "", 0},
		{429, "soon", time.Second},
		{429, "30", 30 * time.Second},
		{429, "86400", maxPause},
	} {
		limit.observe(now, &http.Response{StatusCode: step.status, Header: http.Header{"Retry-After": {step.after}}})
		if now = now.Add(step.pause); limit.paused(now) || step.pause > 0 && !limit.paused(now.Add(-time.Millisecond)) {
			t.Fatalf("step %d: the pause is %v, want %v", i, limit.pause, step.pause)
		}
	}
}
