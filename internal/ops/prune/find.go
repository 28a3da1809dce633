package prune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/orphan"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// Place is a vhost of a cluster.
type Place struct {
	Cluster config.Cluster
	VHost   string
}

func (p Place) String() string { return fmt.Sprintf("vhost %q of %s", p.VHost, p.Cluster.Name) }

func (p Place) connect(ctx context.Context, network amqp091.Network) (*amqp091.Conn, error) {
	return network.Connector(p.Cluster, p.VHost, "", "prune").Connect(ctx)
}

// contains reports whether an endpoint is here, even if the file has two names for the cluster.
func (p Place) contains(e config.Endpoint) bool {
	return e.Beside(config.Endpoint{Cluster: p.Cluster, VHost: p.VHost})
}

// places are the vhosts to look in. A site looks only where it keeps queues, and in its own cluster.
func (p Pruner) places() (places []Place) {
	add := func(cluster config.Cluster, vhost string) {
		e := config.Endpoint{Cluster: cluster, VHost: cmp.Or(p.VHost, vhost)}
		known := slices.ContainsFunc(places, func(p Place) bool { return p.contains(e) })
		if !known && cmp.Or(p.Cluster, cluster.Name) == cluster.Name {
			places = append(places, Place{cluster, e.VHost})
		}
	}
	for _, link := range p.Config.Runs() {
		add(link.ControlEnd().Cluster, link.ControlEnd().VHost)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Config.Clusters)) {
		if cluster := p.Config.Clusters[name]; cmp.Or(p.Cluster, p.Config.Site, name) == name {
			add(cluster, cluster.VHost)
		}
	}
	return places
}

// find returns the queues that match the names, or with no names all those of links and of Federation.
func (p Pruner) find(ctx context.Context, names []string) (queues []Queue, err error) {
	places := p.places()
	if len(places) == 0 {
		return nil, fmt.Errorf("--cluster %q names no cluster of the file", p.Cluster)
	}
	if names == nil && slices.ContainsFunc(places, func(place Place) bool { return management.Available(place.Cluster) || p.isSource(place) }) {
		// Links keep nothing at a mere destination, so that needs no management API.
		places = slices.DeleteFunc(places, func(place Place) bool {
			return !management.Available(place.Cluster) && !p.isSource(place)
		})
	}
	for _, place := range places {
		found, failure := p.findIn(ctx, place, names)
		if failure != nil && p.isUnusedAndForbidden(ctx, place) {
			p.Skipped(place)
		} else if queues = append(queues, found...); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", place, failure))
		}
	}
	return queues, err
}

// isUnusedAndForbidden reports whether a vhost is one that no link reads from and no flag names,
// and that the user cannot enter. A URI with no path names the vhost /, even if every link gives another.
func (p Pruner) isUnusedAndForbidden(ctx context.Context, place Place) bool {
	if p.VHost != "" || p.isSource(place) {
		return false
	}
	conn, err := place.connect(ctx, p.Network)
	if err == nil {
		conn.Close()
	}
	return amqp091.IsNotAllowed(err)
}

func (p Pruner) isSource(place Place) bool {
	return slices.ContainsFunc(p.Config.Links, func(l config.Link) bool { return place.contains(l.ControlEnd()) })
}

func (p Pruner) findIn(ctx context.Context, place Place, names []string) (found []Queue, err error) {
	candidates, err := p.candidates(ctx, place, names)
	if err != nil || len(candidates) == 0 {
		return nil, err
	}
	queuesInFile, err := p.queuesInFile(ctx, place)
	if err != nil {
		return nil, err
	}
	conn, err := place.connect(ctx, p.Network)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	consumed := map[string]bool{} // by link: one with `ordered: false` may hold no lease
	for _, q := range candidates {
		inFile := queuesInFile[q.Name]
		if inFile && names == nil {
			continue
		}
		if err := q.refresh(ctx, conn); amqp091.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		switch {
		case inFile:
			q.inUse = errInFile
		case consumed[q.Link]:
			q.inUse = errLeased
		case q.Link != "" && errors.Is(q.inUse, errConsumed):
			consumed[q.Link] = true
		}
		if names == nil || slices.ContainsFunc(names, q.matchesName) {
			found = append(found, q)
		}
	}
	return found, nil
}

// candidates are in order of name, so a link's buffer comes before its other queues. AMQP cannot
// list queues, but it can look for those that the names could mean.
func (p Pruner) candidates(ctx context.Context, place Place, names []string) (queues []Queue, err error) {
	listed := possibleQueues(names)
	if management.Available(place.Cluster) || names == nil {
		api := management.New(p.Network.Dialer, place.Cluster)
		defer api.Close()
		if listed, err = api.DeclaredQueues(ctx, place.VHost); err != nil && !management.Available(place.Cluster) {
			links := p.rosterLinks(ctx, place)
			if len(links) == 0 {
				return nil, fault.With(err, "Add management: http://host:15672 to the cluster, or name the removed link.")
			}
			listed, err = possibleQueues(links), nil
		}
	}
	for _, declared := range listed {
		if q, ok := parseQueue(place, declared.Name); ok && !declared.Exclusive {
			q.classic = declared.Type == amqp091.ClassicQueue
			queues = append(queues, q)
		}
	}
	slices.SortFunc(queues, func(a, b Queue) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(queues, func(a, b Queue) bool { return a.Name == b.Name }), err
}

// rosterLinks returns the link names in a vhost's roster queue.
func (p Pruner) rosterLinks(ctx context.Context, place Place) []string {
	conn, err := place.connect(ctx, p.Network)
	if err != nil {
		return nil
	}
	defer conn.Close()
	links, _ := orphan.ReadRoster(ctx, conn) // without one, the advice is the same whatever the cause
	return slices.Collect(maps.Keys(links))
}

// possibleQueues returns the queues that the names of queues or links could mean.
func possibleQueues(names []string) (queues []management.Queue) {
	const maxName = 255 // a longer one would cost the connection
	for _, name := range names {
		link := name
		if rest, ours := strings.CutPrefix(name, control.Prefix); ours {
			link, _, _ = strings.Cut(rest, ".")
		}
		guesses := []string{name}
		for _, q := range control.DurableQueues(link) {
			guesses = append(guesses, q.Name)
		}
		for _, name := range guesses {
			if len(name) <= maxName {
				queues = append(queues, management.Queue{Name: name})
			}
		}
	}
	return queues
}

// queuesInFile is the set of the queues of the file's links here, and of those that they consume. A link whose
// source is no longer an exchange does not own its old buffer.
func (p Pruner) queuesInFile(ctx context.Context, place Place) (map[string]bool, error) {
	queuesInFile := map[string]bool{}
	for _, link := range p.Config.Links {
		if !place.contains(link.ControlEnd()) {
			continue
		}
		members, err := plan.Members(ctx, p.Config.Links, link, p.Network)
		if err != nil {
			return nil, err
		}
		for _, member := range members {
			resolved := plan.For(member)
			queuesInFile[resolved.SourceQueue] = true
			for _, q := range control.DurableQueues(member.Name) {
				if resolved.Buffered || !q.Buffered {
					queuesInFile[q.Name] = true
				}
			}
		}
	}
	return queuesInFile, nil
}
