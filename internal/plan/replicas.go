package plan

import (
	"cmp"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
)

// Shared reports whether replicas share a link out: it takes a lease, and is there to stay.
func Shared(link config.Link) bool {
	return link.Ordered && link.ControlEnd().Declare != config.DeclareNothing && !link.Draining
}

// ReplicaGroup says where the replicas of a site count each other.
type ReplicaGroup struct {
	Queue string
	Host  config.Link // the queue is in the vhost of one of this link's ends
	// AtDestination says that this is the link's destination, because the link runs there.
	AtDestination bool
}

// At returns the end that has the queue.
func (g ReplicaGroup) At() config.Endpoint {
	if g.AtDestination {
		return g.Host.To.Endpoint
	}
	return g.Host.ControlEnd()
}

// Replicas returns the group for the links that run at a site, and false if those are too few to share.
// The order of the links does not matter.
func Replicas(site string, links []config.Link) (ReplicaGroup, bool) {
	links = slices.DeleteFunc(slices.Clone(links), func(l config.Link) bool { return !Shared(l) })
	if len(links) == 0 || len(links) == 1 && !For(links[0]).Expands {
		return ReplicaGroup{}, false
	}
	// The site's own broker is best, since no WAN then hides a replica. There a source is best, since it has
	// queues of wanbridge already. A destination that forbids declaring leaves only the far source.
	const ownSource, ownDestination, farSource = 0, 1, 2
	rank := func(l config.Link) int {
		switch {
		case l.RunAt != config.AtDestination, For(l).FromAddress:
			return ownSource
		case l.To.Declare != config.DeclareNothing && !For(l).ToAddress:
			return ownDestination
		}
		return farSource
	}
	host := slices.MinFunc(links, func(a, b config.Link) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.ID, b.ID)) })
	return ReplicaGroup{control.ReplicasQueue(site, links), host, rank(host) == ownDestination}, true
}
