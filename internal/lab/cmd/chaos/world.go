package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

var usualLine = wan.Shape{RTT: 60 * time.Millisecond}

// world is two brokers, the line between them, and the sidecars.
type world struct {
	t      lab.T
	random *rand.Rand
	eu, us *lab.VHost
	line   *wan.Line

	// Two replicas at eu and one sidecar at us share a file.
	shared  *file
	sharers []*sidecar.Sidecar
	relays  []*relay // of us, behind a load balancer
	// One more sidecar at eu takes the faults that come in bursts. Those may reorder all the links of a
	// process, and would hide any other reordering.
	loneFile *file
	lone     *sidecar.Sidecar

	links []*link
	unfit *lab.Ledger // messages that payments must park
}

func newWorld(t lab.T, random *rand.Rand, build sidecar.Build) *world {
	nodes := lab.Start(t, lab.Spec{Name: "eu"}, lab.Spec{Name: "us"})
	w := &world{t: t, random: random, eu: nodes[0].VHost(t), us: nodes[1].VHost(t), line: wan.New(t, usualLine), unfit: lab.NewLedger()}
	eu, us := w.line.Cluster(w.eu), w.line.Cluster(w.us)
	w.shared = &file{eu: eu, us: us, links: sharedLinks(), relayed: true}
	if build == sidecar.Released || !w.eu.Node.Version(t).AtLeast(4) {
		w.shared.links = slices.DeleteFunc(w.shared.links, func(l *link) bool { return l.amqp10 })
	}
	w.startRelays(build)
	w.loneFile = &file{eu: eu, us: us, links: loneLinks()}
	w.links = slices.Concat(w.shared.links, w.loneFile.links)
	for _, l := range w.links {
		l.ledger, l.traffic.Size = lab.NewLedger(), 200
	}
	w.declare()

	for _, site := range []string{"eu", "eu", "us"} {
		w.sharers = append(w.sharers, build.Start(t, w.shared.String(), "--site", site))
	}
	w.lone = build.Start(t, w.loneFile.String(), "--site", "eu")
	for _, l := range w.links {
		lab.Until(t, "link "+l.name()+" to run", func() error { return w.caughtUp(l) })
	}
	return w
}

func sharedLinks() []*link {
	return []*link{{
		queue: "payments", keys: "from: {cluster: eu, queue: payments}, to: {cluster: us, queue: payments}",
		percent: 20, traffic: lab.Traffic{Key: "payments"}, promise: (*lab.Ledger).WantInOrder,
	}, {
		queue: "orders", keys: `from: {cluster: eu, exchange: orders, bindings: ["#"]}, to: {cluster: us, queue: orders}, run_at: destination`,
		percent: 25, traffic: lab.Traffic{Exchange: "orders", Key: "order"}, promise: (*lab.Ledger).WantInOrder,
	}, {
		queue: "jobs", keys: "from: {cluster: eu, queue: jobs}, to: {cluster: us, queue: jobs}",
		percent: 10, traffic: lab.Traffic{Key: "jobs"}, promise: (*lab.Ledger).WantAll, // is nacked, which may reorder
	}, {
		queue: "audit", keys: "from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}",
		percent: 20, traffic: lab.Traffic{Key: "audit"}, promise: (*lab.Ledger).WantExactlyOnce,
	}, {
		queue: "invoices", keys: "from: {cluster: eu, queue: invoices, protocol: amqp10}, to: {cluster: us, queue: invoices, protocol: amqp10}",
		percent: 10, traffic: lab.Traffic{Key: "invoices"}, promise: (*lab.Ledger).WantInOrder, amqp10: true,
	}}
}

func loneLinks() []*link {
	return []*link{{
		queue: "refunds", keys: "from: {cluster: eu, queue: refunds}, to: {cluster: us, queue: refunds}",
		percent: 10, traffic: lab.Traffic{Key: "refunds"}, promise: (*lab.Ledger).WantAll,
	}, {
		queue: "events", keys: `from: {cluster: eu, exchange: events, bindings: ["#"]}, to: {cluster: us, exchange: events}`,
		percent: 5, traffic: lab.Traffic{Exchange: "events", Key: "event"}, promise: (*lab.Ledger).WantAll,
	}}
}

// declare makes what the applications own. The quorum queues keep the broker's default delivery limit.
func (w *world) declare() {
	for _, queue := range []string{"payments", "jobs", "refunds", "invoices"} {
		w.eu.Queue(queue, lab.Quorum)
	}
	w.eu.Queue("audit", lab.Stream)
	w.eu.Exchange("orders", "topic")
	w.eu.Exchange("events", "topic")
	for _, queue := range []string{"payments", "orders", "jobs", "refunds", "events", "invoices"} {
		w.us.Queue(queue, lab.Quorum)
	}
	w.subscribe()
}

// subscribe does what the application that reads events at us does when it starts.
func (w *world) subscribe() {
	w.us.Exchange("events", "topic")
	w.us.Bind("events", "events", "#")
}

// link finds a link by its first name.
func (w *world) link(queue string) *link {
	return w.links[slices.IndexFunc(w.links, func(l *link) bool { return l.queue == queue })]
}

func (w *world) sidecars() []*sidecar.Sidecar { return append(slices.Clone(w.sharers), w.lone) }

// caughtUp returns nil if some sidecar runs the link, and has just seen that there is nothing to move.
func (w *world) caughtUp(l *link) error {
	var states []error
	for _, s := range w.sidecars() {
		status := s.Link(l.name())
		if status.State == "running" && status.LagKnown && status.BacklogMessages == 0 {
			return nil
		}
		if status.Name != "" {
			states = append(states, fmt.Errorf("%+v", status))
		}
	}
	return errors.Join(append(states, errors.New("no replica has"))...)
}

// pause waits for a random time.
func (w *world) pause(least, most time.Duration) {
	lab.Pause(w.t, least+time.Duration(w.random.Int64N(int64(most-least))))
}
