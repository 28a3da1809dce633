package main

import (
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// ofBaseline ends the label of an entry that an earlier commit runs.
const ofBaseline = " (baseline)"

// beside follows each entry of wanbridge with the same one for an earlier commit.
func (w workload) beside(baseline sidecar.Build) workload {
	var entries []entry
	for _, e := range w.entries {
		entries = append(entries, e)
		if strings.HasPrefix(e.label, defaultShovel) || e.label == federated {
			continue
		}
		entries = append(entries, entry{e.label + ofBaseline, func(t *trial) figures {
			t.build = baseline
			return e.measure(t)
		}})
	}
	w.entries = entries
	return w
}

// order returns the entries as a run measures them. The two builds take turns to go first, since
// the brokers are still clearing up after one trial when the next begins.
func (w workload) order(run int) []entry {
	entries := slices.Clone(w.entries)
	for i, e := range w.entries {
		if run%2 == 1 && strings.HasSuffix(e.label, ofBaseline) {
			entries[i-1], entries[i] = entries[i], entries[i-1]
		}
	}
	return entries
}
