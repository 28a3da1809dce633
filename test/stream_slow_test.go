//go:build slow

package test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/streams"
)

// Every node advertises an address where nothing listens, and only the balancer is in the file.
func TestSlowStreamIsCopiedBehindABalancerThroughTheLossOfItsLeader(t *testing.T) {
	nodes := lab.Start(t, lab.Spec{Name: "trio", Size: 3, Config: "stream.advertised_host = 127.0.0.2"})
	trio, eu, ledger := nodes[0].VHost(t), euNode.VHost(t), lab.NewLedger()
	var amqpPorts, streamPorts []string
	for _, node := range nodes {
		amqpPorts, streamPorts = append(amqpPorts, node.AMQP), append(streamPorts, node.Stream)
	}
	client := streams.Connect(t, eu)
	client.Create("audit")
	trio.Queue("single", lab.Object{"x-queue-type": "stream", "x-initial-cluster-size": int64(1)})
	// The chain passes through a stream with three replicas, and one that only a single node holds.
	car := sidecar.Start(t, fmt.Sprintf(`
clusters: {eu: {%s}, trio: {%s}}
defaults: {reconnect_delay: 500ms, max_hops: 8}
links:
  - {name: out, from: {cluster: eu, stream: audit}, to: {cluster: trio, stream: wide}}
  - {name: across, from: {cluster: trio, stream: wide}, to: {cluster: trio, stream: single}}
  - {name: back, from: {cluster: trio, stream: single}, to: {cluster: eu, stream: copy}}
`, streamAccess(eu.URI(), eu.StreamURI()), streamAccess(trio.URIAt(lab.HAProxy(t, amqpPorts...)), trio.StreamURIAt(lab.HAProxy(t, streamPorts...)))))

	stop := eu.Flow(ledger, lab.Traffic{Key: "audit", Count: lab.Forever, Rate: 1000})
	streamWaitForwarded(car, "back", 1000)
	var wide struct{ Leader string }
	lab.Eventually(t, "the leader to be listed", func() bool {
		nodes[0].Get(t, trio.Path("queues", "wide"), &wide)
		return wide.Leader != ""
	})
	leader := nodes[slices.IndexFunc(nodes, func(n *lab.Node) bool { return n.ErlangName == wide.Leader })]
	leader.Kill(t)
	streamWaitForwarded(car, "out", int64(ledger.Sent())+1000)
	leader.Restart(t)
	stop()
	streamWantExactly(t, client, "copy", ledger)
}
