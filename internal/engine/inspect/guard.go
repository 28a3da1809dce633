package inspect

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/message"
	"github.com/wanbridge/wanbridge/loopguard"
)

// guard applies the loop guard to one link's messages.
type guard struct {
	options  Options
	rewrite  rewrite
	names    *Names
	reporter engine.Reporter

	brokers      engine.Brokers
	namesVersion uint64         // when rule was made
	rule         loopguard.Link // made for brokers
	lastEntry    message.Table  // the latest entry for x-received-from, which edits share
	cache        cache

	origins func() []loopguard.Place // of the destination, worked out at the first need; nil until there is a rule
	logged  map[engine.Reason]bool
}

// streamMessage is a message that was read from a stream. See loopguard.Message for the two values.
type streamMessage interface {
	Incarnations() (sourceMark uint64, destinationReplaced bool)
}

// judge returns the loop guard's verdict, from the cache if a message with the same history has come before.
func (g *guard) judge(m engine.Message, brokers engine.Brokers) engine.Verdict {
	if g.origins == nil || brokers != g.brokers || g.names.version.Load() != g.namesVersion {
		g.rebuildRule(brokers)
	}
	arrived := loopguard.Message{Trail: trailOf(m.Header(loopguard.Header))}
	trail, recorded := loopguard.CutChecksum(arrived.Trail)
	if recorded != (loopguard.Checksum{}) {
		arrived.Checksum = m.Checksum()
	}
	if stored, ok := m.(streamMessage); ok {
		arrived.StreamMark, arrived.Replaced = stored.Incarnations()
	}
	h := history{key: historyKey{
		streamMark: arrived.StreamMark, replaced: arrived.Replaced,
		trail: trail, changed: recorded.Differs(arrived.Checksum), route: m.Route(), hasUserID: m.Header(engine.UserIDHeader) != nil,
	}}
	h.received, _ = m.Header(receivedFrom).([]any) // like the plugin, take anything else for no hops
	verdict, ok := g.cache.get(h)
	if !ok {
		arrived.Exchange, arrived.Key, arrived.Federation = h.key.route.Exchange, h.key.route.Key, federationHops(h.received)
		verdict = g.decide(h, arrived)
		g.cache.put(h, verdict)
	}
	return verdict
}

// rebuildRule makes the rule from what is now known of the two clusters, and empties the cache.
func (g *guard) rebuildRule(brokers engine.Brokers) {
	from, to := g.options.From, g.options.To
	g.names.Observe(from.Cluster.Name, brokers.Source)
	g.names.Observe(to.Cluster.Name, brokers.Destination)
	g.brokers, g.namesVersion = brokers, g.names.version.Load()
	topology := g.names.defined()
	g.origins = sync.OnceValue(func() []loopguard.Place { return topology.origins(to) })
	g.rule = loopguard.Link{
		From:     g.place(from, brokers.Source),
		To:       g.place(to, brokers.Destination),
		MaxHops:  g.options.Link.MaxHops,
		OnDemand: g.options.Link.OnDemand,
		Clusters: topology.Clusters,

		AllowCycles: g.options.Link.OnCycle == config.Forward,
	}
	g.lastEntry = nil
	g.cache.reset()
}

func (g *guard) place(place loopguard.Place, reported string) loopguard.Place {
	place.Cluster = g.names.identify(place.Cluster.Name, reported)
	return place
}

// decide applies the rule to a history that is not in the cache, and makes the edit if the message may pass.
func (g *guard) decide(h history, m loopguard.Message) engine.Verdict {
	route := g.options.Route(h.key.route)
	rule := g.rule
	switch {
	case route.Exchange != "":
		rule.To.Kind, rule.To.Name = loopguard.Exchange, route.Exchange
	case rule.To.Kind != loopguard.Stream: // the default exchange is only a way to name a queue
		rule.To.Kind, rule.To.Name = loopguard.Queue, route.Key
	}
	verdict := rule.Judge(m, route.Key)
	if verdict.Action != loopguard.Forward {
		return g.dropOrPark(m, verdict, rule.To)
	}

	headers := append(g.originalRoute(m), engine.Header{Name: loopguard.Header, Value: verdict.Trail})
	switch kept := h.received[:verdict.KeepFederation]; {
	case g.options.FederationURI != "":
		headers = append(headers, engine.Header{Name: receivedFrom, Value: append([]any{g.federationEntry(route)}, kept...)})
	case len(kept) == len(h.received):
	case len(kept) > 0:
		headers = append(headers, engine.Header{Name: receivedFrom, Value: kept})
	default:
		headers = append(headers, engine.Header{Name: receivedFrom})
	}
	if h.key.hasUserID && !m.Carried() {
		headers = append(headers, engine.Header{Name: engine.UserIDHeader})
	}
	edit := g.rewrite.edit(route, headers...)
	edit.Checksum, edit.Resent = rule.To.Kind != loopguard.Queue, verdict.MayRepeat
	return engine.Verdict{Edit: edit}
}

// originalRoute returns the headers that record a message's exchange and routing key. They replace whatever
// a publisher wrote there, since a link out of a stream routes by them. Only a message that an on-demand link
// or queue federation has moved before keeps the headers that it has.
func (g *guard) originalRoute(m loopguard.Message) []engine.Header {
	federated := len(m.Federation) > 0 && !m.Federation[0].Ours
	switch {
	case !g.options.KeepOriginalRoute, g.options.Link.OnDemand && m.Exchange == "" && (federated || m.CameOnDemand()):
		return nil
	case !g.options.Link.OnDemand && m.Exchange == "": // the key is only the name of the queue
		return []engine.Header{{Name: engine.OriginalExchangeHeader}, {Name: engine.OriginalKeyHeader}}
	}
	return []engine.Header{{Name: engine.OriginalExchangeHeader, Value: m.Exchange}, {Name: engine.OriginalKeyHeader, Value: m.Key}}
}

func (g *guard) federationEntry(route engine.Route) message.Table {
	if exchange := cmp.Or(route.Exchange, g.options.From.Name); g.lastEntry["exchange"] != exchange {
		g.lastEntry = newFederationEntry(g.options.FederationURI, g.rule.From, exchange)
	}
	return g.lastEntry
}

func (g *guard) dropOrPark(m loopguard.Message, v loopguard.Verdict, to loopguard.Place) engine.Verdict {
	verdict := engine.Verdict{Action: config.Drop, Reason: engine.ReasonHopLimit}
	if v.Action == loopguard.Park || v.Reason == loopguard.Cycle && g.options.Link.OnCycle == config.Park {
		verdict.Action = config.Park
	}
	switch v.Reason {
	case loopguard.Cycle:
		verdict.Reason = engine.ReasonCycle
		verdict.Detail = fmt.Sprintf("the message has already been in %q at %s", to.Name, to.Cluster.Name)
	case loopguard.HopLimit:
		verdict.Detail = fmt.Sprintf("the message has used up the link's max_hops of %d", g.options.Link.MaxHops)
	case loopguard.Lifetime:
		verdict.Detail = fmt.Sprintf("the message and those that its headers were copied from have made %d hops",
			loopguard.LifetimeLimit)
	}
	if verdict.Action == config.Drop {
		g.logFirstDrop(m, verdict, to)
	}
	return verdict
}

// logFirstDrop logs a link's first drop for each reason, unless the drop is routine: an echo that leaves a
// copy behind, or a message that the file brings to the destination by another way.
func (g *guard) logFirstDrop(m loopguard.Message, drop engine.Verdict, to loopguard.Place) {
	var remedy string
	switch {
	case g.logged[drop.Reason]:
		return
	case drop.Reason == engine.ReasonCycle && g.options.SourceKeepsNoCopy:
		remedy = "Set on_cycle to forward if such messages should go back, as after a fail-over, or to park to keep them."
	case drop.Reason == engine.ReasonHopLimit && !m.StartedAt(g.origins()...):
		remedy = fmt.Sprintf("Raise max_hops if such messages should reach %s, and no other link takes them there.", to.Cluster.Name)
	default:
		return
	}
	g.logged[drop.Reason] = true
	g.reporter.Notice(fmt.Sprintf("Dropped a message: %s. %s Further drops are only counted, as %s.", drop.Detail, remedy, drop.Reason))
}
