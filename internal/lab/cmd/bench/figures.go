package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// A figure is a column of the report.
type figure int

const (
	rate figure = iota
	ratio
	baselineRatio
	lineUse
	wanBytes
	connections
	duplicates
	reordered
	unacked
	ramp
	p50
	p95
	p99
	windowBefore
	windowDuring
	windowAfter
	settling
	swing
	took
	busiest
	laterMoves
	followTime
	apiConnections
	pollCPU
	brokerCPU
	cpu
	memory
	idleMemory
	idleCPU
	idleSourceCPU
)

var headings = [...]string{
	rate: "Messages/s", ratio: "× Shovel", baselineRatio: "× the baseline", lineUse: "Line used, %", wanBytes: "WAN bytes/message",
	connections: "Connections for messages", duplicates: "Duplicates", reordered: "Out of order",
	unacked: "Peak unacked, MiB", ramp: "To 80% of the rate, s", p50: "Median latency, ms", p95: "p95 latency, ms", p99: "p99 latency, ms",
	windowBefore: "Window before", windowDuring: "During", windowAfter: "After", settling: "Settled in, s",
	swing: "Steady swing, %", took: "Time, s", memory: "Sidecar peak memory, MiB",
	busiest: "Links in the busier replica", laterMoves: "Later moves",
	followTime: "New binding followed in, s", apiConnections: "Connections to one API", pollCPU: "Sidecar and brokers, % of a core",
	brokerCPU: "Brokers CPU, µs/message", cpu: "Sidecar CPU, µs/message",
	idleMemory: "Idle memory, MiB/link", idleCPU: "Idle CPU, % of a core", idleSourceCPU: "Source broker when idle, % of a core",
}

// figures are what a trial measured.
type figures map[figure]float64

func (f figures) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		parts = append(parts, headings[name]+" "+number(f[name]))
	}
	return strings.Join(parts, "; ")
}

// results are a workload's medians, by the label of the entry.
type results map[string]figures

func medians(runs map[string][]figures) results {
	r := results{}
	for label, trials := range runs {
		r[label] = figures{}
		for name := range trials[0] {
			var values []float64
			for _, f := range trials {
				values = append(values, f[name])
			}
			slices.Sort(values)
			r[label][name] = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
		}
	}
	for label, f := range r {
		if times := r.times(label, defaultShovel, rate); !math.IsNaN(times) {
			f[ratio] = times
		}
		if times := r.times(label, label+ofBaseline, rate); !math.IsNaN(times) {
			f[baselineRatio] = times
		}
	}
	return r
}

// get returns NaN for what was not measured, and so does all arithmetic on that.
func (r results) get(label string, name figure) float64 {
	if value, ok := r[label][name]; ok {
		return value
	}
	return math.NaN()
}

func (r results) times(label, other string, name figure) float64 {
	return r.get(label, name) / r.get(other, name)
}

// bestShovel returns the highest rate of Shovel at any prefetch.
func (r results) bestShovel() float64 {
	best := r.get(defaultShovel, rate)
	for label, f := range r {
		if strings.HasPrefix(label, defaultShovel) {
			best = max(best, f[rate])
		}
	}
	return best
}

// number gives three significant digits, or a whole number where that has more.
func number(value float64) string {
	if math.Abs(value) >= 99.95 {
		return humanize.Comma(int64(math.Round(value)))
	}
	return fmt.Sprintf("%.3g", value)
}
