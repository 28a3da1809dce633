package engine

import (
	"time"

	"github.com/wanbridge/wanbridge/internal/health"
)

// Bottleneck is what limits a link, with what that means and what to do about it.
type Bottleneck struct {
	Limit  health.Limit
	Reason string
	Remedy string
}

const allowBBR = "allow BBR on the host that sends, with `sysctl -w net.ipv4.tcp_allowed_congestion_control=\"reno cubic bbr\"`, and restart its sidecar"

var (
	noBottleneck = Bottleneck{Limit: health.ByNothing}

	sourceAway      = Bottleneck{Limit: health.BySource} // the link's condition has the reason and the remedy
	destinationAway = Bottleneck{Limit: health.ByDestination}

	busySource = Bottleneck{health.BySource, "the link has room for more messages than the source delivers",
		"Check the CPU and the disk of the source's broker, and the CPU of this sidecar. One queue uses one core, so spread the load over several."}
	busyDestination = Bottleneck{health.ByDestination, "the destination takes messages no faster",
		"Check the CPU and the disk of the destination's broker, and the CPU of this sidecar. If they are idle, raise net.ipv4.tcp_rmem at the destination, or add `lanes`."}
	fixedPrefetch = Bottleneck{health.ByWindow, "`prefetch` allows too few messages in flight for this round trip",
		"Remove `prefetch` from the link, so that it sizes its own window."}
	maxPrefetch = Bottleneck{health.ByWindow, "the window has reached `max_prefetch`",
		"Raise the link's `max_prefetch`."}
	smallSocket = Bottleneck{health.ByWindow, "the socket's send buffer holds less than the line does",
		"Remove `tcp.send_buffer` from the cluster, or raise net.ipv4.tcp_wmem on this host."}
	maxInflightBytes = Bottleneck{health.ByMemory, "the messages in flight have reached `max_inflight_bytes`",
		"Raise the link's `max_inflight_bytes`."}
	sharedMemory = Bottleneck{health.ByMemory, "the sidecar's links have used up the memory that they share",
		"Raise --max-memory, or give the sidecar more memory."}
	rateLimited = Bottleneck{health.ByRateLimit, "`rate_limit` is holding messages back",
		"Raise the link's `rate_limit`, or remove it."}
	fullLine = Bottleneck{health.ByBandwidth, "the line is full",
		"Compress the traffic with the relay, or get a faster line."}
	fullRelayedLine = Bottleneck{health.ByBandwidth, "the line is full, even with the relay",
		"Filter out messages that the destination does not need, or get a faster line."}
	lossWithoutBBR = Bottleneck{health.ByLoss, "the line loses packets, and TCP slows down for each",
		"Leave `tcp.congestion` at auto, " + allowBBR + ". Failing that, use the relay, which spreads the traffic over several connections."}
	lossWhilePulling = Bottleneck{health.ByLoss, "the line loses packets, and the source's TCP slows down for each",
		"Use the relay, or make BBR the default on the source's brokers with `sysctl -w net.ipv4.tcp_congestion_control=bbr`."}
	lossThroughRelay = Bottleneck{health.ByLoss, "the line loses packets, and each of the relay's connections slows down for them",
		"Leave `tcp.congestion` at auto, " + allowBBR + ". Failing that, raise `relay.max_connections`."}
	heavyLoss = Bottleneck{health.ByLoss, "the line loses more packets than even BBR can bear",
		"Have the line repaired. `mtr` shows where the packets are lost."}
)

// symptoms is what one look at a link finds.
type symptoms struct {
	behind      bool // messages have waited at the source for longer than a trip explains
	stuck       bool // the destination is away, or refuses messages
	throttled   bool
	shortOfRoom bool // deliveries wait for the memory that links share

	// bound is the setting that the prefetch has reached, or zero. turnaround is the time in which the link
	// settles one whole prefetch.
	bound           Bottleneck
	turnaround, rtt time.Duration

	holding  bool // the messages that the link may hold are mostly in its hands, and not still at the source
	pulling  bool // the long line is on the source's side
	relayed  bool // and goes through the relay
	lineFull bool // by the window's own measure, which needs no figures from TCP
	line     lineSigns
}

// diagnose names the bottleneck.
func diagnose(s symptoms) Bottleneck {
	switch {
	case s.throttled:
		return rateLimited
	case !s.behind:
		return noBottleneck
	case s.stuck:
		return destinationAway
	case s.bound != Bottleneck{} && s.wantsMore():
		return s.bound
	case s.shortOfRoom && !s.holding:
		return sharedMemory
	case s.pulling && s.holding:
		return busyDestination
	case !s.pulling && !s.holding:
		return busySource
	}

	// The messages wait for the long line, or for the broker at its far end.
	switch {
	case s.line.peerFull:
		return busyDestination
	case s.line.socketSmall && !s.line.queued:
		return smallSocket
	case s.line.backsOff:
		return s.loss()
	case (s.line.queued || s.line.waiting || s.lineFull) && s.relayed:
		return fullRelayedLine
	case s.line.queued || s.line.waiting || s.lineFull:
		return fullLine
	case s.pulling:
		return busySource
	}
	return busyDestination
}

// wantsMore reports whether more messages in flight would be quicker, because those that are hardly wait anywhere.
func (s symptoms) wantsMore() bool {
	const batching = 50 * time.Millisecond // of confirms and of acks
	switch {
	case s.line.queued || s.line.waiting || s.line.backsOff || s.lineFull:
		return s.turnaround < s.rtt*5/4+batching/2
	case s.line.lossy:
		return s.turnaround < 4*s.rtt+batching // repairs take time too
	}
	return s.turnaround < 2*s.rtt+batching
}

func (s symptoms) loss() Bottleneck {
	switch {
	case s.line.bbr:
		return heavyLoss
	case s.relayed:
		return lossThroughRelay
	case s.pulling:
		return lossWhilePulling
	}
	return lossWithoutBBR
}

// A verdict follows the diagnoses without flapping. The zero value is no bottleneck.
type verdict struct {
	current Bottleneck
	recent  [6]Bottleneck
}

// after returns the verdict that follows one more diagnosis. A verdict stands while two of the recent
// diagnoses bear it out, and then gives way to the commonest.
func (v verdict) after(diagnosis Bottleneck) verdict {
	if diagnosis == noBottleneck {
		diagnosis = Bottleneck{}
	}
	copy(v.recent[1:], v.recent[:])
	v.recent[0] = diagnosis
	if v.votes(v.current) < 2 {
		for _, b := range v.recent {
			if v.votes(b) > v.votes(v.current) {
				v.current = b
			}
		}
	}
	return v
}

func (v verdict) votes(b Bottleneck) (n int) {
	for _, other := range v.recent {
		if other == b {
			n++
		}
	}
	return n
}
