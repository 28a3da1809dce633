package main

import (
	"fmt"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// RabbitMQ grants an AMQP 1.0 sender little credit, which limits whoever publishes across a long line. So
// each contender also runs beside the destination, where it is the one that grants credit across the line.
const pullingShovel = defaultShovel + ", at the destination"

func farAMQP10() workload {
	x := transfer{shape: wan.Shape{RTT: 300 * ms}, stock: stock{size: kib}, warmUp: 4000 * ms, span: 3500 * ms}
	fixed := x
	fixed.warmUp = 1500 * ms
	return workload{name: "amqp10-wan", title: "1 KiB, AMQP 1.0 at both ends, 300 ms", entries: []entry{
		x.by(pulling, wanbridge10{wanbridge{pull: true}}, 100_000),
		fixed.by(ours, wanbridge10{}, 20_000),
		fixed.by(defaultShovel, shovel10{}, 20_000),
		fixed.by(pullingShovel, shovel10{pull: true}, 25_000),
	}, targets: []target{
		atLeast(2, "rate beside the destination, × the better Shovel", func(r results) float64 { return r.get(pulling, rate) / r.bestShovel() }),
	}}
}

func nearAMQP10() workload {
	x := transfer{stock: stock{size: kib}, warmUp: 1000 * ms, span: 3000 * ms}
	return workload{name: "amqp10-lan", title: "1 KiB, AMQP 1.0 at both ends, no delay", entries: []entry{
		x.by(ours, wanbridge10{}, 70_000),
		x.by(defaultShovel, shovel10{}, 70_000),
	}, targets: []target{atLeast(1, "rate, × Shovel", of(ours, ratio))}}
}

// wanbridge10 reads and writes over AMQP 1.0.
type wanbridge10 struct{ wanbridge }

func (w wanbridge10) start(t *trial) {
	runAt := "source"
	if w.pull {
		runAt = "destination"
	}
	w.run(t, fmt.Sprintf("  - {name: %s, from: {cluster: eu, queue: %s, protocol: amqp10}, to: {cluster: us, queue: %s, protocol: amqp10}, run_at: %s}\n",
		t.link, sourceName, destinationName, runAt))
}

// shovel10 is the Shovel plugin with amqp10 at both ends, and its default prefetch of 1000.
type shovel10 struct {
	plainSource
	pull bool // it runs on the destination's node
}

func (s shovel10) start(t *trial) {
	home, from, to := t.from, t.from.Node.AMQP, t.line.Route(t.to.Node.AMQP)
	if s.pull {
		home, from, to = t.to, t.line.Route(t.from.Node.AMQP), t.to.Node.AMQP
	}
	uri := func(address string, v *lab.VHost) string {
		return fmt.Sprintf("amqp://%s:%s@%s?hostname=vhost:%s", lab.User, lab.Password, address, v.Name)
	}
	home.Put("parameters/shovel", t.link, lab.Object{"value": lab.Object{
		"src-protocol": "amqp10", "src-uri": uri(from, t.from), "src-address": "/queues/" + sourceName,
		"dest-protocol": "amqp10", "dest-uri": uri(to, t.to), "dest-address": "/queues/" + destinationName,
		"ack-mode": "on-confirm",
	}})
	t.Cleanup(func() { home.Delete("parameters/shovel", t.link) })
}
