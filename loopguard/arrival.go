package loopguard

import "strings"

// NoHops is the trail of a message that starts afresh, but needs a checksum. Its one entry names no
// place and counts toward no limit.
const NoHops = version + ";0;/;///q/,///q/,," + onDemandFlag

// Carried reports whether the trail says that a link carried this message, and not one from which its
// headers were copied. A publisher can write a trail that says so.
func (m Message) Carried() bool {
	t := parseTrail(m.Trail)
	return len(t.hops) > 0 && t.last().readable() && !t.checksum.Differs(m.Checksum)
}

// CameOnDemand reports whether the message is as a hop on demand left it in a queue.
func (m Message) CameOnDemand() bool {
	t := parseTrail(m.Trail)
	return m.Carried() && t.last().onDemand && *t.route == route{tokenOf(m.Exchange), tokenOf(m.Key)}
}

// StartedAt reports whether the first hop of the trail left a place, going by the cluster's name in the file.
func (m Message) StartedAt(places ...Place) bool {
	hops := parseTrail(m.Trail).hops
	for _, place := range places {
		if here := idOf(place); len(hops) > 0 && hops[0].from.cluster == here.cluster && hops[0].from.sameObject(here) {
			return true
		}
	}
	return false
}

// RecordsRoute reports whether a trail holds this exchange and key. After a hop into a stream, it
// holds those that the link saw at its source, whatever the publisher wrote into the headers.
func RecordsRoute(trail, exchange, key string) bool {
	rest, ok := strings.CutPrefix(trail, version+";")
	_, rest, _ = strings.Cut(rest, ";")
	rest, _, _ = strings.Cut(rest, ";")
	recordedExchange, recordedKey, _ := strings.Cut(rest, "/")
	return ok && token(recordedExchange) == tokenOf(exchange) && token(recordedKey) == tokenOf(key)
}
