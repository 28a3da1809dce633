package dashboard

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
)

func TestHistoryHoldsTheLastFifteenMinutesAndNoMore(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour+time.Second)
		defer cancel()
		var samples history
		samples.run(ctx, func() bridge.Status {
			return bridge.Status{Time: time.Now(), Links: []bridge.LinkStatus{{Name: "orders", LagSeconds: time.Since(start).Seconds()}}}
		})

		lag := samples.since(0).Links["orders"].Lag
		if newest, oldest := lag[len(lag)-1], lag[0]; newest != 86400 || oldest != 86400-900+3 {
			t.Errorf("history runs from %v s to %v s", oldest, newest)
		}
		if cap(lag) > 2*historySamples {
			t.Errorf("a column has room for %d samples", cap(lag))
		}
	})
}

func TestHistoryFollowsLinksThatComeAndGo(t *testing.T) {
	t.Parallel()
	var samples history
	for i, names := range [][]string{{"old", "gone"}, {"old", "gone"}, {"old", "new"}} {
		status := bridge.Status{Time: time.UnixMilli(int64(i + 1))}
		for _, name := range names {
			status.Links = append(status.Links, bridge.LinkStatus{Name: name, BacklogMessages: i + 1})
		}
		samples.record(status)
	}

	for _, c := range []struct {
		name       string
		after      int64
		old, young []float32
	}{
		{"a new page gets everything", 0, []float32{1, 2, 3}, []float32{3}},
		{"an open page gets what it lacks", 1, []float32{2, 3}, []float32{3}},
		{"a current page gets nothing", 3, nil, nil},
		{"a page that is ahead of the clock gets everything", 99, []float32{1, 2, 3}, []float32{3}},
	} {
		got := samples.since(c.after)
		if len(got.Times) != len(c.old) || len(got.Links) != 2 ||
			!slices.Equal(got.Links["old"].Backlog, c.old) || !slices.Equal(got.Links["new"].Backlog, c.young) {
			t.Errorf("%s: got %+v", c.name, got)
		}
	}
}
