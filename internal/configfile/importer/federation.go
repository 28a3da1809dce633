package importer

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/limit"
	"github.com/wanbridge/wanbridge/loopguard"
)

const (
	upstreamComponent    = "federation-upstream"
	upstreamSetComponent = "federation-upstream-set"
)

// federation is the upstreams of one vhost.
type federation struct {
	c         *conversion
	v         *vhost
	upstreams map[string]upstream
	sets      map[string]json.RawMessage
	used      map[[2]string]bool // by component and name
	names     []string           // of the upstreams, sorted
	policies  *policyIndex
}

type upstream struct {
	settings
	name     string
	readable bool
}

func (c *conversion) convertFederation(v *vhost) {
	f := federation{c, v, map[string]upstream{}, map[string]json.RawMessage{}, map[[2]string]bool{}, nil, c.indexPolicies(v)}
	for _, p := range v.Parameters {
		switch p.Component {
		case upstreamComponent:
			s, ok := c.settingsOf(v, p)
			f.upstreams[p.Name], f.names = upstream{s, p.Name, ok}, append(f.names, p.Name)
		case upstreamSetComponent:
			f.sets[p.Name] = p.Value
		}
	}
	for _, p := range f.policies.all {
		if c.pastLimit != nil {
			return
		}
		f.convertPolicy(p)
	}
	unused := "no policy that was converted uses it"
	if v.Policies == nil {
		unused = "the files have no policy in its vhost, and only a policy says what it federates; add the policies, under the same NAME="
	}
	for _, p := range v.Parameters {
		if (p.Component == upstreamComponent || p.Component == upstreamSetComponent) && !f.used[[2]string{p.Component, p.Name}] {
			c.subject(v, p.Component, p.Name).note(NotConverted, "%s", unused)
		}
	}
}

func (f federation) convertPolicy(p *policy) {
	s := settings{f.c.subject(f.v, "policy", p.Name), maps.Clone(p.Definition)}
	upstreams, federates := f.upstreamsOf(s)
	switch {
	case !federates:
		return
	case errors.Is(limit.Pattern(p.Pattern), limit.ErrLargePattern):
		s.note(NotConverted, "%v; write its links by hand", limit.Pattern(p.Pattern))
		return
	case p.matches == nil:
		s.note(NotConverted, "its pattern uses PCRE features that Go's regular expressions lack; write its links with exchange_pattern or queue_pattern, and except")
		return
	case f.names == nil:
		s.note(NotConverted, "the files have no upstream in its vhost; add the parameters, under the same NAME=")
		return
	case upstreams == nil:
		s.note(NotConverted, "it names no upstream that exists, so it federated nothing")
		return
	}
	if len(s.fields) > 0 {
		s.note(ToDo, "it also sets %s; at the cut-over remove only its federation key", listSome(s.keys()))
	}
	found := false
	for _, kind := range []config.Kind{config.Exchange, config.Queue} {
		if p.covers(kind) {
			sc := f.policies.scopeOf(p, kind, s.subject)
			for _, u := range upstreams {
				u.fields = maps.Clone(u.fields)
				f.federate(p, kind, sc, u, s.subject)
			}
			found = found || sc.pattern != "" || sc.names != nil || sc.outranked || !f.v.has(kind) && sc.byName
		}
	}
	switch {
	case found: // it has links, or a note that says why not
	case !p.covers(config.Exchange) && !p.covers(config.Queue):
		s.note(NotConverted, "no link results: its apply-to and its keys leave only streams, or no queue at all, and streams cannot be federated")
	default:
		s.note(NotConverted, "no link results: it applies to no exchange or queue in the files that can be federated")
	}
}

// upstreamsOf returns the upstreams that a policy names, each with the overrides of its set.
func (f federation) upstreamsOf(s settings) (upstreams []upstream, federates bool) {
	add := func(name string, overrides fields) {
		u, ok := f.upstreams[name]
		if !f.c.spend(settingSteps * (1 + len(u.fields))) {
			return
		}
		if !ok {
			if f.names != nil {
				s.note(NotConverted, "the upstream %q does not exist", name)
			}
			return
		}
		f.used[[2]string{upstreamComponent, name}] = true
		if u.fields = maps.Clone(u.fields); u.readable {
			maps.Copy(u.fields, overrides)
		}
		upstreams = append(upstreams, u)
	}
	addMatching := func(sel selector) {
		for _, name := range withPrefix(f.names, sel.prefix) {
			if f.c.spend(1) && sel.matches != nil && sel.matches(name) {
				add(name, nil)
			}
		}
	}
	name, single := s.text("federation-upstream")
	set, bySet := s.text("federation-upstream-set")
	pattern, byPattern := s.text("federation-upstream-pattern")
	switch {
	case single:
		add(name, nil)
	case byPattern:
		sel := newSelector(pattern)
		if addMatching(sel); sel.matches == nil {
			s.note(NotConverted, "its federation-upstream-pattern uses PCRE features that Go's regular expressions lack; name a set instead")
		}
	case bySet && set == "all":
		addMatching(newSelector(""))
	case bySet:
		f.used[[2]string{upstreamSetComponent, set}] = true
		var members []fields
		if json.Unmarshal(unquoteJSON(f.sets[set]), &members) != nil {
			s.note(NotConverted, "the upstream set %q does not exist, or is not a list of objects", set)
		}
		for _, overrides := range members {
			name, _ := settings{fields: overrides}.text("upstream")
			add(name, overrides)
		}
	}
	return upstreams, single || bySet || byPattern
}

// federate makes the links from one upstream for the objects of one kind.
func (f federation) federate(p *policy, kind config.Kind, sc scope, u upstream, origin *subject) {
	if _, renames := u.fields[string(kind)]; !f.v.has(kind) && (sc.byName || renames && sc.pattern != "") {
		origin.note(NotConverted, "its %ss can be linked only by name, and the files list none in its vhost; add the %[1]ss, or the whole export, under the same NAME=", kind)
	}
	if sc.pattern == "" && sc.names == nil || f.c.pastLimit != nil {
		return
	}
	var uris []uri
	if u.readable {
		uris, u.readable = u.readURIs("uri")
	}
	if !u.readable {
		origin.note(NotConverted, "the upstream %q cannot be read, so no link comes from there; see the note on that upstream", u.name)
		return
	}
	vhost := f.c.templated(f.v.name)
	source, from := u.resolveEndpoint("uri", uris, f.v.exporter, vhost)
	from.Kind = kind
	to := config.Endpoint{Cluster: config.Cluster{Name: f.v.exporter.name, VHost: "/"}, VHost: vhost, Kind: kind}
	l := config.NewLink("", config.Source{Endpoint: from}, config.Destination{Endpoint: to})
	renamed := u.upstream(&l)
	// Other downstreams will have links at the same upstream, where a name must not repeat.
	add := func(l config.Link, hint string) {
		f.c.add(hint+"_"+source.name+"_"+f.v.exporter.name, link{l, origin, source, f.v.exporter})
		f.c.noteFederation(l)
	}
	if sc.pattern != "" && renamed == "" {
		l.From.Pattern, l.From.Except, l.From.Declare = sc.pattern, sc.except, config.DeclareDefault
		if p.ApplyTo == "all" {
			add(l, p.Name+"-"+string(kind)+"s")
		} else {
			add(l, p.Name)
		}
		return
	}
	if sc.pattern != "" {
		origin.note(Changed, "an upstream names one %s for all that the policy matches, so those in the export are listed; later ones need links of their own", kind)
	}
	if sc.pattern != "" && sc.names == nil && f.v.has(kind) {
		origin.note(NotConverted, "no link results for its %ss: it matches none in the files", kind)
	}
	for _, name := range sc.names {
		if f.c.pastLimit != nil {
			return
		}
		l.From.Name, l.To.Name = cmp.Or(renamed, f.c.templated(name)), f.c.templated(name)
		add(l, name)
	}
}

// upstream converts an upstream's keys, and returns the name that it gives to the source, if any.
func (s settings) upstream(l *config.Link) (renamed string) {
	l.RunAt, l.TrustUserID = config.AtDestination, s.flag("trust-user-id")
	if l.TrustUserID {
		s.note(ToDo, "trust-user-id is kept, so the sidecar's user at the destination needs the impersonator tag")
	}
	s.delivery(l, "prefetch-count")
	for _, key := range []string{"bind-nowait", "channel-use-mode", "consumer-tag"} {
		if _, given := s.text(key); given {
			s.note(Changed, "%s is dropped; it tunes the plugin, and a link needs no such setting", key)
		}
	}
	if l.From.Kind == config.Queue {
		l.OnDemand, l.From.Declare = true, config.DeclareMissing
		// The plugin serves the queues that applications declare, and makes none downstream.
		l.To.Declare = config.DeclareNothing
		s.take("exchange", "max-hops", "expires", "message-ttl", "queue-type", "ha-policy", "resource-cleanup-mode") // for exchanges only
	} else {
		l.From.FollowBindings = true
		s.take("queue")
		s.exchangeUpstream(l)
	}
	renamed, _ = s.name(string(l.From.Kind))
	s.reportUnknownKeys()
	return renamed
}

func (s settings) exchangeUpstream(l *config.Link) {
	if hops, given := s.number("max-hops"); given {
		if l.MaxHops = int(min(max(hops, 1), loopguard.LifetimeLimit)); int64(l.MaxHops) != hops {
			s.note(Changed, "max-hops of %d becomes %d, the nearest that a link allows", hops, l.MaxHops)
		}
	}
	if ttl, given := s.milliseconds("message-ttl"); given {
		l.Buffer.MessageTTL = ttl
	}
	switch queueType, given := s.text("queue-type"); {
	case queueType == "classic" || queueType == "quorum":
		l.Buffer.QueueType = queueType
	case given:
		s.note(NotConverted, "queue-type has an unknown value, so the buffer is a quorum queue")
	default:
		s.c.note(Changed, "federated exchanges", "messages wait in a quorum queue, not a classic one, unless the upstream gave a queue-type")
	}
	if _, given := s.text("expires"); given {
		s.note(NotConverted, "expires has no counterpart: a buffer stays until wanbridge prune deletes it; bound it with buffer.max_bytes or buffer.message_ttl")
	}
	if _, given := s.text("ha-policy"); given {
		s.note(Changed, "ha-policy is dropped; a quorum buffer is replicated")
	}
	if mode, _ := s.text("resource-cleanup-mode"); mode == "never" {
		s.note(ToDo, "the plugin will leave its queue at the upstream; after the cut-over, delete it with wanbridge prune")
	}
}

// noteFederation says once what changes for all federated objects of l's kind.
func (c *conversion) noteFederation(l config.Link) {
	c.noteDefaults(l)
	if l.From.Kind == config.Exchange {
		c.note(ToDo, "federated exchanges", "removing a policy deletes the plugin's queue at the upstream, backlog included; start the link first, and let that queue drain")
		c.note(ToDo, "federated exchanges", "follow misses what is published in a new binding's first seconds, such as the reply to a new queue, unless the destination "+
			"has the event exchange; run rabbitmq-plugins enable rabbitmq_event_exchange there, and give that cluster events_vhost: /")
		c.note(Changed, "federated exchanges", "the buffer outlives its link, until wanbridge prune deletes it; a missing upstream exchange is not declared")
	} else {
		c.note(Changed, "federated queues", "demand is polled, so a link starts and stops a little later than the plugin did")
	}
	if l.From.Pattern != "" {
		c.note(Changed, "federation policies", "a pattern matches names at the source, where the policy matched them at the destination; pass --expand for a link to each object in the export instead")
	}
}
