// Package loopguard decides whether a message may cross a link, from the hops that it has made.
//
// Each link records its hop in a string header. Link.Judge reads that header, and either returns its
// next value or says that the message is going round in circles. The package does no I/O, keeps no
// state, and accepts any bytes as a header.
package loopguard

import "slices"

// Header is the name of the message header that holds the trail of hops.
const Header = "x-wanbridge-hops"

// LifetimeLimit is how many hops a message may make in all, with those of the messages that its headers
// were copied from. It ends the loops in which something republishes under another exchange or key,
// or with another body.
const LifetimeLimit = 32

// Link is a link as the guard sees it.
type Link struct {
	From, To Place
	MaxHops  int
	OnDemand bool     // messages may come back, as often as the demand does
	Clusters []string // every cluster name in the link's file, if known: no two are taken for one cluster

	// AllowCycles lets a message return to an exchange or stream. MaxHops and LifetimeLimit still hold.
	AllowCycles bool
}

// Message is what the guard needs of a message.
type Message struct {
	Trail         string // the value of Header, or ""
	Exchange, Key string // how it was published at the source
	Federation    []FederationHop
	Checksum      Checksum // of the message as it is now; if zero, the trail's is not compared

	StreamMark uint64 // tells the stream that it is read from from a later one of that name; may be 0
	Replaced   bool   // the destination is a later stream than the one that all of its Departures left
}

// FederationHop is an entry of the Federation plugin's x-received-from header, which lists the newest
// first. An unreadable entry is the zero value.
type FederationHop struct {
	Cluster  string // the name that the upstream reported
	VHost    string // the upstream's
	Exchange string // the downstream's
	Ours     bool   // written by wanbridge
}

// Action is what becomes of a message.
type Action int

// The actions.
const (
	Forward Action = iota
	Drop           // a copy exists elsewhere
	Park           // this may be the only copy
)

// Reason says why a message is not forwarded.
type Reason int

// The reasons.
const (
	Cycle    Reason = iota + 1 // it has been at the destination
	HopLimit                   // it has made the link's MaxHops
	Lifetime                   // it has reached LifetimeLimit
)

// Verdict is the guard's decision.
type Verdict struct {
	Action Action
	Reason Reason // unless the action is Forward

	Trail          string // the value of Header to forward the message with; see WithChecksum
	KeepFederation int    // how many of the newest Federation hops to forward; the rest are another journey's
	MayRepeat      bool   // it may have passed the destination, through bindings between exchanges or before a stream was replaced
}

// Judge decides on a message that the link would publish with the routing key given. The key matters
// only where the destination is an exchange.
func (l Link) Judge(m Message, key string) Verdict {
	from, to := idOf(l.From), idOf(l.To)
	j := journeyOf(m, from)
	if action, reason := l.stopReason(j, m, to); action != Forward {
		if l.From.Kind == Stream {
			action = Drop // reading a stream takes nothing out of it
		}
		return Verdict{Action: action, Reason: reason}
	}
	next := route{key: to.name}
	switch l.To.Kind {
	case Exchange:
		next = route{to.name, tokenOf(key)}
	case Stream:
		next = route{tokenOf(m.Exchange), tokenOf(m.Key)}
	case Queue:
	}
	return Verdict{
		Trail:          j.extend(newHop(from, to, j.via(m, from), l.OnDemand, m.StreamMark), next),
		KeepFederation: len(j.federation),
		MayRepeat:      l.mayRepeat(j, to) || l.mayRepeatAfterRebuild(j, m, from, to),
	}
}

// stopReason returns Forward, or what to do instead and why. It checks for a cycle first, so that an echo is called one whatever the hop limit.
func (l Link) stopReason(j journey, m Message, to placeID) (Action, Reason) {
	kept, moved := l.visits(j, l.sinceReplaced(j, m, to), to)
	switch {
	case !l.AllowCycles && (kept || l.federatedFromDestination(j, m)):
		return Drop, Cycle
	case l.OnDemand:
		return Forward, 0
	case moved && !kept:
		return Park, Cycle
	case l.From.Kind == Exchange && j.exchangeHops() >= l.MaxHops:
		return Drop, HopLimit
	case l.From.Kind != Exchange && j.count(func(h hop) bool { return !h.onDemand }) >= l.MaxHops:
		return Park, HopLimit
	case j.lifetime >= LifetimeLimit:
		return Park, Lifetime
	}
	return Forward, 0
}

// visits reports whether the message has been at a place that kept or passed on a copy of it, as an
// exchange or stream does, or has been moved out of it, as out of a queue.
func (l Link) visits(j journey, hops []hop, place placeID) (kept, moved bool) {
	is := func(earlier placeID) bool { return earlier.sameObject(place) && l.sameCluster(j, earlier, place) }
	keeps := func(earlier placeID) bool { return is(earlier) && (earlier.kind != Queue || place.kind != Queue) }
	for _, h := range hops {
		if !h.readable() {
			continue
		}
		via := h.from
		via.kind, via.name = Exchange, h.via
		kept = kept || keeps(h.from) || keeps(h.to) || h.via != "" && is(via)
		moved = moved || is(h.from)
	}
	return kept, moved
}

// mayRepeat reports whether the message left the destination's vhost after passing from exchange to exchange there.
// A hop records only the first of those, so the destination may be one of the others.
func (l Link) mayRepeat(j journey, to placeID) bool {
	return to.kind == Exchange && !l.AllowCycles && slices.ContainsFunc(j.hops, func(h hop) bool {
		return h.via != "" && h.from.vhost == to.vhost && l.sameCluster(j, h.from, to)
	})
}

// sameCluster trusts either name of a cluster, unless it has seen that name mislead.
func (l Link) sameCluster(j journey, earlier, here placeID) bool {
	sameName := earlier.cluster == here.cluster
	switch {
	case earlier.reported == "" || here.reported == "":
		return sameName
	case earlier.reported != here.reported:
		return sameName && j.filesAgree // renamed, or behind a load balancer
	case sameName || !j.filesAgree:
		return true
	}
	// Two names in this file are two clusters, whatever their brokers report.
	return !slices.ContainsFunc(l.Clusters, func(name string) bool { return tokenOf(name) == earlier.cluster })
}

// federatedFromDestination applies Federation's rule, which knows only clusters and vhosts. What a queue
// holds may be the only copy, so there the entry must name the exchange as well.
func (l Link) federatedFromDestination(j journey, m Message) bool {
	if l.To.Kind != Exchange || l.To.Cluster.Reported == "" {
		return false
	}
	return slices.ContainsFunc(j.federation, func(f FederationHop) bool {
		return j.onlyInFederation(f) && f.Cluster == l.To.Cluster.Reported && f.VHost == l.To.VHost &&
			(l.From.Kind == Exchange || f.Exchange == l.To.Name && m.Exchange == l.To.Name)
	})
}
