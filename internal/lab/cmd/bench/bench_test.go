package main

import (
	"encoding/json"
	"errors"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"
)

// clumps is a transfer that moves 1,000 messages every 300 ms, from the first second on.
func clumps() (all series) {
	for at := time.Duration(0); at < 5*time.Second; at += sampleInterval {
		arrived := 1000 * int(max(at-700*ms, 0)/(300*ms))
		all = append(all, sample{at: at, arrived: arrived, ready: 50_000 - arrived - 500})
	}
	return all
}

func TestSeriesGivesTheFiguresOfAKnownTransfer(t *testing.T) {
	all := clumps()
	if got := all.since(1500 * ms).slope(func(s sample) float64 { return float64(s.arrived) }); math.Abs(got-3333) > 35 {
		t.Errorf("rate %.0f, want 3,333 within 1%%", got)
	}
	if got := all.reaches(0.8*3333, 600*ms); got != 1300*ms {
		t.Errorf("80%% of the rate at %v, want 1.3s", got)
	}
	if got := all.peakUnacked(50_000, 150*ms); got != 1500 {
		t.Errorf("%d unacknowledged at the peak, want 1500", got)
	}
}

func TestWindowSettlesAfterItsLastExcursion(t *testing.T) {
	var all series
	for i, window := range []int{1000, 100, 400, 110, 100} {
		all = append(all, sample{at: time.Duration(i) * time.Second, window: window})
	}
	if got := all.settled(); got != 3*time.Second {
		t.Errorf("settled at %v, want 3s", got)
	}
}

func TestBodiesAreFreshJSONOfTheExactSize(t *testing.T) {
	for _, size := range []int{256, kib, 256 * kib} {
		s := stock{size: size}
		if a, b := s.body(nil), s.body(nil); len(a) != size || !json.Valid(a) || string(a) == string(b) {
			t.Errorf("for %d bytes, got %d: %.300s", size, len(a), a)
		}
	}
}

func TestReportTellsMetFromMissedFromNotMeasured(t *testing.T) {
	got := report{outcomes: []outcome{{workload: farLine(), results: medians(map[string][]figures{
		ours:                    {{rate: 9000}, {rate: 100}, {rate: 8000}},
		defaultShovel:           {{rate: 2000}},
		"Shovel, prefetch 5000": {{rate: 10_000}},
	})}, {workload: lossyLine(), skipped: errors.New("no root")}}}.String()
	for _, want := range []string{
		"Not run: no root",
		"| rate, × Shovel | ≥ 3.5 | 4 | met |",
		"| rate, × best-tuned Shovel | ≥ 1.2 | 0.8 | **missed** |",
		"| ≤ 3 |  | not measured |",
		"| wanbridge | 8,000 | 4 |",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("the report lacks %q:\n%s", want, got)
		}
	}
}

func TestFlagsChooseWorkloadsAndContenders(t *testing.T) {
	chosen := choose(workloads(), regexp.MustCompile("far|limit"), regexp.MustCompile("^Shovel$"))
	if len(chosen) != 1 || chosen[0].name != "far" || len(chosen[0].entries) != 1 {
		t.Errorf("chose %+v, want Shovel alone on the far line", chosen)
	}
}

func TestReleaseTakesTurnsWithEachEntryOfWanbridge(t *testing.T) {
	w := choose(workloads(), regexp.MustCompile("near"), regexp.MustCompile("^(wanbridge|Shovel|Federation)$"))[0].beside("54f0c1e")
	for run, want := range []string{"wanbridge; wanbridge (baseline); Shovel; Federation", "wanbridge (baseline); wanbridge; Shovel; Federation"} {
		var labels []string
		for _, e := range w.order(run) {
			labels = append(labels, e.label)
		}
		if got := strings.Join(labels, "; "); got != want {
			t.Errorf("run %d measures %s, want %s", run, got, want)
		}
	}
	got := outcome{workload: w, results: medians(map[string][]figures{ours: {{rate: 9700}}, ours + ofBaseline: {{rate: 10_000}}})}.table()
	if want := "| wanbridge | 9,700 | 0.97 |"; !strings.Contains(got, want) {
		t.Errorf("the table lacks %q:\n%s", want, got)
	}
}
