//go:build upgrade

package test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// wantAllKept fails t for each name that the release has and the current build lacks.
func wantAllKept(t *testing.T, names func(sidecar.Build) []string) {
	t.Helper()
	released, current := names(sidecar.Released), names(sidecar.Current)
	if len(released) == 0 {
		t.Fatal("the release has nothing to compare")
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(released))) {
		if !slices.Contains(current, name) {
			t.Errorf("%s is gone", name)
		}
	}
}

// commandsAndFlags lists all that can be typed after some words, as shell completion offers it.
func commandsAndFlags(t *testing.T, build sidecar.Build, words ...string) (all []string) {
	offered := func(prefix string) (names []string) {
		for line := range strings.Lines(build.Run(t, slices.Concat([]string{"__complete"}, words, []string{prefix})...).Stdout) {
			if name, _, described := strings.Cut(line, "\t"); described && name != "help" {
				names = append(names, name)
			}
		}
		return names
	}
	for _, flag := range offered("-") {
		all = append(all, strings.Join(append(slices.Clone(words), flag), " "))
	}
	for _, command := range offered("") {
		if !strings.HasPrefix(command, "-") { // required flags are offered here too
			all = append(all, commandsAndFlags(t, build, append(slices.Clone(words), command)...)...)
		}
	}
	return all
}

func TestUpgradeKeepsCommandsAndFlags(t *testing.T) {
	t.Parallel()
	wantAllKept(t, func(build sidecar.Build) []string {
		all := commandsAndFlags(t, build)
		if !slices.Contains(all, "parked list --json") {
			t.Errorf("the flags of the %v build were not all found: %q", build, all)
		}
		return all
	})
}

func TestUpgradeKeepsMetrics(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Exchange("orders", "topic")
	file := d.file("name: a, from: {cluster: eu, exchange: orders, bindings: ['#']}, to: {cluster: us, queue: in}")
	metric := regexp.MustCompile(`(?m)^# TYPE wanbridge_.*$`)
	wantAllKept(t, func(build sidecar.Build) []string {
		s := build.Start(t, file)
		defer s.Stop()
		s.WaitRunning()
		d.eu.Publish(lab.NewLedger(), lab.Traffic{Exchange: "orders", Count: 10})
		waitForwarded(s, "a", 10)
		return metric.FindAllString(s.Get("/metrics"), -1)
	})
}
