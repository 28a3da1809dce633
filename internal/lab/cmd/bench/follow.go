package main

import (
	"time"

	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const (
	// phase is how long the window is watched after each change, the last of it as a steady state.
	phase       = 10 * time.Second
	steadyState = 4 * time.Second
)

// follow measures how the window follows a line that changes, and changes back.
func follow(label string, usual, changed wan.Shape, s stock) entry {
	return entry{label, func(t *trial) figures {
		t.fill(t.prepare(usual, s, wanbridge{}), s)
		wanbridge{}.start(t)
		t.sidecars[0].WaitRunning()
		f := figures{windowBefore: float64(t.watchWindow(3 * time.Second).last().window), lineUse: 100}
		for _, step := range []struct {
			shape  wan.Shape
			window figure
		}{{changed, windowDuring}, {usual, windowAfter}} {
			t.emulated.Reshape(step.shape)
			all := t.watchWindow(phase)
			steady := all.since(phase - steadyState)
			least, most := steady.windows()
			bits := 8 * steady.slope(func(s sample) float64 { return float64(s.wanBytes) })
			f[step.window] = float64(all.last().window)
			f[settling] = max(f[settling], all.settled().Seconds())
			f[swing] = max(f[swing], 100*float64(most-least)/float64(least))
			f[lineUse] = min(f[lineUse], 100*bits/float64(step.shape.Bandwidth))
		}
		return f
	}}
}

func (t *trial) watchWindow(d time.Duration) (all series) {
	for began := time.Now(); time.Since(began) < d; t.pause(2 * sampleInterval) {
		window := t.sidecars[0].Link(t.link).WindowMessages
		all = append(all, sample{at: time.Since(began), window: window, wanBytes: t.line.Bytes(wan.Out)})
	}
	return all
}
