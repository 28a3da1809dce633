package main

import (
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const cutMessages = 15_000

// cuts counts what a contender repeats or reorders when its line fails.
func cuts() workload {
	reset := func(t *trial) { t.emulated.Reset() }
	silence := func(t *trial) { t.emulated.Silence(wan.Both...) }
	outage := func(t *trial) {
		t.emulated.Blackhole(wan.Both...)
		t.pause(40 * time.Second)
		t.emulated.Reset()
		t.emulated.Heal()
	}
	return workload{name: "cuts", title: "15,000 messages, 80 ms: two resets, silence and a 40 s outage; a pulling link meets four resets",
		entries: []entry{
			throughFaults(relayed, wanbridge{relay: true}, reset, reset, silence, outage),
			throughFaults(relayedPulling, wanbridge{relay: true, pull: true}, reset, reset, reset, reset),
			throughFaults(ours, wanbridge{}, reset, reset, silence, outage),
			throughFaults(defaultShovel, shovel{}, reset, reset, silence, outage),
		},
		targets: []target{
			atMost(0, "duplicates through the relay, pushing", of(relayed, duplicates)),
			atMost(0, "duplicates through the relay, pulling", of(relayedPulling, duplicates)),
			atMost(0, "messages out of order through the relay", func(r results) float64 { return r.get(relayed, reordered) + r.get(relayedPulling, reordered) }),
		},
	}
}

// throughFaults spreads faults evenly over a backlog, on a line so thin that messages are always in flight.
func throughFaults(label string, c contender, faults ...func(*trial)) entry {
	return entry{label, func(t *trial) figures {
		source, ledger := t.prepare(wan.Shape{RTT: 80 * ms, Bandwidth: 10 * wan.Mbit}, stock{}, c), lab.NewLedger()
		t.from.Publish(ledger, lab.Noise("", source, cutMessages, kib))
		arrived, ready := t.depth(t.to, destinationName), t.depth(t.from, source)
		c.start(t)
		for i, fault := range faults {
			due := max(arrived()+100, (i+1)*cutMessages/(len(faults)+2))
			lab.Eventually(t, "messages to arrive", func() bool { return arrived() >= due })
			fault(t)
		}
		lab.Eventually(t, "the source to empty", func() bool { return ready() == 0 })
		t.to.Receive(destinationName, ledger)
		tally := ledger.Tally()
		return figures{duplicates: float64(tally.Duplicated), reordered: float64(tally.Reordered)}
	}}
}
