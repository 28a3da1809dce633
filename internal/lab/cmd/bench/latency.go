package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const (
	trickleInterval = 10 * time.Millisecond
	trickleCount    = 400
	sentHeader      = "sent"
)

// trickle measures the latency of 100 messages a second.
func trickle(label string, shape wan.Shape, c contender) entry {
	return entry{label, func(t *trial) figures {
		source := t.prepare(shape, stock{}, c)
		c.start(t)
		return t.latencies(kib, source)
	}}
}

// latencies publishes a trickle to the sources in turn, and times each message to a consumer at the
// destination. The first message waits for the link to start, and is not counted.
func (t *trial) latencies(size int, sources ...string) figures {
	deliveries, err := t.to.Channel().Consume(destinationName, "", true, false, false, false, nil)
	lab.Must(t, err)
	ch, began := t.from.Channel(), time.Now()
	publish := func(n int) {
		m := message(n, stock{size: size}.body(nil))
		m.Headers[sentHeader] = int64(time.Since(began))
		lab.Must(t, ch.Publish("", sources[n%len(sources)], false, false, m))
	}

	var millis []float64
	var due <-chan time.Time
	publish(0)
	for sent, timeout := 0, time.After(lab.Patience); len(millis) < trickleCount; {
		select {
		case <-due:
			if sent++; sent <= trickleCount {
				publish(sent)
			}
		case d := <-deliveries:
			at, ok := d.Headers[sentHeader].(int64)
			if !ok {
				t.Fatalf("the destination's consumer ended, or got a message without its time")
			}
			if due == nil {
				due = time.Tick(trickleInterval)
				continue
			}
			millis = append(millis, (time.Since(began)-time.Duration(at)).Seconds()*1000)
		case <-timeout:
			t.Fatalf("%d of %d messages arrived", len(millis), trickleCount)
		}
	}
	slices.Sort(millis)
	return figures{p50: millis[len(millis)/2], p95: millis[len(millis)*95/100], p99: millis[len(millis)*99/100]}
}

// crowd measures many links in one process: their cost when idle, and the latency of the others
// while one has a backlog that fills the line.
func crowd(links int, shape wan.Shape, backlog stock) entry {
	return entry{ours, func(t *trial) figures {
		t.prepare(shape, backlog, wanbridge{})
		var yaml strings.Builder
		const link = "  - {name: %s, from: {cluster: eu, queue: %[1]s}, to: {cluster: us, queue: %s}}\n"
		fmt.Fprintf(&yaml, link, sourceName, "bulk")
		quiet := make([]string, links-1)
		for i := range quiet {
			quiet[i] = fmt.Sprint("quiet", i)
			t.from.Queue(quiet[i], lab.Classic)
			fmt.Fprintf(&yaml, link, quiet[i], destinationName)
		}
		wanbridge{}.run(t, yaml.String())
		t.sidecars[0].WaitRunning()

		const idle = 3 * time.Second
		before := t.usage()
		t.pause(idle)
		after := t.usage()

		t.fill(sourceName, backlog)
		f := t.latencies(kib, quiet...)
		if t.from.Depth(sourceName) == 0 {
			t.Fatalf("the backlog ran out before the latencies were measured")
		}
		f[idleMemory], f[idleCPU] = after.resident/float64(links)/mib, 100*float64(after.cpu-before.cpu)/float64(idle)
		return f
	}}
}
