package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const file = `clusters:
  eu: {%s}
  us: {%s}
relay_tls: {ca_file: %q, cert_file: %q, key_file: %q}
links:
  - name: payments
    from: {cluster: eu, queue: payments}
    to: {cluster: us, queue: payments}
  - name: orders
    from: {cluster: eu, exchange: orders, bindings: ["#"]}
    to: {cluster: us, queue: orders}
    run_at: destination
  - name: jobs
    from: {cluster: eu, queue: jobs}
    to: {cluster: us, queue: jobs}
  - name: audit
    from: {cluster: eu, stream: audit}
    to: {cluster: us, stream: audit}
`

var usualLine = wan.Shape{RTT: 60 * time.Millisecond}

// world is two brokers, the line between them, two replicas at eu and one sidecar at us.
type world struct {
	t        lab.T
	random   *rand.Rand
	eu, us   *lab.VHost
	line     *wan.Line
	sidecars []*sidecar.Sidecar
	files    [2]string // the one that is running, and the other: one of them has a relay
	links    []*link
	unfit    *lab.Ledger // messages that payments must park
}

// link is a link of the file. Its destination has its name.
type link struct {
	name    string
	percent int // of all messages
	traffic lab.Traffic
	promise func(*lab.Ledger, lab.T)
	ledger  *lab.Ledger
	rounds  []int // the first number of each
}

func (l *link) target(total int) int { return total * l.percent / 100 }

func newWorld(t lab.T, random *rand.Rand) *world {
	nodes := lab.Start(t, lab.Spec{Name: "eu"}, lab.Spec{Name: "us"})
	w := &world{t: t, random: random, eu: nodes[0].VHost(t), us: nodes[1].VHost(t), line: wan.New(t, usualLine), unfit: lab.NewLedger()}
	w.links = []*link{
		{name: "payments", percent: 35, traffic: lab.Traffic{Key: "payments"}, promise: (*lab.Ledger).WantInOrder},
		{name: "orders", percent: 30, traffic: lab.Traffic{Exchange: "orders", Key: "order"}, promise: (*lab.Ledger).WantInOrder},
		{name: "jobs", percent: 10, traffic: lab.Traffic{Key: "jobs"}, promise: (*lab.Ledger).WantAll}, // is nacked, which may reorder
		{name: "audit", percent: 25, traffic: lab.Traffic{Key: "audit"}, promise: (*lab.Ledger).WantExactlyOnce},
	}
	for _, l := range w.links {
		l.ledger, l.traffic.Size = lab.NewLedger(), 200
	}
	w.eu.Exchange("orders", "topic")
	w.eu.Queue("payments", lab.Quorum)
	w.eu.Queue("jobs", lab.Quorum)
	w.eu.Queue("audit", lab.Stream)
	for _, queue := range []string{"payments", "orders", "jobs"} {
		w.us.Queue(queue, lab.Quorum)
	}

	pki, listen := lab.NewPKI(t), lab.FreeAddress()
	keys, eu, us := pki.Issue(t, lab.Certificate{Name: "site"}), w.line.Cluster(w.eu), w.line.Cluster(w.us)
	for i, relay := range []string{"", fmt.Sprintf(", relay: {address: %q, listen: %q}", w.line.Route(listen), listen)} {
		w.files[i] = fmt.Sprintf(file, eu, us+relay, pki.CAFile, keys.CertFile, keys.KeyFile)
	}
	for _, site := range []string{"eu", "eu", "us"} {
		w.sidecars = append(w.sidecars, sidecar.Start(t, w.files[0], "--site", site))
	}
	for _, l := range w.links {
		lab.Until(t, "link "+l.name+" to run", func() error { return w.caughtUp(l) })
	}
	return w
}

// caughtUp returns nil if some sidecar runs the link, and has just seen that there is nothing to move.
func (w *world) caughtUp(l *link) error {
	var states []error
	for _, s := range w.sidecars {
		status := s.Link(l.name)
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
