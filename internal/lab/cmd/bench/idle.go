package main

import (
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
)

const (
	// idleWarmUp outlasts the time after which a link counts as idle, and what the brokers do after many declarations.
	idleWarmUp = 15 * time.Second
	// idleSpan is a whole number of each period at which an idle link does something.
	idleSpan = 30 * time.Second
)

func idleQueueLinks() workload {
	x := idleLinks{count: 100, kind: "queue"}
	return workload{name: "idle", title: "100 idle queue links", entries: x.entries(), targets: []target{
		atMost(1.5, "sidecar, % of a core", of(ours, idleCPU)),
	}}
}

func idleExchangeLinks() workload {
	x := idleLinks{count: 1000, kind: "exchange"}
	return workload{name: "idle-exchange", title: "1,000 idle exchange links", entries: x.entries(), targets: []target{
		atMost(34.0/4, "sidecar, % of a core", of(ours, idleCPU)),
		atMost(89.0/2, "source broker, % of a core", of(ours, idleSourceCPU)),
	}}
}

// idleLinks measures what links cost while they have nothing to move. They dial the brokers directly,
// since an emulated line would cost more than they do.
type idleLinks struct {
	count int
	kind  string // of both ends
}

func (x idleLinks) entries() []entry {
	return []entry{x.by(ours, x.startLinks), x.by(defaultShovel, x.startShovels)}
}

func (x idleLinks) by(label string, start func(t *trial, names []string)) entry {
	return entry{label, func(t *trial) figures {
		t.from, t.to = t.bench.eu.VHost(t), t.bench.us.VHost(t)
		names := make([]string, x.count)
		for i := range names {
			names[i] = fmt.Sprint("idle", i)
			x.declare(t.from, names[i])
		}
		x.declare(t.to, destinationName)
		start(t, names)
		t.pause(idleWarmUp)

		source := t.bench.eu.PID(t)
		before, sourceBefore, began := t.usage(), t.cpuTime(source), time.Now()
		profiled := t.profile(idleSpan)
		t.pause(idleSpan)
		after, sourceAfter, span := t.usage(), t.cpuTime(source), time.Since(began)
		profiled()
		f := figures{idleSourceCPU: 100 * float64(sourceAfter-sourceBefore) / float64(span)}
		if len(t.sidecars) > 0 {
			f[idleCPU], f[idleMemory] = 100*float64(after.cpu-before.cpu)/float64(span), after.resident/float64(x.count)/mib
		}
		return f
	}}
}

func (x idleLinks) declare(v *lab.VHost, name string) {
	if x.kind == "queue" {
		v.Queue(name, lab.Classic)
	} else {
		v.Exchange(name, amqp.ExchangeTopic)
	}
}

func (x idleLinks) startLinks(t *trial, names []string) {
	var yaml strings.Builder
	fmt.Fprintf(&yaml, "clusters:\n  eu: {uri: %q}\n  us: {uri: %q}\nlinks:\n", t.from.URI(), t.to.URI())
	bindings := ""
	if x.kind == "exchange" {
		bindings = `, bindings: ["#"]`
	}
	for _, name := range names {
		fmt.Fprintf(&yaml, "  - {name: %s, from: {cluster: eu, %s: %[1]s%[3]s}, to: {cluster: us, %[2]s: %[4]s}}\n", name, x.kind, bindings, destinationName)
	}
	s := t.build.Start(t, yaml.String(), "--site", "eu", "--pprof")
	t.sidecars = append(t.sidecars, s)
	x.awaitAll(t, func() (running int) {
		for _, link := range s.Status().Links {
			if link.State == "running" {
				running++
			}
		}
		return running
	})
}

func (x idleLinks) startShovels(t *trial, names []string) {
	for _, name := range names {
		value := lab.Object{
			"src-uri": "amqp:///" + t.from.Name, "src-" + x.kind: name,
			"dest-uri": t.to.URI(), "dest-" + x.kind: destinationName, "dest-predeclared": true,
		}
		if x.kind == "queue" {
			value["src-predeclared"] = true
		} else {
			value["src-exchange-key"] = "#"
		}
		t.from.Put("parameters/shovel", name, lab.Object{"value": value})
	}
	x.awaitAll(t, func() (running int) {
		var shovels []struct{ State string }
		t.from.Node.Get(t, strings.TrimSuffix(t.from.Path("shovels", ""), "/"), &shovels)
		for _, s := range shovels {
			if s.State == "running" {
				running++
			}
		}
		return running
	})
}

// awaitAll waits until all are running, for as long as more and more are. A broker needs minutes for thousands of quorum queues.
func (x idleLinks) awaitAll(t *trial, running func() int) {
	for most, grewAt := 0, time.Now(); most < x.count; t.pause(time.Second) {
		if now := running(); now > most {
			most, grewAt = now, time.Now()
		} else if time.Since(grewAt) > 5*lab.Patience {
			t.Fatalf("only %d of %d are running", now, x.count)
		}
	}
}
