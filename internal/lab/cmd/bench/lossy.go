package main

import (
	"github.com/wanbridge/wanbridge/internal/lab/packetline"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// Labels of the rows on a line that carries packets.
const (
	lossless        = "wanbridge, no loss"
	relayedLossless = "wanbridge, relay, no loss"
	relayedPulling  = "wanbridge, relay, run_at: destination"
)

// overPackets is a transfer of random bodies between continents.
func overPackets(loss float64, onlyCubic bool) transfer {
	return transfer{
		packets: &packetline.Shape{RTT: 150 * ms, Bandwidth: 20 * wan.Mbit, Buffer: 150 * ms, Loss: loss, OnlyCubic: onlyCubic},
		stock:   stock{size: kib, random: true}, warmUp: 4000 * ms, span: 8000 * ms,
	}
}

// shareOfLine compares a rate with that of a direct link on the same line with no loss, which is full.
func shareOfLine(label string) func(results) float64 {
	return func(r results) float64 { return r.times(label, lossless, rate) * r.get(lossless, lineUse) }
}

func lossyLine() workload {
	x := overPackets(0.01, false)
	return workload{name: "loss", title: "1 KiB of random bytes, real TCP, 20 Mbit/s, 150 ms, 1% loss; Reno is the default and BBR is allowed",
		packets: true,
		entries: []entry{
			x.by(ours, wanbridge{}, 32_000),
			x.by(relayedPulling, wanbridge{pull: true, relay: true}, 32_000),
			overPackets(0, false).by(lossless, wanbridge{}, 32_000),
			x.by(defaultShovel, shovel{}, 6_000),
			x.by(federated, federation{}, 6_000),
		},
		targets: []target{atLeast(80, "share of the line, %", shareOfLine(ours)), atLeast(20, "rate, × Shovel", of(ours, ratio))},
	}
}

func lossyLineWithoutBBR() workload {
	x, clean := overPackets(0.01, true), overPackets(0, true)
	striped := x
	striped.warmUp = 15_000 * ms
	return workload{name: "cubic", title: "The same line, where only Cubic is allowed", packets: true,
		entries: []entry{
			striped.by(relayed, wanbridge{relay: true}, 42_000),
			striped.by(relayedPulling, wanbridge{pull: true, relay: true}, 42_000),
			x.by(ours, wanbridge{}, 6_000),
			clean.by(relayedLossless, wanbridge{relay: true}, 32_000),
			clean.by(lossless, wanbridge{}, 32_000),
			x.by(defaultShovel, shovel{}, 6_000),
		},
		targets: []target{
			atLeast(50, "share of the line through the relay, %", shareOfLine(relayed)),
			atMost(1, "connections for messages with no loss", of(relayedLossless, connections)),
		},
	}
}
