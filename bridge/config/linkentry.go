package config

import (
	"cmp"
	"slices"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// linkEntry is an item of links, which stands for one link or for several.
type linkEntry struct {
	Link
	at                             *yamldoc.Value
	sources, destinations, between []string
}

// parsedLink is a resolved link, with the item of links that it came from.
type parsedLink struct {
	Link
	at *yamldoc.Value
}

// resolved reports whether no unset variable hides the link's name or where it runs.
func (l *parsedLink) resolved() bool {
	return l.at.Nearest("name").Resolved() && l.at.Nearest("run_at").Resolved()
}

func (ld *loader) entryForm(e *linkEntry) form.Form {
	return form.Mapping(append(form.Fields{
		form.Key("name", linkName(&e.Name), "A name of letters, digits, - and _, which also names the link's queues.").Required(),
		form.Key("from", form.SchemaOnly(func() form.Form { return ld.sourceForm(&e.From, &e.sources) }), "The source, such as {cluster: eu, queue: orders}.").Required(),
		form.Key("to", form.SchemaOnly(func() form.Form { return ld.destinationForm(&e.To, &e.destinations) }),
			"The destination; without a name it has the source's kind and name."),
		form.Key("between", form.List(&e.between, ld.clusterName), "Clusters; makes a link for every ordered pair of them."),
		form.Key("renamed_from", linkName(&e.RenamedFrom), "The link's former name. The link takes over what is stored under it."),
	}, ld.settings(&e.Link)...), settingHints)
}

// readEntry reads the ends first, because their kinds decide the defaults on top of which the rest is read.
func (ld *loader) readEntry(v *yamldoc.Value) {
	if ld.full || v.Hopeless() {
		return
	}
	e := &linkEntry{at: v}
	var from Source
	var to Destination
	if at := v.Get("from"); at != nil {
		ld.sourceForm(&from, &e.sources).Read(at)
	}
	if at := v.Get("to"); at != nil {
		ld.destinationForm(&to, &e.destinations).Read(at)
	}
	if to.Kind == "" {
		to.Kind, to.Name = from.Kind, from.Name
	}
	e.Link = ld.defaultsFor(from.Kind, to.Kind)
	e.From, e.To = from, to
	e.Replies = e.Replies && e.inapplicable("replies") == "" // the defaults know only the kinds, and not an end's protocol
	ld.entryForm(e).Read(v)
	switch from, to := v.Get("from"), v.Get("to"); {
	case from == nil || from.Invalid() || to.Invalid() || v.Get("between").Invalid():
	case from.Get("cluster").Failed() || to.Get("cluster").Failed() || v.Get("between").Failed() || from.Failed() && e.From.Kind == "":
		ld.unresolvedEnds = true
		v.Warnf("not checked, since an unset variable hides its ends; set the variable")
	case e.From.Kind == "":
		from.Errorf("nothing to take messages from; add one of queue, exchange, stream, super_stream, address, queue_pattern and exchange_pattern")
	default:
		e.checkKeys()
		e.checkAMQP10Keys()
		e.checkEnds()
		ld.checkSettings(e)
		ld.expand(e)
	}
}

// expand adds the links for which the entry stands.
func (ld *loader) expand(e *linkEntry) {
	from, to := e.at.Get("from").Get("cluster"), e.at.Get("to").Get("cluster")
	mesh := e.at.Get("between")
	switch {
	case mesh != nil && (from != nil || to != nil):
		cmp.Or(from, to).Errorf("between already gives the clusters; remove one of the two")
		return
	case mesh != nil && len(e.between) < 2:
		mesh.Errorf("a link needs two ends; list at least two clusters")
		return
	case mesh != nil:
		e.sources, e.destinations, from, to = e.between, e.between, mesh, mesh
	case from == nil:
		e.at.Get("from").Errorf("cluster is missing; add it, or give the link between: [...]")
		return
	case to == nil:
		e.at.Nearest("to").Errorf("the destination's cluster is missing; write to: {cluster: ...}")
		return
	}
	if reportRepeats(from, e.sources) || reportRepeats(to, e.destinations) || !ld.admit(e) {
		return
	}
	several, before := from.Kind == yamldoc.List || to.Kind == yamldoc.List, len(ld.links)
	for _, source := range e.sources {
		for _, destination := range e.destinations {
			l := e.Link
			l.From.Endpoint, l.To.Endpoint = l.From.onCluster(ld.clusters[source].Cluster), l.To.onCluster(ld.clusters[destination].Cluster)
			if mesh != nil && source == destination || l.isSelfLoop() {
				continue
			}
			if several {
				l.Name, l.RenamedFrom = pairName(l.Name, source, destination), e.formerPairName(source, destination)
			}
			ld.links = append(ld.links, &parsedLink{l, e.at})
			ld.checkClusters(ld.links[len(ld.links)-1])
		}
	}
	if len(ld.links) == before {
		e.at.Nearest("to").Errorf("the link leads onto itself; give the destination another cluster, vhost or name")
	}
	if e.RenamedFrom == e.Name && e.Name != "" && (!several || len(ld.links) > before+1) {
		e.at.Get("renamed_from").Errorf("this is the link's own name, which says that its cluster has become a list of one; give the former name, or remove it")
	}
}

// formerPairName resolves renamed_from for one link of a mesh or a list. An entry whose renamed_from is its
// own name had a single cluster before, so its former link had no pair in its name.
func (e *linkEntry) formerPairName(source, destination string) string {
	if e.RenamedFrom == "" || e.RenamedFrom == e.Name {
		return e.RenamedFrom
	}
	return pairName(e.RenamedFrom, source, destination)
}

func (l Link) isSelfLoop() bool {
	routes := func(k Kind) bool { return k == Exchange || k == SuperStream } // queues and streams share their names
	return l.From.Cluster.Name == l.To.Cluster.Name && l.From.VHost == l.To.VHost &&
		routes(l.From.Kind) == routes(l.To.Kind) && (l.From.Name == l.To.Name || l.To.KeepExchange)
}

func reportRepeats(at *yamldoc.Value, clusters []string) bool {
	repeated := len(slices.Compact(slices.Sorted(slices.Values(clusters)))) < len(clusters)
	if repeated {
		at.Errorf("a cluster is listed twice; remove one")
	}
	return repeated
}

// onCluster returns the endpoint placed on a cluster.
func (e Endpoint) onCluster(c Cluster) Endpoint {
	e.Cluster, e.VHost = c, cmp.Or(e.VHost, c.VHost)
	e.Protocol = cmp.Or(e.Protocol, c.Protocol)
	return e
}
