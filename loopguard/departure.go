package loopguard

import (
	"slices"
	"strconv"
	"strings"
)

// streamMarkFlag is followed by upper-case hex digits, so that no reader finds onDemandFlag among them.
const streamMarkFlag = "#"

func streamMarkIn(flags string) uint64 {
	_, rest, _ := strings.Cut(flags, streamMarkFlag)
	digits := rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789ABCDEF"))]
	n, _ := strconv.ParseUint(digits, 16, 64) // 0 if there are none, and no stream's mark if too many
	return n
}

// Departure is a hop by which a message left a stream.
type Departure struct {
	Mark uint64 // the Message.StreamMark of that hop, or 0
	Last bool   // it is the message's last hop, and led into a stream
}

// Departures returns the hops of a trail that may have left a stream. It errs on the side of more:
// either name of the cluster will do.
func Departures(header string, stream Place) (found []Departure) {
	hops, place := parseTrail(header).hops, idOf(stream)
	for i, h := range hops {
		if h.leaves(place) && (h.from.cluster == place.cluster || h.from.reported != "" && h.from.reported == place.reported) {
			found = append(found, Departure{h.streamMark, i == len(hops)-1 && h.to.kind == Stream})
		}
	}
	return found
}

func (h hop) leaves(stream placeID) bool { return h.from.kind == Stream && h.from.sameObject(stream) }

// lastDeparture returns the index of the last hop that left a stream, or -1.
func (l Link) lastDeparture(j journey, stream placeID) int {
	for i, h := range slices.Backward(j.hops) {
		if h.leaves(stream) && l.sameCluster(j, h.from, stream) {
			return i
		}
	}
	return -1
}

// sinceReplaced returns the hops that can have visited the destination as it is now.
func (l Link) sinceReplaced(j journey, m Message, to placeID) []hop {
	if !m.Replaced {
		return j.hops
	}
	return j.hops[l.lastDeparture(j, to)+1:]
}

// mayRepeatAfterRebuild reports whether another link sends the destination the same message: one that had
// brought it to the replaced destination from a stream, or this one before its source was replaced.
func (l Link) mayRepeatAfterRebuild(j journey, m Message, from, to placeID) bool {
	if l.From.Kind != Stream || l.AllowCycles {
		return false
	}
	if m.Replaced {
		left := l.lastDeparture(j, to)
		return left > 0 && j.hops[left-1].from.kind == Stream
	}
	return l.lastDeparture(j, from) >= 0
}
