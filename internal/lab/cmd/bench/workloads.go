package main

import (
	"fmt"
	"math"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const ms = time.Millisecond

// The labels that targets refer to.
const (
	ours          = "wanbridge"
	pulling       = "wanbridge, run_at: destination"
	relayed       = "wanbridge, relay"
	defaultShovel = "Shovel"
	federated     = "Federation"
)

// A workload is one table of the report.
type workload struct {
	name, title string
	entries     []entry
	targets     []target
	packets     bool // it needs a line that carries packets
}

// An entry is one row of that table.
type entry struct {
	label   string
	measure func(*trial) figures
}

func workloads() []workload {
	return []workload{
		farLine(), noDelay(), thinLine(), randomBytes(), largeMessages(), changingLine(), jumpInSize(),
		manyBindings(), manyFollowers(),
		lightTraffic(), cappedConnections(), rateLimit(), streamMirror(), deepBacklog(), manyLinks(), recoveries(), sharing(),
		accounting(), consumerOffsets(),
		lossyLine(), lossyLineWithoutBBR(), cuts(), sharedLine(), sharedPacketLine(),
		idleQueueLinks(), idleExchangeLinks(),
		outage(), heavyHeaders(), stuckLinks(),
		hubOfSpokes(),
		farAMQP10(), nearAMQP10(),
	}
}

func (x transfer) byShovel(prefetch, backlog int) entry {
	return x.by(fmt.Sprintf("%s, prefetch %d", defaultShovel, prefetch), shovel{prefetch: prefetch}, backlog)
}

func atLeast(bound float64, what string, value func(results) float64) target {
	return target{what, true, bound, value}
}

func atMost(bound float64, what string, value func(results) float64) target {
	return target{what, false, bound, value}
}

func of(label string, name figure) func(results) float64 {
	return func(r results) float64 { return r.get(label, name) }
}

func over(label, other string, name figure) func(results) float64 {
	return func(r results) float64 { return r.times(label, other, name) }
}

func farLine() workload {
	x := transfer{shape: wan.Shape{RTT: 300 * ms}, stock: stock{size: kib}, warmUp: 2500 * ms, span: 3500 * ms}
	fixed, pull := x, x
	fixed.warmUp, pull.warmUp = 1500*ms, 4000*ms
	return workload{name: "far", title: "1 KiB, 300 ms, no cap", entries: []entry{
		x.by(ours, wanbridge{}, 130_000),
		pull.by(pulling, wanbridge{pull: true}, 130_000),
		fixed.by(defaultShovel, shovel{}, 20_000),
		fixed.byShovel(200, 5_000),
		fixed.byShovel(5000, 85_000),
		fixed.byShovel(20000, 110_000),
		fixed.by(federated, federation{}, 20_000),
	}, targets: []target{
		atLeast(3.5, "rate, × Shovel", of(ours, ratio)),
		atLeast(1.2, "rate, × best-tuned Shovel", func(r results) float64 { return r.get(ours, rate) / r.bestShovel() }),
		atMost(3, "seconds to 80% of the rate", of(ours, ramp)),
	}}
}

func noDelay() workload {
	x := transfer{stock: stock{size: kib}, warmUp: 1000 * ms, span: 3000 * ms}
	return workload{name: "near", title: "1 KiB, no delay", entries: []entry{
		x.by(ours, wanbridge{}, 90_000),
		x.by(defaultShovel, shovel{}, 70_000),
		x.byShovel(200, 70_000),
		x.byShovel(5000, 70_000),
		x.by(federated, federation{}, 60_000),
	}, targets: []target{atLeast(1.3, "rate, × Shovel", of(ours, ratio))}}
}

var thin = transfer{shape: wan.Shape{RTT: 80 * ms, Bandwidth: 20 * wan.Mbit}, stock: stock{size: kib}, warmUp: 1500 * ms, span: 3000 * ms}

func thinLine() workload {
	return workload{name: "thin", title: "1 KiB JSON, 20 Mbit/s, 80 ms", entries: []entry{
		thin.by(ours, wanbridge{}, 14_000),
		thin.by(relayed, wanbridge{relay: true}, 75_000),
		thin.by(defaultShovel, shovel{}, 12_000),
		thin.byShovel(200, 12_000),
		thin.by(federated, federation{}, 12_000),
	}, targets: []target{
		atLeast(90, "line used, %", of(ours, lineUse)),
		atLeast(4.5, "rate through the relay, × Shovel", of(relayed, ratio)),
	}}
}

func randomBytes() workload {
	x := thin
	x.stock.random = true
	return workload{name: "random", title: "1 KiB of random bytes, 20 Mbit/s, 80 ms", entries: []entry{
		x.by(ours, wanbridge{}, 14_000),
		x.by(relayed, wanbridge{relay: true}, 14_000),
	}, targets: []target{atLeast(0.95, "rate through the relay, × direct", over(relayed, ours, rate))}}
}

func largeMessages() workload {
	x := transfer{
		shape: wan.Shape{RTT: 80 * ms, Bandwidth: 100 * wan.Mbit}, stock: stock{kind: quorum, size: 256 * kib},
		warmUp: 1000 * ms, span: 3000 * ms,
	}
	return workload{name: "large", title: "256 KiB, 100 Mbit/s, 80 ms, quorum source", entries: []entry{
		x.by(ours, wanbridge{}, 400),
		x.by(defaultShovel, shovel{}, 1250),
		x.byShovel(200, 450),
	}, targets: []target{
		atLeast(90, "line used, %", of(ours, lineUse)),
		atMost(0.1, "peak unacked, × Shovel", over(ours, defaultShovel, unacked)),
	}}
}

func changingLine() workload {
	const narrower, longer = "100 to 10 Mbit/s at 80 ms", "20 to 200 ms at 100 Mbit/s"
	line := func(rtt time.Duration, mbit int64) wan.Shape { return wan.Shape{RTT: rtt, Bandwidth: mbit * wan.Mbit} }
	worse := func(name figure) func(results) float64 {
		return func(r results) float64 { return max(r.get(narrower, name), r.get(longer, name)) }
	}
	return workload{name: "change", title: "16 KiB, the line changes and changes back", entries: []entry{
		follow(narrower, line(80*ms, 100), line(80*ms, 10), stock{count: 13_000, size: 16 * kib}),
		follow(longer, line(20*ms, 100), line(200*ms, 100), stock{count: 20_000, size: 16 * kib}),
	}, targets: []target{
		atLeast(3, "times by which the window moves", func(r results) float64 {
			return min(r.get(narrower, windowAfter)/r.get(narrower, windowDuring), r.get(longer, windowDuring)/r.get(longer, windowAfter))
		}),
		atMost(10, "seconds until it has settled", worse(settling)),
		atMost(25, "its swing after that, %", worse(swing)),
	}}
}

func jumpInSize() workload {
	return workload{name: "jump", title: "60,000 of 256 bytes, then 800 of 1 MiB, 150 ms", entries: []entry{
		sizeJump(wan.Shape{RTT: 150 * ms}, stock{count: 60_000, size: 256}, stock{count: 800, size: mib, random: true}),
	}, targets: []target{atMost(200, "peak memory, MiB", of(ours, memory))}}
}

func lightTraffic() workload {
	shape := wan.Shape{RTT: 80 * ms}
	return workload{name: "light", title: "100 messages a second, 80 ms", entries: []entry{
		trickle(ours, shape, wanbridge{}),
		trickle(defaultShovel, shape, shovel{}),
		trickle(federated, shape, federation{}),
	}, targets: []target{atMost(10, "p99 latency over the one-way delay, ms", func(r results) float64 { return r.get(ours, p99) - 40 })}}
}

func deepBacklog() workload {
	const shallow, deep = "100,000 waiting", "1,000,000 waiting"
	x := transfer{shape: wan.Shape{RTT: 20 * ms}, stock: stock{size: kib, keep: true}, warmUp: 1000 * ms, span: 3000 * ms}
	return workload{name: "backlog", title: "1 KiB, 20 ms, a deep backlog", entries: []entry{
		x.by(shallow, wanbridge{}, 100_000),
		x.by(deep, wanbridge{}, 1_000_000),
	}, targets: []target{
		atLeast(0.9, "rate at 1,000,000, × that at 100,000", over(deep, shallow, rate)),
		atMost(1.1, "memory at 1,000,000, × that at 100,000", over(deep, shallow, memory)),
	}}
}

func manyLinks() workload {
	return workload{name: "links", title: "200 links, one of them saturated, 100 Mbit/s, 80 ms", entries: []entry{
		crowd(200, wan.Shape{RTT: 80 * ms, Bandwidth: 100 * wan.Mbit}, stock{count: 8000, size: 16 * kib}),
	}, targets: []target{
		atMost(1, "idle memory, MiB a link", of(ours, idleMemory)),
		atMost(200, "p99 latency of the other links, ms", of(ours, p99)),
	}}
}

func cappedConnections() workload {
	const fourLanes = "wanbridge, lanes: 4"
	x := thin
	x.shape = wan.Shape{RTT: 80 * ms, PerConnection: 10 * wan.Mbit}
	return workload{name: "lanes", title: "1 KiB, 80 ms, 10 Mbit/s for each connection", entries: []entry{
		x.by(ours, wanbridge{}, 8_000),
		x.by(fourLanes, wanbridge{settings: "lanes: 4, lane_header: " + keyHeader}, 28_000),
	}, targets: []target{atLeast(3, "rate of four lanes, × one", over(fourLanes, ours, rate))}}
}

func rateLimit() workload {
	x := thin
	x.shape.Bandwidth = 100 * wan.Mbit
	return workload{name: "limit", title: "1 KiB, 100 Mbit/s, 80 ms, rate_limit of 2,000 a second", entries: []entry{
		x.by(ours, wanbridge{settings: "rate_limit: {messages: 2000}"}, 16_000),
	}, targets: []target{atMost(5, "error of the rate, %", func(r results) float64 { return 100 * math.Abs(r.get(ours, rate)/2000-1) })}}
}

func streamMirror() workload {
	const undelayed, backlog = "wanbridge, no delay", 1_000_000
	x := transfer{shape: wan.Shape{RTT: 150 * ms}, stock: stock{kind: stream, size: kib, keep: true}, warmUp: 1500 * ms, span: 3000 * ms}
	near := x
	near.shape = wan.Shape{}
	return workload{name: "stream", title: "1 KiB, stream to stream, 150 ms", entries: []entry{
		x.by(ours, wanbridge{}, backlog),
		near.by(undelayed, wanbridge{}, backlog),
		x.by(defaultShovel, shovel{}, backlog),
	}, targets: []target{
		atLeast(10, "rate, × Shovel", of(ours, ratio)),
		atLeast(0.8, "rate, × that with no delay", over(ours, undelayed, rate)),
	}}
}
