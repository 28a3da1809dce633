package loopguard

import (
	"slices"
	"strconv"
	"strings"
)

// The header is stored in brokers, so every later release must read this form of it:
//
//	header = "1;" lifetime ";" exchange "/" key *( ";" hop )
//	hop    = place "," place [ "," via [ "," flags [ "," checksum *( "," future ) ] ] ]
//	place  = cluster "/" reported "/" vhost "/" kind "/" name
const (
	version      = "1"
	onDemandFlag = "d"
	unreadable   = "?" // stands for a hop that could not be read

	maxOnDemandHops = 8                               // they count toward no limit, so the oldest are forgotten
	maxTrailHops    = LifetimeLimit + maxOnDemandHops // no journey that the guard allows is longer
	maxHopSize      = 1 << 10                         // bytes; a hop of the longest tokens has under 600
	maxHeaderSize   = 64 << 10                        // bytes; more than the guard can write
)

// trail is the content of the header.
type trail struct {
	lifetime int    // hops of this journey and all before it
	route    *route // how the message should look on arrival from its last hop; nil if unknown
	hops     []hop  // of this journey, oldest first

	checksum Checksum // of what the last hop published. No earlier one is compared, so extend leaves it out
}

func (t trail) last() hop { return t.hops[len(t.hops)-1] }

type route struct {
	exchange, key token
}

// hop is one crossing of a link.
type hop struct {
	text     string // kept as it was read, with any fields that a later release added
	from, to placeID
	via      token // the exchange at the source that the message had been published to, if not from
	onDemand bool

	streamMark uint64
}

func (h hop) readable() bool { return h.text != unreadable }

func newHop(from, to placeID, via token, onDemand bool, streamMark uint64) hop {
	text := from.String() + "," + to.String()
	switch {
	case onDemand:
		text += "," + string(via) + "," + onDemandFlag
	case streamMark != 0:
		text += "," + string(via) + "," + streamMarkFlag + strings.ToUpper(strconv.FormatUint(streamMark, 16))
	case via != "":
		text += "," + string(via)
	}
	return hop{text: text, from: from, to: to, via: via, onDemand: onDemand, streamMark: streamMark}
}

func parseHop(text string) hop {
	var fields [5]string
	if len(text) > maxHopSize || copy(fields[:], strings.SplitN(text, ",", len(fields))) < 2 {
		return hop{text: unreadable}
	}
	from, fromOK := parsePlaceID(fields[0])
	to, toOK := parsePlaceID(fields[1])
	if !fromOK || !toOK {
		return hop{text: unreadable}
	}
	return hop{text: text, from: from, to: to, via: token(fields[2]), onDemand: strings.Contains(fields[3], onDemandFlag), streamMark: streamMarkIn(fields[3])}
}

// parseTrail never fails: a header that it cannot read is a trail of one unreadable hop.
func parseTrail(header string) trail {
	if header == "" {
		return trail{}
	}
	garbled := trail{lifetime: 1, hops: []hop{{text: unreadable}}}
	header, checksum := CutChecksum(header)
	fields := strings.SplitN(header, ";", 4)
	if len(header) > maxHeaderSize || len(fields) < 4 || fields[0] != version {
		return garbled
	}
	lifetime, err := strconv.ParseUint(fields[1], 10, 16)
	exchange, key, ok := strings.Cut(fields[2], "/")
	if err != nil || !ok {
		return garbled
	}
	t := trail{lifetime: int(lifetime), route: &route{token(exchange), token(key)}, checksum: checksum}
	// Whatever lies past the last hop that fits is read as part of it.
	for _, text := range strings.SplitN(fields[3], ";", maxTrailHops) {
		if strings.Contains(text, ";") {
			text = unreadable
		}
		t.hops = append(t.hops, parseHop(text))
	}
	return t
}

// extend returns the header after one more hop, from which the message arrives by next.
func (t trail) extend(h hop, next route) string {
	onDemand := func(h hop) bool { return h.onDemand }
	if !h.onDemand {
		t.lifetime++
	} else if t.count(onDemand) >= maxOnDemandHops {
		oldest := slices.IndexFunc(t.hops, onDemand)
		t.hops = slices.Delete(slices.Clone(t.hops), oldest, oldest+1)
	}
	header := version + ";" + strconv.Itoa(t.lifetime) + ";" + string(next.exchange+"/"+next.key)
	texts := []string{header}
	for _, earlier := range t.hops[max(0, len(t.hops)+1-maxTrailHops):] {
		texts = append(texts, earlier.text)
	}
	return strings.Join(append(texts, h.text), ";")
}

func (t trail) count(counts func(hop) bool) int {
	n := 0
	for _, h := range t.hops {
		if counts(h) {
			n++
		}
	}
	return n
}
