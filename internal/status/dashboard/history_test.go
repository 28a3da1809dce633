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
		samples.run(ctx, func() bridge.Fleet {
			orders := bridge.LinkStatus{Name: "orders", LagSeconds: time.Since(start).Seconds()}
			return bridge.Fleet{Time: time.Now(), Links: []bridge.FleetLink{{LinkStatus: orders}}}
		})

		lag := samples.since(0).Links[0].Lag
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
	// The link that comes has the name of the one that stays, at another site.
	for i, sites := range [][]string{{"gone", "old"}, {"gone", "old"}, {"old", "new"}} {
		fleet := bridge.Fleet{Time: time.UnixMilli(int64(i + 1))}
		for _, site := range sites {
			fleet.Links = append(fleet.Links, bridge.FleetLink{Site: site, LinkStatus: bridge.LinkStatus{Name: "orders", BacklogMessages: i + 1}})
		}
		samples.record(fleet)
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
			!slices.Equal(got.Links[0].Backlog, c.old) || !slices.Equal(got.Links[1].Backlog, c.young) {
			t.Errorf("%s: got %+v", c.name, got)
		}
	}
}
