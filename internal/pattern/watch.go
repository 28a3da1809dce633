package pattern

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const period = 2 * time.Second

// Host is what runs a pattern's members.
type Host struct {
	// Busy reports whether a member has messages to deliver.
	Busy func(id string) bool
	// Report takes the members as they are now.
	Report func([]config.Link, error)
	// Sweep removes what a former member has left. It is called until it reports that there is no more to do.
	Sweep func(ctx context.Context, member config.Link) (done bool)
}

type member struct {
	link config.Link
	gone time.Time // since when it has been missing from every listing
}

// Watch reports a pattern link's members until ctx ends. The link of an object that has gone stays for
// the link's stall_timeout, since a restart or a deployment may bring it back, and then for as long as
// it is busy. So do the inherited members, which ran before the pattern link was changed.
func Watch(ctx context.Context, api *management.Client, link config.Link, inherited []config.Link, host Host) {
	known, former := map[string]member{}, map[string]config.Link{}
	for _, l := range inherited {
		// What a link holds of a deleted queue is in memory only, so it must not be restarted.
		if next := memberFor(link, l.From.Name); l.From.Kind == config.Exchange || l.ID != next.ID {
			l = next
		}
		known[l.ID] = member{link: l}
	}
	api.Poll(ctx, period, func() {
		listed, err := Members(ctx, api, link)
		if ctx.Err() != nil {
			return
		}
		for _, l := range listed {
			known[l.ID] = member{link: l}
			delete(former, l.ID)
		}
		sweepable := slices.Collect(maps.Values(former)) // they have had a period to stop
		now := time.Now()
		var members []config.Link
		for id, m := range known {
			if err != nil || m.gone.IsZero() {
				m.gone = now
			}
			if known[id] = m; now.Sub(m.gone) > link.StallTimeout && !host.Busy(id) {
				delete(known, id)
				former[id] = m.link
			} else {
				members = append(members, m.link)
			}
		}
		slices.SortFunc(members, func(a, b config.Link) int { return strings.Compare(a.ID, b.ID) })
		host.Report(members, err)
		// No member starts while its queues are being deleted, and no new one waits long for that.
		for _, l := range sweepable {
			if err == nil && time.Since(now) < period && host.Sweep(ctx, l) {
				delete(former, l.ID)
			}
		}
	})
}
