package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/packetline"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const sampleInterval = 50 * time.Millisecond

// A transfer measures how a contender works off a backlog.
type transfer struct {
	shape   wan.Shape
	packets *packetline.Shape // in place of shape, for a line that carries packets
	stock   stock
	// The rate is taken from the end of the warm-up, for the span or until the source has no more
	// to deliver. Both count from the first arrival.
	warmUp, span time.Duration
}

// by makes an entry of the transfer by one contender, with a backlog large enough for it.
func (x transfer) by(label string, c contender, backlog int) entry {
	x.stock.count = backlog
	return entry{label, func(t *trial) figures { return x.measure(t, c) }}
}

func (x transfer) measure(t *trial, c contender) figures {
	var source string
	if x.packets == nil {
		source = t.prepare(x.shape, x.stock, c)
	} else {
		source = t.prepareOn(packetline.New(t, *x.packets), x.stock, c)
		x.shape = wan.Shape{RTT: x.packets.RTT, Bandwidth: x.packets.Bandwidth}
	}
	ready, arrived := x.stockUp(t, source)
	c.start(t)
	lab.Eventually(t, "the first message to arrive", func() bool { return arrived() > 0 })

	began, brokers := time.Now(), []int{t.bench.eu.PID(t), t.bench.us.PID(t)}
	var all series
	profiled := func() {}
	for len(all) == 0 || (all.last().at < x.warmUp+x.span && all.last().ready > 0) {
		// Asking the destination first counts a message that moves meanwhile as unacknowledged.
		s := sample{arrived: arrived(), at: time.Since(began), ready: ready(), cpu: t.usage().cpu}
		s.brokerCPU = t.cpuTime(brokers...)
		s.wanBytes = max(t.line.Bytes(wan.Out), t.line.Bytes(wan.Back))
		if s.at >= x.warmUp && (len(all) == 0 || all.last().at < x.warmUp) {
			profiled = t.profile(x.span)
		}
		all = append(all, s)
		t.pause(sampleInterval)
	}
	profiled()
	steady := all.since(x.warmUp)
	if len(steady) < 10 || steady.last().arrived == steady[0].arrived {
		t.Fatalf("no rate to measure: %d of %d messages had arrived after %v", all.last().arrived, x.stock.count, all.last().at)
	}
	return x.figures(t, all, steady)
}

// stockUp fills the source, and returns functions that count what is left and what has arrived.
func (x transfer) stockUp(t *trial, source string) (ready, arrived func() int) {
	if x.stock.kind == stream {
		t.fillStream(source, x.stock)
		arrived = t.streamLength(t.to, destinationName)
		// A stream does not say how far it has been read, so the trial ends well short of its end.
		return func() int {
			if n := arrived(); n < x.stock.count*9/10 {
				return x.stock.count - n
			}
			return 0
		}, arrived
	}
	ready = t.depth(t.from, source)
	missing := x.stock
	missing.count -= ready()
	t.fill(source, missing)
	return ready, t.depth(t.to, destinationName)
}

func (x transfer) figures(t *trial, all, steady series) figures {
	perSecond := steady.slope(func(s sample) float64 { return float64(s.arrived) })
	wanPerSecond := steady.slope(func(s sample) float64 { return float64(s.wanBytes) })
	f := figures{rate: perSecond, wanBytes: wanPerSecond / perSecond}
	f[brokerCPU] = steady.slope(func(s sample) float64 { return float64(s.brokerCPU.Microseconds()) }) / perSecond
	if x.shape.Bandwidth > 0 {
		f[lineUse] = 100 * 8 * wanPerSecond / float64(x.shape.Bandwidth)
	}
	if x.stock.kind != stream {
		f[unacked] = float64(all.peakUnacked(x.stock.count, x.shape.RTT/2)*x.stock.size) / mib
	}
	if x.shape.Bandwidth == 0 && x.shape.RTT > 0 {
		f[ramp] = (x.shape.RTT/2 + all.reaches(0.8*perSecond, max(2*x.shape.RTT, 500*time.Millisecond))).Seconds()
	}
	if len(t.sidecars) > 0 {
		f[cpu] = steady.slope(func(s sample) float64 { return float64(s.cpu.Microseconds()) }) / perSecond
		f[memory] = t.usage().peak / mib
	}
	if len(t.sidecars) > 1 && x.packets != nil {
		f[connections] = t.sidecars[1].Metric("wanbridge_relay_extra_connections") + 1
	}
	return f
}

// profile starts a CPU profile of the sidecar if one was asked for, and returns a wait for it.
func (t *trial) profile(span time.Duration) (wait func()) {
	if t.bench.profiles == "" || len(t.sidecars) == 0 {
		return func() {}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		profile := t.sidecars[0].Get(fmt.Sprintf("/debug/pprof/profile?seconds=%d", cmp.Or(int(span.Seconds()), 1)))
		lab.Must(t, os.WriteFile(filepath.Join(t.bench.profiles, t.Name()+".pprof"), []byte(profile), 0o600))
	}()
	return func() { <-done }
}

// sizeJump measures the memory of a link that has opened its window for small messages, and then
// meets large ones.
func sizeJump(shape wan.Shape, small, large stock) entry {
	return entry{ours, func(t *trial) figures {
		source := t.prepare(shape, small, wanbridge{})
		t.fill(source, small)
		t.fill(source, large)
		wanbridge{}.start(t)
		began := time.Now()
		t.to.WaitDepth(destinationName, small.count+large.count)
		return figures{memory: t.usage().peak / mib, took: time.Since(began).Seconds()}
	}}
}
