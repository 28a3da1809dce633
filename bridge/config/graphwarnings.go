package config

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/topology"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// warnOfGraph reports what goes wrong only between links, once for each item of links.
func (ld *loader) warnOfGraph() {
	links := make([]topology.Link, len(ld.links))
	keys := map[*yamldoc.Value]topology.Keys{}
	for i, l := range ld.links {
		if _, ok := keys[l.at]; !ok {
			keys[l.at] = l.From.keys()
		}
		links[i] = l.topologyLink(keys[l.at])
	}
	findings, complete := topology.Analyze(links)
	if !complete {
		ld.root.Get("links").Warnf("there are too many paths to follow them all, so some double deliveries, cycles and hop limits may go unreported; check parts of the file by themselves")
	}
	type subject struct {
		at    *yamldoc.Value
		fault topology.Fault
	}
	reported := map[subject]bool{}
	for _, f := range findings {
		last := ld.links[f.Path[len(f.Path)-1]]
		if s := (subject{last.at, f.Fault}); !reported[s] {
			reported[s] = true
			ld.warnOfFinding(f, last)
		}
	}
}

func (ld *loader) warnOfFinding(f topology.Finding, last *parsedLink) {
	origin, target := ld.links[f.Path[0]].From.describe(), last.To.describe()
	switch f.Fault {
	case topology.TwoPaths:
		last.at.Warnf("messages from %s reach %s twice, by %s and by %s; remove a link, lower max_hops, or give the two different bindings",
			origin, target, ld.describePath(f.Other), ld.describePath(f.Path))
	case topology.QueueCycle:
		last.at.Warnf("messages from %s come back to it by %s, where they are parked; lead them to another queue, or set on_demand: true",
			origin, ld.describePath(f.Path))
	case topology.CompetingLinks:
		last.at.Warnf("%s and %s compete for %s, so each message takes only one of them; to copy messages, link from an exchange",
			ld.describePath(f.Other), last.ID, origin)
	case topology.PastHopLimit:
		fate, needed := "parked", len(f.Path)
		if !last.From.Kind.keepsNoCopy() {
			fate = "dropped"
		}
		for _, i := range f.Path {
			if last.From.Kind == Exchange && ld.links[i].From.Kind != Exchange {
				needed--
			}
		}
		last.at.Nearest("max_hops").Warnf("messages from %s are %s before %s, since %s exceeds max_hops: %d; set max_hops: %d if they should arrive",
			origin, fate, target, ld.describePath(f.Path), last.MaxHops, needed)
	}
}

func (ld *loader) describePath(path []int) string {
	ids := make([]string, len(path))
	for i, link := range path {
		ids[i] = ld.links[link].ID
	}
	return strings.Join(ids, " > ")
}

func (e Endpoint) describe() string {
	place := e.Cluster.Name
	if e.VHost != e.Cluster.VHost {
		place += fmt.Sprintf(" (vhost %q)", e.VHost)
	}
	if e.Name == "" {
		return place
	}
	return fmt.Sprintf("the %s %q at %s", strings.ReplaceAll(string(e.Kind), "_", " "), e.Name, place)
}

func (l *Link) topologyLink(keys topology.Keys) topology.Link {
	// A pattern stands for any one of its matches, under a name that no object can have.
	from := cmp.Or(l.From.Name, "\x00"+l.From.Pattern)
	to := l.To.Name
	switch {
	case l.To.KeepExchange && l.From.Kind != Exchange:
		to = "\x00\x00" + l.ID // wherever each message's publisher chose
	case l.To.KeepExchange || l.From.Pattern != "":
		to = cmp.Or(to, from)
	}
	link := topology.Link{
		From:  topology.Place{Cluster: l.From.Cluster.Name, VHost: l.From.VHost, Exchange: l.From.Kind == Exchange, Name: from},
		To:    topology.Place{Cluster: l.To.Cluster.Name, VHost: l.To.VHost, Exchange: l.To.Kind == Exchange, Name: to},
		Moves: l.From.Kind.keepsNoCopy(), MaxHops: l.MaxHops, OnDemand: l.OnDemand,
		Keys: keys, Rekeys: l.To.RoutingKey != nil, Filtered: l.Filter != "",
	}
	if to == "" && l.To.RoutingKey != nil { // the default exchange leads to the queue of that name
		link.To.Exchange, link.To.Name = false, *l.To.RoutingKey
	}
	return link
}

func (s Source) keys() topology.Keys {
	keys := make([]string, len(s.Bindings))
	for i, b := range s.Bindings {
		if keys[i] = b.Key; b.Arguments != nil {
			keys[i] = fmt.Sprint(b.Arguments) // only equal arguments are sure to overlap
		}
	}
	return topology.NewKeys(keys...)
}
