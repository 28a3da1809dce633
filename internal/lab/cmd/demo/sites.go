package main

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const file = `clusters:
  eu: {%s}
  us: {%s}
defaults:
  reconnect_delay: 1s
links:
  - name: orders-west
    from: {cluster: eu, exchange: orders, bindings: ["#"]}
    to: {cluster: us, exchange: orders}
  - name: orders-east
    from: {cluster: us, exchange: orders, bindings: ["#"]}
    to: {cluster: eu, exchange: orders}
  - name: payments
    from: {cluster: eu, queue: payments.out}
    to: {cluster: us, queue: payments.in}
  - name: audit
    from: {cluster: eu, stream: audit}
    to: {cluster: us, stream: audit}
`

type demo struct {
	t          lab.T
	eu, us     *lab.VHost
	line       *wan.Line
	atEU, atUS *sidecar.Sidecar
	flows      []*flow
	inboxes    []*inbox
}

// flow is an application that publishes, and the link that carries its messages.
type flow struct {
	link    string
	sidecar *sidecar.Sidecar
	from    *lab.VHost
	traffic lab.Traffic
	ledger  *lab.Ledger
	stop    func()
}

// inbox is an application that consumes.
type inbox struct {
	at      *lab.VHost
	queue   string
	ledgers map[string]*lab.Ledger
	stop    func()
}

func start(t lab.T) *demo {
	euNode, usNode := lab.Sites(t)
	d := &demo{t: t, eu: euNode.VHost(t), us: usNode.VHost(t), line: wan.New(t, wan.Shape{RTT: 100 * time.Millisecond})}
	for _, site := range []*lab.VHost{d.eu, d.us} {
		site.Exchange("orders", "topic")
		site.Queue("orders.all", lab.Classic)
		site.Bind("orders.all", "orders", "#")
	}
	d.eu.Queue("payments.out", lab.Quorum)
	d.us.Queue("payments.in", lab.Quorum)
	d.eu.Queue("audit", lab.Stream)

	config := sidecar.WriteConfig(t, fmt.Sprintf(file, d.line.Cluster(d.eu), d.line.Cluster(d.us)))
	d.atEU, d.atUS = sidecar.StartFile(t, config, "--site", "eu"), sidecar.StartFile(t, config, "--site", "us")
	d.atEU.WaitRunning()
	d.atUS.WaitRunning()

	west, east, payments, audit := lab.NewLedger(), lab.NewLedger(), lab.NewLedger(), lab.NewLedger()
	d.flows = []*flow{
		{link: "orders-west", sidecar: d.atEU, from: d.eu, ledger: west, traffic: lab.Traffic{Exchange: "orders", Key: "order.eu", Rate: 60}},
		{link: "orders-east", sidecar: d.atUS, from: d.us, ledger: east, traffic: lab.Traffic{Exchange: "orders", Key: "order.us", Rate: 40}},
		{link: "payments", sidecar: d.atEU, from: d.eu, ledger: payments, traffic: lab.Traffic{Key: "payments.out", Rate: 20}},
		{link: "audit", sidecar: d.atEU, from: d.eu, ledger: audit, traffic: lab.Traffic{Key: "audit", Rate: 100}},
	}
	d.inboxes = []*inbox{
		{at: d.eu, queue: "orders.all", ledgers: map[string]*lab.Ledger{"orders from eu": west.Copy(), "orders from us": east}},
		{at: d.us, queue: "orders.all", ledgers: map[string]*lab.Ledger{"orders from eu": west, "orders from us": east.Copy()}},
		{at: d.us, queue: "payments.in", ledgers: map[string]*lab.Ledger{"payments": payments}},
		{at: d.us, queue: "audit", ledgers: map[string]*lab.Ledger{"audit": audit}},
	}
	for _, in := range d.inboxes {
		in.stop = in.at.Collect(in.queue, slices.Collect(maps.Values(in.ledgers))...)
	}
	return d
}

func (d *demo) startTraffic() {
	for _, f := range d.flows {
		f.traffic.Size = 500
		f.stop = f.from.Flow(f.ledger, f.traffic)
	}
}

// settle stops the traffic, and waits until all of it has crossed and been confirmed.
func (d *demo) settle() {
	for _, f := range d.flows {
		f.stop()
	}
	for _, f := range d.flows {
		lab.Until(d.t, "the messages of "+f.link, func() error {
			if f.ledger.Missing() > 0 {
				return fmt.Errorf("%v", f.ledger)
			}
			return nil
		})
		f.sidecar.WaitIdle(f.link)
	}
}
