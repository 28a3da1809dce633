package inspect

import (
	"cmp"
	"fmt"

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

	limitExplained bool
}

func (g *guard) judge(m engine.Message, brokers engine.Brokers) engine.Verdict {
	if g.rule.From.Kind == "" || brokers != g.brokers || g.names.changes.Load() != g.changes {
		g.meet(brokers)
	}
	p := past{pastKey: pastKey{trail: trailOf(m.Header(loopguard.Header)), route: m.Route()}}
	p.received, _ = m.Header(receivedFrom).([]any) // like the plugin, take anything else for no hops
	verdict, ok := g.cache.get(p)
	if !ok {
		verdict = g.decide(p)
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
	g.rule = loopguard.Link{
		From:     g.place(from, brokers.Source),
		To:       g.place(to, brokers.Destination),
		MaxHops:  g.link.MaxHops,
		OnDemand: g.link.OnDemand,
		Clusters: g.names.defined(),
	}
	g.entry = nil
	g.cache.reset()
}

var kinds = map[config.Kind]loopguard.Kind{
	config.Exchange:    loopguard.Exchange,
	config.Queue:       loopguard.Queue,
	config.Stream:      loopguard.Stream,
	config.SuperStream: loopguard.Stream,
}

func (g *guard) place(e config.Endpoint, reported string) loopguard.Place {
	return loopguard.Place{Cluster: g.names.identify(e.Cluster.Name, reported), VHost: e.VHost, Kind: kinds[e.Kind], Name: e.Name}
}

func (g *guard) decide(p past) engine.Verdict {
	route := g.rewrite.route(p.route)
	rule := g.rule
	switch {
	case route.Exchange != "":
		rule.To.Kind, rule.To.Name = loopguard.Exchange, route.Exchange
	case rule.To.Kind != loopguard.Stream: // the default exchange is only a way to name a queue
		rule.To.Kind, rule.To.Name = loopguard.Queue, route.Key
	}
	verdict := rule.Judge(loopguard.Message{
		Trail: p.trail, Exchange: p.route.Exchange, Key: p.route.Key, Federation: federationHops(p.received),
	}, route.Key)
	if verdict.Action != loopguard.Forward {
		return g.stop(verdict, rule.To)
	}

	trail := engine.Header{Name: loopguard.Header, Value: verdict.Trail}
	kept := p.received[:verdict.KeepFederation]
	received := engine.Header{Name: receivedFrom}
	switch {
	case g.link.From.Kind == config.Exchange:
		received.Value = append([]any{g.entryFor(route)}, kept...)
	case len(kept) == len(p.received):
		return engine.Verdict{Edit: g.rewrite.edit(route, trail)}
	case len(kept) > 0:
		received.Value = kept
	}
	return engine.Verdict{Edit: g.rewrite.edit(route, trail, received)}
}

func (g *guard) entryFor(route engine.Route) amqp.Table {
	if exchange := cmp.Or(route.Exchange, g.link.From.Name); g.entry["exchange"] != exchange {
		g.entry = federationEntry(g.link.From.Endpoint, g.brokers.Source, exchange)
	}
	return g.entry
}

func (g *guard) stop(v loopguard.Verdict, to loopguard.Place) engine.Verdict {
	verdict := engine.Verdict{Action: config.Drop, Reason: engine.ReasonHopLimit}
	if v.Action == loopguard.Park {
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
	// In a full mesh such drops are the purpose of the limit, so one line is all that they get.
	if verdict.Action == config.Drop && verdict.Reason == engine.ReasonHopLimit && !g.limitExplained {
		g.limitExplained = true
		g.journal.Notice(fmt.Sprintf("Dropped a message: %s. Raise max_hops if such messages should reach %s by this link. "+
			"Further drops are only counted, as hop_limit.", verdict.Detail, to.Cluster.Name))
	}
	return verdict
}

// trailOf returns the hop header as text. Streams turn a long string into bytes.
func trailOf(header any) string {
	switch header := header.(type) {
	case nil:
		return ""
	case string:
		return header
	case []byte:
		return string(header)
	}
	return "not a string" // which the guard counts as an unreadable hop
}
