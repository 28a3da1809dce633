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
	// orphanDelay precedes each search, so that links have time to start or to take queues over after a reload,
	// and a link of another file has time to restart.
	orphanDelay = 3 * time.Second
)

// vhost is a vhost of a cluster, by their names in the file.
type vhost struct{ cluster, name string }

func vhostOf(e config.Endpoint) vhost { return vhost{e.Cluster.Name, e.VHost} }

// foundOrphan is an orphaned queue and the link in whose status it appears.
type foundOrphan struct {
	status    Orphan
	linkID    string
	concern   health.Concern
	confirmed bool // two searches in a row have found it; only then is it shown
}

// watchOrphans searches for queues that no link reads, in every vhost in which this process has run a link.
func (b *Bridge) watchOrphans(ctx context.Context) {
	for again := false; ; {
		if !again {
			select {
			case <-b.linksChanged:
			case <-time.After(orphanPeriod):
			case <-ctx.Done():
			}
		}
		if !backoff.Sleep(ctx, orphanDelay) {
			return
		}
		again = false
		for at, search := range b.orphanSearches() {
			// A failed search changes nothing and is not logged: the links report a broker that is unreachable.
			if found, err := search.Find(ctx); err == nil {
				again = b.noteOrphans(at, found) || again
			}
		}
	}
}

func (b *Bridge) orphanSearches() map[vhost]orphan.Search {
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
			if vhostOf(r.link.ControlEnd()) == at && r.link.ControlEnd().Declare != config.DeclareNothing {
				search.Links = append(search.Links, r.link)
			}
		}
		search.Owned = b.ownedNames(search.At)
		searches[at] = search
	}
	return searches
}

// ownedNames returns a function that tells whether a name is that of one of the file's links in a vhost. The lock is held.
func (b *Bridge) ownedNames(at config.Endpoint) func(name string) bool {
	names := map[string]bool{}
	for name := range b.sources {
		names[name] = b.hasLink(name, at)
	}
	var unlisted []string // patterns and super streams whose members are not known here; each member's name starts with theirs
	for _, link := range b.config.Links {
		if set := b.memberSets[link.ID]; plan.For(link).Expands && link.ControlEnd().Beside(at) && (set == nil || !set.listed) {
			unlisted = append(unlisted, link.Name)
		}
	}
	return func(name string) bool {
		return names[name] || slices.ContainsFunc(unlisted, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	}
}

// noteOrphans replaces what is known of a vhost, and reports whether an orphan awaits a second search to confirm it.
func (b *Bridge) noteOrphans(at vhost, orphans []orphan.Orphan) (unconfirmed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before, now := b.orphans[at], []foundOrphan{}
	for _, o := range orphans {
		found := foundOrphan{status: Orphan{Cluster: at.cluster, VHost: at.name, Queue: o.Queue, Messages: o.Messages, Since: time.Now()}}
		found.linkID, found.concern = b.closestLink(at, o), orphanConcern(at, o)
		if i := slices.IndexFunc(before, func(f foundOrphan) bool { return f.status.Queue == o.Queue }); i >= 0 {
			if found.status.Since, found.confirmed = before[i].status.Since, true; !before[i].confirmed {
				b.log.Warn("link needs attention", "link", found.linkID, "cause", health.Orphan, "reason", found.concern.Reason, "remedy", found.concern.Remedy)
			}
		}
		now, unconfirmed = append(now, found), unconfirmed || !found.confirmed
	}
	b.orphans[at] = now
	return unconfirmed
}

// closestLink returns the ID of the link that should show an orphan: one with the name of the orphan's link, or
// else one in the orphan's vhost, and among equals the one that has most to do with it.
func (b *Bridge) closestLink(at vhost, o orphan.Orphan) string {
	if len(b.links) == 0 {
		return ""
	}
	rank := func(id string) []int {
		link, near := b.links[id].link, 0
		if link.Name == o.Link {
			near = 2
		} else if vhostOf(link.ControlEnd()) == at {
			near = 1
		}
		return []int{near, o.Similarity(link)}
	}
	return slices.MaxFunc(slices.Collect(maps.Keys(b.links)), func(x, y string) int {
		return cmp.Or(slices.Compare(rank(x), rank(y)), strings.Compare(y, x))
	})
}

func orphanConcern(at vhost, o orphan.Orphan) health.Concern {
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
		if o.confirmed {
			byLink[o.linkID] = append(byLink[o.linkID], o)
		}
	}
	return byLink
}
