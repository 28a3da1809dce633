package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// numberedLinks declares sources that are named as their links, and returns the names and the links' YAML.
func (t *trial) numberedLinks(n int, destination string) (names []string, yaml string) {
	for i := range n {
		name := fmt.Sprint("link", i)
		t.from.Queue(name, lab.Classic)
		names = append(names, name)
		yaml += fmt.Sprintf("  - {name: %s, from: {cluster: eu, queue: %[1]s}, to: {cluster: us, queue: %s}}\n", name, destination)
	}
	return names, yaml
}

// waitUntilHolding waits until links that send nothing have stopped taking more.
func (t *trial) waitUntilHolding() {
	for before := -1.0; ; t.pause(2 * time.Second) {
		held := t.sidecars[0].Metric("wanbridge_inflight_bytes")
		if held == before && held > 0 {
			return
		}
		before = held
	}
}

func outage() workload {
	const links, each = 16, 80
	measure := func(t *trial) figures {
		t.prepare(wan.Shape{RTT: 20 * ms}, stock{}, wanbridge{})
		names, yaml := t.numberedLinks(links, destinationName)
		var ledgers []*lab.Ledger
		for i, name := range names {
			ledgers = append(ledgers, lab.NewLedger())
			t.from.Publish(ledgers[i], lab.Traffic{Key: name, Count: each, Size: mib})
		}
		arrived := t.depth(t.to, destinationName)
		wanbridge{}.run(t, yaml)
		lab.Eventually(t, "the links to be busy", func() bool { return arrived() >= 4*links })
		t.emulated.Cut()
		t.waitUntilHolding()
		t.pause(6 * time.Second) // longer than a link waits for room before it gives messages back
		t.emulated.Heal()
		began := time.Now()
		t.to.Receive(destinationName, ledgers...)
		for _, ledger := range ledgers {
			ledger.WantInOrder(t)
		}
		return figures{memory: t.usage().peak / mib, took: time.Since(began).Seconds()}
	}
	return workload{name: "outage", title: "16 busy links lose their destination with 1 MiB messages waiting, and then deliver all", entries: []entry{{ours, measure}},
		targets: []target{atMost(512, "peak memory, MiB", of(ours, memory))}}
}

func heavyHeaders() workload {
	const count = 30_000
	headers := amqp.Table{}
	for i := range 100 {
		headers[fmt.Sprintf("header-%03d", i)] = strings.Repeat("x", 22)
	}
	measure := func(t *trial) figures {
		t.prepare(wan.Shape{RTT: 20 * ms}, stock{}, wanbridge{})
		wanbridge{settings: fmt.Sprint("prefetch: ", count)}.start(t)
		t.sidecars[0].WaitRunning()
		t.emulated.Cut()
		t.from.Publish(lab.NewLedger(), lab.Traffic{Key: sourceName, Count: count, Edit: func(_ int, m *amqp.Publishing) { m.Headers = headers }})
		t.waitUntilHolding()
		return figures{memory: t.usage().peak / mib}
	}
	// The link's 64 MiB, half as much again in garbage, and the process itself.
	return workload{name: "headers", title: "Tiny bodies with 3.8 KB of headers, prefetch 30,000, no destination", entries: []entry{{ours, measure}},
		targets: []target{atMost(64+32+44, "peak memory, MiB", of(ours, memory))}}
}

// besideStuckLinks is a link that works off a backlog in a process whose other links deliver to a full queue.
type besideStuckLinks struct {
	plainSource
	stuck int
}

func (b besideStuckLinks) start(t *trial) {
	t.to.Queue("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	names, yaml := t.numberedLinks(b.stuck, "full")
	for _, name := range names {
		t.fill(name, stock{count: 64, size: mib / 2, random: true})
	}
	wanbridge{}.run(t, yaml)
	t.waitUntilHolding()
	file, err := os.ReadFile(t.sidecars[0].Config)
	lab.Must(t, err)
	t.sidecars[0].Reload(string(file) + fmt.Sprintf("  - {name: %s, from: {cluster: eu, queue: %s}, to: {cluster: us, queue: %s}}\n", t.link, sourceName, destinationName))
}

func stuckLinks() workload {
	const alone = "wanbridge, the healthy link alone"
	x := transfer{shape: wan.Shape{RTT: 80 * ms}, stock: stock{size: kib}, warmUp: 1500 * ms, span: 3000 * ms}
	return workload{name: "stuck", title: "1 KiB, 80 ms, one healthy link beside 19 that are stuck", entries: []entry{
		x.by(ours, besideStuckLinks{stuck: 19}, 120_000),
		x.by(alone, wanbridge{}, 120_000),
	}, targets: []target{
		atLeast(0.9, "rate, × that of the link alone", over(ours, alone, rate)),
		atMost(512, "peak memory, MiB", of(ours, memory)),
	}}
}
