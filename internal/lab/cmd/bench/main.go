// Command bench runs wanbridge, Shovel and Federation between the same two RabbitMQ nodes,
// across the same emulated WAN, and prints the comparison as Markdown. It needs Linux.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/packetline"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func main() {
	rows, contenders := regexp.MustCompile(""), regexp.MustCompile("")
	flag.TextVar(rows, "rows", rows, "run the workloads whose names match this `regexp` (see -list)")
	flag.TextVar(contenders, "contenders", contenders, "run the contenders whose labels match this `regexp`")
	runs := flag.Int("runs", 3, "how many runs each median is taken from")
	profiles := flag.String("profiles", "", "write a CPU profile of the sidecar for each transfer to this `directory`")
	baseline := flag.String("baseline", "", "measure the commit with this `hash` beside each entry of wanbridge")
	list := flag.Bool("list", false, "list the workloads and exit")
	flag.Parse()

	chosen := choose(workloads(), rows, contenders)
	if len(chosen) == 0 || *runs < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "bench: nothing to run: it takes only flags, -runs must be at least 1, and -list shows the workloads")
		os.Exit(2)
	}
	if *list {
		for _, w := range chosen {
			fmt.Printf("%-10s %s\n", w.name, w.title)
		}
		return
	}
	// What needs the network is done before the process leaves it.
	if code := lab.Run("bench", func(t lab.T) {
		lab.InstallRabbitMQ(t)
		sidecar.Binary(t)
		sidecar.Build(*baseline).Binary(t)
	}); code != 0 {
		os.Exit(code)
	}
	if slices.ContainsFunc(chosen, func(w workload) bool { return w.packets }) {
		packetline.Isolate()
	}
	os.Exit(lab.Run("bench", func(t lab.T) {
		b := &bench{t: t, profiles: *profiles, kept: map[stock]*lab.VHost{}}
		b.eu, b.us = lab.SitesLike(t, lab.Spec{SlowStatistics: true})
		r := report{version: b.eu.Version(t), runs: *runs}
		for _, w := range chosen {
			if *baseline != "" {
				w = w.beside(sidecar.Build(*baseline))
			}
			if err := packetline.Available(); w.packets && err != nil {
				r.outcomes = append(r.outcomes, outcome{workload: w, skipped: err})
				continue
			}
			r.outcomes = append(r.outcomes, outcome{workload: w, results: b.run(w, *runs)})
		}
		fmt.Print(r)
	}))
}

// choose keeps the workloads and the entries whose names match.
func choose(all []workload, rows, contenders *regexp.Regexp) (chosen []workload) {
	for _, w := range all {
		w.entries = slices.DeleteFunc(w.entries, func(e entry) bool { return !contenders.MatchString(e.label) })
		if rows.MatchString(w.name) && len(w.entries) > 0 {
			chosen = append(chosen, w)
		}
	}
	return chosen
}

// A bench is the two brokers, and what outlasts a trial.
type bench struct {
	t        lab.T
	eu, us   *lab.Node
	profiles string
	trials   int
	kept     map[stock]*lab.VHost // sources that take too long to fill for each trial
}

// run measures a workload's entries in turn, so that a slow spell of the machine hits them alike.
// A trial that fails is left out of the medians, and fails the command at its end.
func (b *bench) run(w workload, runs int) results {
	measured := map[string][]figures{}
	for run := range runs {
		for _, e := range w.order(run) {
			if b.t.Context().Err() != nil {
				break
			}
			b.trials++
			began := time.Now()
			var got figures
			if lab.Run(w.name+"-"+e.label, func(t lab.T) { got = e.measure(&trial{T: t, bench: b, link: fmt.Sprint("bench", b.trials)}) }) != 0 {
				b.t.Errorf("%s: %s failed", w.name, e.label)
				continue
			}
			b.t.Logf("%s %d/%d, %s (%.0f s): %v", w.name, run+1, runs, e.label, time.Since(began).Seconds(), got)
			measured[e.label] = append(measured[e.label], got)
		}
	}
	return medians(measured)
}
