package inspect

import (
	"cmp"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/loopguard"
)

// guard applies the loop guard to one link's messages.
type guard struct {
	link    config.Link
	rewrite rewrite
	names   *Names
	journal engine.Journal

	brokers engine.Brokers
	changes uint64         // of names, when rule was made
	rule    loopguard.Link // for brokers
	entry   amqp.Table     // the latest entry for x-received-from, which edits share
	cache   cache

	origins   func() []loopguard.Place // of the destination, worked out at the first need
	explained map[engine.Reason]bool
}

// streamed is a message that was read from a stream. See loopguard.Message for the two values.
type streamed interface {
	Incarnations() (sourceMark uint64, destinationReplaced bool)
}

func (g *guard) judge(m engine.Message, brokers engine.Brokers) engine.Verdict {
	if g.rule.From.Kind == "" || brokers != g.brokers || g.names.changes.Load() != g.changes {
		g.meet(brokers)
	}
	arrived := loopguard.Message{Trail: trailOf(m.Header(loopguard.Header))}
	trail, recorded := loopguard.CutChecksum(arrived.Trail)
	if recorded != (loopguard.Checksum{}) {
		arrived.Checksum = checksumOf(m)
	}
	if stored, ok := m.(streamed); ok {
		arrived.StreamMark, arrived.Replaced = stored.Incarnations()
	}
	p := past{pastKey: pastKey{
		streamMark: arrived.StreamMark, replaced: arrived.Replaced,
		trail: trail, changed: recorded.Differs(arrived.Checksum), route: m.Route(), hasUserID: m.Header(engine.UserIDHeader) != nil,
	}}
	p.received, _ = m.Header(receivedFrom).([]any) // like the plugin, take anything else for no hops
	verdict, ok := g.cache.get(p)
	if !ok {
		arrived.Exchange, arrived.Key, arrived.Federation = p.route.Exchange, p.route.Key, federationHops(p.received)
		verdict = g.decide(p, arrived)
		g.cache.put(p, verdict)
	}
	return verdict
}

// meet starts afresh with what is now known of the two clusters.
func (g *guard) meet(brokers engine.Brokers) {
	from, to := g.link.From.Endpoint, g.link.To.Endpoint
	g.names.Observe(from.Cluster.Name, brokers.Source)
	g.names.Observe(to.Cluster.Name, brokers.Destination)
	g.brokers, g.changes = brokers, g.names.changes.Load()
	clusters, links := g.names.defined()
	g.origins = sync.OnceValue(func() []loopguard.Place { return origins(links, to) })
	g.rule = loopguard.Link{
		From:     g.place(from, brokers.Source),
		To:       g.place(to, brokers.Destination),
		MaxHops:  g.link.MaxHops,
		OnDemand: g.link.OnDemand,
		Clusters: clusters,

		AllowCycles: g.link.OnCycle == config.Forward,
	}
	g.entry = nil
	g.cache.reset()
}

func (g *guard) place(e config.Endpoint, reported string) loopguard.Place {
	place := placeOf(e)
	place.Cluster = g.names.identify(e.Cluster.Name, reported)
	return place
}

func (g *guard) decide(p past, m loopguard.Message) engine.Verdict {
	route := g.rewrite.route(p.route)
	rule := g.rule
	switch {
	case route.Exchange != "":
		rule.To.Kind, rule.To.Name = loopguard.Exchange, route.Exchange
	case rule.To.Kind != loopguard.Stream: // the default exchange is only a way to name a queue
		rule.To.Kind, rule.To.Name = loopguard.Queue, route.Key
	}
	verdict := rule.Judge(m, route.Key)
	if verdict.Action != loopguard.Forward {
		return g.stop(m, verdict, rule.To)
	}

	headers := append(g.originalRoute(m), engine.Header{Name: loopguard.Header, Value: verdict.Trail})
	switch kept := p.received[:verdict.KeepFederation]; {
	case g.link.From.Kind == config.Exchange:
		headers = append(headers, engine.Header{Name: receivedFrom, Value: append([]any{g.entryFor(route)}, kept...)})
	case len(kept) == len(p.received):
	case len(kept) > 0:
		headers = append(headers, engine.Header{Name: receivedFrom, Value: kept})
	default:
		headers = append(headers, engine.Header{Name: receivedFrom})
	}
	if p.hasUserID && !m.Carried() {
		headers = append(headers, engine.Header{Name: engine.UserIDHeader})
	}
	edit := g.rewrite.edit(route, headers...)
	edit.Checksum, edit.Resent = rule.To.Kind != loopguard.Queue, verdict.MayRepeat
	return engine.Verdict{Edit: edit}
}

// KeepsOriginalRoute reports whether a link puts each message's exchange and routing key into headers.
func KeepsOriginalRoute(link config.Link) bool {
	return link.OnDemand || link.To.Kind == config.Stream && kinds[link.From.Kind] != loopguard.Stream
}

// originalRoute replaces whatever a publisher wrote into those headers, since a link out of a stream
// routes by them. Only a message that demand has moved before keeps its own.
func (g *guard) originalRoute(m loopguard.Message) []engine.Header {
	federated := len(m.Federation) > 0 && !m.Federation[0].Ours
	switch {
	case !KeepsOriginalRoute(g.link), g.link.OnDemand && m.Exchange == "" && (federated || m.CameOnDemand()):
		return nil
	case !g.link.OnDemand && m.Exchange == "": // the key is only the name of the queue
		return []engine.Header{{Name: engine.OriginalExchangeHeader}, {Name: engine.OriginalKeyHeader}}
	}
	return []engine.Header{{Name: engine.OriginalExchangeHeader, Value: m.Exchange}, {Name: engine.OriginalKeyHeader, Value: m.Key}}
}

func (g *guard) entryFor(route engine.Route) amqp.Table {
	if exchange := cmp.Or(route.Exchange, g.link.From.Name); g.entry["exchange"] != exchange {
		g.entry = federationEntry(g.link.From.Endpoint, g.brokers.Source, exchange)
	}
	return g.entry
}

func (g *guard) stop(m loopguard.Message, v loopguard.Verdict, to loopguard.Place) engine.Verdict {
	verdict := engine.Verdict{Action: config.Drop, Reason: engine.ReasonHopLimit}
	if v.Action == loopguard.Park || v.Reason == loopguard.Cycle && g.link.OnCycle == config.Park {
		verdict.Action = config.Park
	}
	switch v.Reason {
	case loopguard.Cycle:
		verdict.Reason = engine.ReasonCycle
		verdict.Detail = fmt.Sprintf("the message has already been in %q at %s", to.Name, to.Cluster.Name)
	case loopguard.HopLimit:
		verdict.Detail = fmt.Sprintf("the message has used up the link's max_hops of %d", g.link.MaxHops)
	case loopguard.Lifetime:
		verdict.Detail = fmt.Sprintf("the message and those that its headers were copied from have made %d hops",
			loopguard.LifetimeLimit)
	}
	if verdict.Action == config.Drop {
		g.explain(m, verdict, to)
	}
	return verdict
}

// explain logs a link's first drop for each reason, unless the drop is routine: an echo that leaves a
// copy behind, or a message that the file brings to the destination by another way.
func (g *guard) explain(m loopguard.Message, drop engine.Verdict, to loopguard.Place) {
	var remedy string
	switch {
	case g.explained[drop.Reason]:
		return
	case drop.Reason == engine.ReasonCycle && g.link.From.Kind == config.Queue:
		remedy = "Set on_cycle to forward if such messages should go back, as after a fail-over, or to park to keep them."
	case drop.Reason == engine.ReasonHopLimit && !m.StartedAt(g.origins()...):
		remedy = fmt.Sprintf("Raise max_hops if such messages should reach %s, and no other link takes them there.", to.Cluster.Name)
	default:
		return
	}
	g.explained[drop.Reason] = true
	g.journal.Notice(fmt.Sprintf("Dropped a message: %s. %s Further drops are only counted, as %s.", drop.Detail, remedy, drop.Reason))
}
