package loopguard

import "slices"

// journey is the part of a message's history that bears on a link's verdict.
type journey struct {
	trail
	federation []FederationHop // the entries of x-received-from that belong to it, newest first
	recorded   bool            // the trail describes the entries that wanbridge wrote
	filesAgree bool            // nothing shows that a name in a file means different clusters
}

// journeyOf reads a message's headers as it is taken from source. Applications copy headers into replies
// and brokers into dead letters, and the original's hops must not stop those.
func journeyOf(m Message, source placeID) journey {
	j := journey{trail: parseTrail(m.Trail), federation: m.Federation, recorded: m.Trail != ""}
	if j.route != nil && !j.cameByLastHop(m, source) {
		j.hops = nil
		j.federation = federatedHops(m)
	}
	j.filesAgree = filesAgree(j.hops, source)
	return j
}

// cameByLastHop reports whether the message is still the one that the trail's last hop published.
func (t trail) cameByLastHop(m Message, source placeID) bool {
	last, key := t.last(), tokenOf(m.Key)
	if !last.readable() {
		return true
	}
	if t.checksum.Differs(m.Checksum) {
		return false
	}
	// Federation keeps the key, but may have carried the message on to an exchange of another name.
	if key == t.route.key && (tokenOf(m.Exchange) == t.route.exchange || len(federatedHops(m)) > 0) {
		return true
	}
	// A copy in a stream either keeps the original's route, which the trail holds, or has the stream's own.
	return last.to.kind == Stream && m.Exchange == "" && (key == last.to.name || source.sameObject(last.to))
}

// federatedHops returns the hops by which Federation brought a message to its exchange, since wanbridge last
// had it.
func federatedHops(m Message) []FederationHop {
	if len(m.Federation) == 0 || m.Exchange == "" || m.Federation[0].Exchange != m.Exchange {
		return nil
	}
	if ours := slices.IndexFunc(m.Federation, func(f FederationHop) bool { return f.Ours }); ours >= 0 {
		return m.Federation[:ours]
	}
	return m.Federation
}

// filesAgree looks for a broker that a message reached under one name and left under another, as where
// every site's file says "local" and "remote".
func filesAgree(hops []hop, source placeID) bool {
	left := source
	for _, h := range slices.Backward(hops) {
		if h.to.reported != "" && h.to.reported == left.reported && h.to.cluster != left.cluster {
			return false
		}
		left = h.from
	}
	return true
}

// via returns the exchange that a message passed on its way into source, if the hop must name it.
func (j journey) via(m Message, source placeID) token {
	exchange := tokenOf(m.Exchange)
	if source.kind == Exchange && source.name == exchange {
		return ""
	}
	// A copy in a stream names an exchange of the site that it came from.
	if len(j.hops) > 0 && j.last().to.kind == Stream {
		return ""
	}
	return exchange
}

// onlyInFederation reports whether an entry of x-received-from is all that is known of its hop.
func (j journey) onlyInFederation(f FederationHop) bool { return !f.Ours || !j.recorded }

// exchangeHops counts what Federation would, so that a queue link uses up no exchange link's limit.
func (j journey) exchangeHops() int {
	n := j.count(func(h hop) bool { return h.from.kind == Exchange || !h.readable() })
	for _, f := range j.federation {
		if j.onlyInFederation(f) {
			n++
		}
	}
	return n
}
