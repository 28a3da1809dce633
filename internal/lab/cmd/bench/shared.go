package main

import (
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/packetline"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const (
	sharedRTT       = 80 * ms
	sharedBandwidth = 5 * wan.Mbit
	sharedBuffer    = 500 * ms // so deep that the sender decides the length of the queue
	smallMessage    = 256
	// The backlog's queues, beside those of the trickle.
	bulkSource, bulkDestination = "bulk-out", "bulk-in"
)

// A sharer can move the backlog's queue and the trickle's at once.
type sharer interface {
	contender
	startBoth(t *trial)
}

func (w wanbridge) startBoth(t *trial) {
	link := "  - {name: %s, from: {cluster: eu, queue: %[1]s}, to: {cluster: us, queue: %s}, run_at: source}\n"
	if w.pull {
		link = "  - {name: %s, from: {cluster: eu, queue: %[1]s}, to: {cluster: us, queue: %s}, run_at: destination}\n"
	}
	w.run(t, fmt.Sprintf(link, sourceName, destinationName)+fmt.Sprintf(link, bulkSource, bulkDestination))
}

func (s shovel) startBoth(t *trial) {
	s.start(t)
	s.move(t, t.link+"-bulk", bulkSource, bulkDestination)
}

func sharedLine() workload {
	return besideBacklogRows(workload{name: "share", title: "100 small messages a second beside another link's backlog, 5 Mbit/s, 80 ms"},
		func(t *trial) line {
			return wan.New(t, wan.Shape{RTT: sharedRTT, Bandwidth: sharedBandwidth, Buffer: sharedBuffer})
		})
}

func sharedPacketLine() workload {
	return besideBacklogRows(workload{name: "share-tcp", title: "The same over real TCP, where only Cubic is allowed", packets: true},
		func(t *trial) line {
			return packetline.New(t, packetline.Shape{RTT: sharedRTT, Bandwidth: sharedBandwidth, Buffer: sharedBuffer, OnlyCubic: true})
		})
}

func besideBacklogRows(w workload, newLine func(*trial) line) workload {
	by := func(label string, c sharer, warmUp time.Duration) entry {
		return entry{label, func(t *trial) figures { return t.besideBacklog(newLine(t), c, warmUp) }}
	}
	w.entries = []entry{
		by(ours, wanbridge{}, 4000*ms),
		by(relayed, wanbridge{relay: true}, 4000*ms),
		by(pulling, wanbridge{pull: true}, 6000*ms),
		by(defaultShovel, shovel{}, 2000*ms),
	}
	for _, label := range []string{ours, relayed} {
		w.targets = append(w.targets,
			atMost(130, "p95 latency, ms: "+label, of(label, p95)),
			atLeast(85, "line used by the backlog, %: "+label, of(label, lineUse)))
	}
	return w
}

// besideBacklog measures the latency of a trickle while a backlog of random bodies fills the line, and the
// share of the line that the backlog gets.
func (t *trial) besideBacklog(l line, c sharer, warmUp time.Duration) figures {
	source := t.prepareOn(l, stock{}, c)
	t.from.Queue(bulkSource, lab.Classic)
	t.to.Queue(bulkDestination, lab.Classic)
	t.fill(bulkSource, stock{count: 12_000, size: kib, random: true})
	arrived := t.depth(t.to, bulkDestination)
	c.startBoth(t)
	lab.Eventually(t, "the backlog to move", func() bool { return arrived() > 0 })
	t.pause(warmUp / 2)

	// What a message of the backlog costs on the line is measured while the backlog is alone there.
	carried := func() float64 { return float64(max(l.Bytes(wan.Out), l.Bytes(wan.Back))) }
	messages, bytes := arrived(), carried()
	t.pause(warmUp / 2)
	cost := (carried() - bytes) / float64(arrived()-messages)

	messages, began := arrived(), time.Now()
	f := t.latencies(smallMessage, source)
	f[rate] = float64(arrived()-messages) / time.Since(began).Seconds()
	f[lineUse] = 100 * 8 * cost * f[rate] / float64(sharedBandwidth)
	if t.from.Depth(bulkSource) == 0 {
		t.Fatalf("the backlog ran out before the latencies were measured")
	}
	return f
}
