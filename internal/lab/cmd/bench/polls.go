package main

import (
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// pollWarmUp outlasts the rounds that a link makes at its full pace after a change.
const pollWarmUp = 20 * time.Second

func manyBindings() workload {
	x := following{links: 1, bindings: 10_000, span: 2 * time.Minute} // the longest wait between two listings
	return workload{name: "bindings", title: "One link follows 10,000 bindings that do not change", entries: x.entries(), targets: []target{
		atMost(5, "sidecar and both brokers, % of a core", of(ours, pollCPU)),
		atMost(4, "seconds until a new queue's binding is followed", of(ours, followTime)),
	}}
}

func manyFollowers() workload {
	x := following{links: 200, bindings: 5, span: 12 * time.Second}
	return workload{name: "followers", title: "200 links follow one cluster, 80 ms", entries: x.entries(), targets: []target{
		atMost(8, "connections to one management API", of(ours, apiConnections)),
		atMost(3, "seconds until a new queue's binding is followed", of(ours, followTime)),
	}}
}

// following measures what it costs to follow exchanges on which nothing happens, and how soon a new binding is followed then.
type following struct {
	links, bindings int // the bindings of each link
	span            time.Duration
}

func (x following) entries() []entry {
	return []entry{x.by(ours, x.startLinks), x.by(federated, x.startFederation)}
}

func followedName(link int) string { return fmt.Sprint("followed", link) }

// by takes a function that starts a contender, and returns the lines to the management APIs if it uses them.
func (x following) by(label string, start func(t *trial) []*wan.Line) entry {
	return entry{label, func(t *trial) figures {
		t.from, t.to, t.line = t.bench.eu.VHost(t), t.bench.us.VHost(t), wan.New(t, wan.Shape{RTT: 80 * ms})
		x.declare(t)
		brokers := []int{t.bench.eu.PID(t), t.bench.us.PID(t)}
		apis := start(t)
		x.awaitBound(t)
		t.pause(pollWarmUp)

		before, began := t.usage().cpu+t.cpuTime(brokers...), time.Now()
		t.pause(x.span)
		f := figures{pollCPU: 100 * float64(t.usage().cpu+t.cpuTime(brokers...)-before) / float64(time.Since(began))}
		for _, api := range apis {
			f[apiConnections] = max(f[apiConnections], float64(api.Connections()))
		}
		f[followTime] = x.timeNewBinding(t).Seconds()
		return f
	}}
}

func (x following) declare(t *trial) {
	t.to.Queue(destinationName, lab.Classic)
	ch := t.to.Channel()
	for link := range x.links {
		t.from.Exchange(followedName(link), amqp.ExchangeDirect)
		t.to.Exchange(followedName(link), amqp.ExchangeDirect)
		for key := range x.bindings {
			lab.Must(t, ch.QueueBind(destinationName, fmt.Sprint("customer.", key), followedName(link), false, nil))
		}
	}
}

func (x following) startLinks(t *trial) []*wan.Line {
	near, far := wan.New(t, wan.Shape{}), wan.New(t, wan.Shape{RTT: 80 * ms})
	var yaml strings.Builder
	fmt.Fprintf(&yaml, "clusters:\n  eu: {uri: %q, management: 'http://%s'}\n  us: {uri: %q, management: 'http://%s'}\nlinks:\n",
		t.from.URI(), near.Route(t.from.Node.Management), t.far(t.to), far.Route(t.to.Node.Management))
	for link := range x.links {
		fmt.Fprintf(&yaml, "  - {name: %s, from: {cluster: eu, exchange: %[1]s, bindings: follow}, to: {cluster: us}}\n", followedName(link))
	}
	t.sidecars = append(t.sidecars, t.build.Start(t, yaml.String(), "--site", "eu"))
	return []*wan.Line{near, far}
}

// startFederation dials directly, since the plugin waits a round trip for each binding.
func (following) startFederation(t *trial) []*wan.Line {
	t.to.Put("parameters/federation-upstream", t.link, lab.Object{"value": lab.Object{"uri": t.from.URI()}})
	t.to.Put("policies", t.link, lab.Object{"pattern": "^followed", "apply-to": "exchanges", "definition": lab.Object{"federation-upstream": t.link}})
	return nil
}

// awaitBound waits until the source has every binding, for as long as it has more and more.
func (x following) awaitBound(t *trial) {
	for most, grewAt := 0, time.Now(); most < x.links*x.bindings; t.pause(2 * time.Second) {
		var listed []struct {
			Source string `json:"source"`
		}
		t.from.Node.Get(t, strings.TrimSuffix(t.from.Path("bindings", ""), "/"), &listed)
		bound := 0
		for _, b := range listed {
			if strings.HasPrefix(b.Source, "followed") {
				bound++
			}
		}
		if bound > most {
			most, grewAt = bound, time.Now()
		} else if time.Since(grewAt) > 2*lab.Patience {
			t.Fatalf("only %d of %d bindings are followed", bound, x.links*x.bindings)
		}
	}
}

// timeNewBinding returns the time from binding a new queue until a message for it crosses.
func (following) timeNewBinding(t *trial) time.Duration {
	const name = "subscriber"
	t.to.Queue(name, lab.Classic)
	t.to.Bind(name, followedName(0), name)
	began, ch, depth := time.Now(), t.from.Channel(), t.depth(t.to, name)
	for ; depth() == 0; t.pause(50 * ms) {
		if time.Since(began) > 2*lab.Patience {
			t.Fatalf("the new binding is not followed")
		}
		lab.Must(t, ch.Publish(followedName(0), name, false, false, amqp.Publishing{}))
	}
	return time.Since(began)
}
