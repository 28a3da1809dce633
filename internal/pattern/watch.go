package pattern

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/management"
)

const period = 2 * time.Second

// Watch reports a pattern link's members until ctx ends. The link of an object that has gone stays for
// the link's stall_timeout, since a restart or a deployment may bring it back, and then for as long as
// busy says that it has messages to deliver.
func Watch(ctx context.Context, api *management.Client, link config.Link, busy func(id string) bool, report func([]config.Link, error)) {
	type member struct {
		link config.Link
		gone time.Time // since when it has been missing from every listing
	}
	known := map[string]member{}
	api.Poll(ctx, period, func() {
		listed, err := Members(ctx, api, link)
		if ctx.Err() != nil {
			return
		}
		for _, l := range listed {
			known[l.ID] = member{link: l}
		}
		now := time.Now()
		var members []config.Link
		for id, m := range known {
			if err != nil || m.gone.IsZero() {
				m.gone = now
			}
			if known[id] = m; now.Sub(m.gone) > link.StallTimeout && !busy(id) {
				delete(known, id)
			} else {
				members = append(members, m.link)
			}
		}
		slices.SortFunc(members, func(a, b config.Link) int { return strings.Compare(a.ID, b.ID) })
		report(members, err)
	})
}
