package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const (
	sharedLinks = 20
	// stillness is how long the split must stand. Hand-overs follow each other far more closely.
	stillness = 12 * time.Second
)

// sharing measures how a second replica gets its share of links under traffic. A Shovel has no replicas to compare with.
func sharing() workload {
	return workload{name: "replicas", title: "A second replica joins one that runs 20 links, 80 ms", entries: []entry{{ours, secondReplica}}, targets: []target{
		atMost(sharedLinks/2, "links in the busier replica", of(ours, busiest)),
		atMost(60, "seconds until the links are shared", of(ours, took)),
		atMost(0, "duplicates", of(ours, duplicates)),
		atMost(0, "moves after that", of(ours, laterMoves)),
	}}
}

func secondReplica(t *trial) figures {
	t.prepare(wan.Shape{RTT: 80 * ms}, stock{}, wanbridge{})
	var links strings.Builder
	ledgers, stops := map[string]*lab.Ledger{}, []func(){}
	for i := range sharedLinks {
		name := fmt.Sprint("q", i)
		t.from.Queue(name, lab.Quorum)
		t.to.Queue(name, lab.Classic)
		fmt.Fprintf(&links, "  - {name: %s, from: {cluster: eu, queue: %[1]s}, to: {cluster: us, queue: %[1]s}}\n", name)
		ledgers[name] = lab.NewLedger()
		stops = append(stops, t.from.Flow(ledgers[name], lab.Traffic{Key: name, Rate: 5}))
	}
	wanbridge{}.run(t, links.String())
	t.sidecars[0].WaitRunning()
	wanbridge{}.run(t, links.String())

	replicas, f := sidecar.Replicas(t.sidecars), figures{took: 0, laterMoves: 0}
	began, split := time.Now(), replicas.Split()
	for changed := began; time.Since(changed) < stillness && time.Since(began) < 2*time.Minute; t.pause(250 * ms) {
		if now := replicas.Split(); !slices.Equal(now, split) {
			split, changed = now, time.Now()
			f[took] = changed.Sub(began).Seconds()
		}
	}
	f[busiest], f[laterMoves] = float64(slices.Max(split)), float64(replicas.HandOvers()-int64(slices.Min(split)))
	for _, stop := range stops {
		stop()
	}
	for name, ledger := range ledgers {
		t.to.Receive(name, ledger)
		ledger.WantInOrder(t)
		f[duplicates] += float64(ledger.Tally().Duplicated)
	}
	return f
}
