package bridge

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/orphan"
)

const (
	orphanPeriod = time.Minute
	// orphanDelay lets links start or take over after a change, and a link of another file restart.
	orphanDelay = 3 * time.Second
)

// vhost is a vhost of a cluster, by their names in the file.
type vhost struct{ cluster, name string }

func vhostOf(e config.Endpoint) vhost { return vhost{e.Cluster.Name, e.VHost} }

// foundOrphan is an orphan and the link that shows it, which takes two looks in a row.
type foundOrphan struct {
	Orphan
	link    string // an ID
	concern health.Concern
	shown   bool
}

// watchOrphans looks in every vhost in which this process has run a link.
func (b *Bridge) watchOrphans(ctx context.Context) {
	for soon := false; ; {
		if !soon {
			select {
			case <-b.linksChanged:
			case <-time.After(orphanPeriod):
			case <-ctx.Done():
			}
		}
		if !backoff.Sleep(ctx, orphanDelay) {
			return
		}
		soon = false
		for at, search := range b.searches() {
			// What was found stays until a look succeeds. The links report a broker that is away.
			if found, err := search.Find(ctx); err == nil {
				soon = b.noteOrphans(at, found) || soon
			}
		}
	}
}

func (b *Bridge) searches() map[vhost]orphan.Search {
	b.mu.Lock()
	defer b.mu.Unlock()
	searches := map[vhost]orphan.Search{}
	for at := range b.orphans {
		cluster, defined := b.config.Clusters[at.cluster]
		if !defined {
			delete(b.orphans, at)
			continue
		}
		search := orphan.Search{Network: b.network(b.config.Site), At: config.Endpoint{Cluster: cluster, VHost: at.name}}
		search.Network.Observe = nil
		for _, r := range b.links {
			if vhostOf(r.link.From.Endpoint) == at && r.link.From.Declare != config.DeclareNothing {
				search.Links = append(search.Links, r.link)
			}
		}
		search.Owned = b.owner(search.At)
		searches[at] = search
	}
	return searches
}

// owner returns a test for the names of the file's links in a vhost. The lock is held.
func (b *Bridge) owner(at config.Endpoint) func(name string) bool {
	names := map[string]bool{}
	for name, links := range b.named {
		names[name] = slices.ContainsFunc(links, func(t *traced) bool { return t.From.Beside(at) })
	}
	var unlisted []string // families whose members are not known here
	for _, link := range b.config.Links {
		if f := b.families[link.ID]; plan.For(link).Expands && link.From.Beside(at) && (f == nil || !f.listed) {
			unlisted = append(unlisted, link.Name)
		}
	}
	return func(name string) bool {
		return names[name] || slices.ContainsFunc(unlisted, func(family string) bool { return strings.HasPrefix(name, family) })
	}
}

// noteOrphans replaces what is known of a vhost, and reports whether another look is needed to be sure.
func (b *Bridge) noteOrphans(at vhost, orphans []orphan.Orphan) (unsure bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before, now := b.orphans[at], []foundOrphan{}
	for _, o := range orphans {
		found := foundOrphan{Orphan: Orphan{Cluster: at.cluster, VHost: at.name, Queue: o.Queue, Messages: o.Messages, Since: time.Now()}}
		found.link, found.concern = b.mostConcerned(at, o), describeOrphan(at, o)
		if i := slices.IndexFunc(before, func(f foundOrphan) bool { return f.Queue == o.Queue }); i >= 0 {
			if found.Since, found.shown = before[i].Since, true; !before[i].shown {
				b.log.Warn("link needs attention", "link", found.link, "cause", health.Orphan, "reason", found.concern.Reason, "remedy", found.concern.Remedy)
			}
		}
		now, unsure = append(now, found), unsure || !found.shown
	}
	b.orphans[at] = now
	return unsure
}

// mostConcerned returns the ID of a link. One in the orphan's vhost comes first, unless another has its name.
func (b *Bridge) mostConcerned(at vhost, o orphan.Orphan) string {
	if len(b.links) == 0 {
		return ""
	}
	rank := func(id string) []int {
		link, near := b.links[id].link, 0
		if link.Name == o.Link {
			near = 2
		} else if vhostOf(link.From.Endpoint) == at {
			near = 1
		}
		return []int{near, o.Concern(link)}
	}
	return slices.MaxFunc(slices.Collect(maps.Keys(b.links)), func(x, y string) int {
		return cmp.Or(slices.Compare(rank(x), rank(y)), strings.Compare(y, x))
	})
}

func describeOrphan(at vhost, o orphan.Orphan) health.Concern {
	what := "parked messages wait in"
	if o.Queue == control.BufferQueue(o.Link) {
		what = "messages wait, and may go on arriving, in"
	}
	return health.Concern{
		Cause:  health.Orphan,
		Reason: fmt.Sprintf("%s the queue %q in vhost %q of %s, and no link reads it", what, o.Queue, at.name, at.cluster),
		Remedy: fmt.Sprintf("If a link there was named %q, give it `renamed_from: %[1]s`. "+
			"Otherwise save them with `wanbridge move`, or discard them with `wanbridge prune --force %[1]s`.", o.Link),
	}
}

// orphansByLink returns the orphans that each link shows, by its ID. The lock is held.
func (b *Bridge) orphansByLink() map[string][]foundOrphan {
	all := slices.Concat(slices.Collect(maps.Values(b.orphans))...)
	slices.SortFunc(all, func(x, y foundOrphan) int { return strings.Compare(x.concern.Reason, y.concern.Reason) })
	byLink := map[string][]foundOrphan{}
	for _, o := range all {
		if o.shown {
			byLink[o.link] = append(byLink[o.link], o)
		}
	}
	return byLink
}

// maxOrphanConcerns keeps a removed pattern from burying a link's other causes for attention.
const maxOrphanConcerns = 3
