//go:build amqp10

package amqp10

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/proton"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// The links of most tests. All have the name "l".
const (
	outbound = "{name: l, from: {cluster: eu, queue: out}, to: {cluster: far, address: in}}"
	inbound  = "{name: l, from: {cluster: far, address: out}, to: {cluster: eu, queue: in}}"
)

// sites is a vhost with the queues "in" and "out", and across a line a broker that is not RabbitMQ.
type sites struct {
	t      *testing.T
	eu     *lab.VHost
	line   *wan.Line
	server string
}

func newSites(t *testing.T, server string) *sites {
	t.Helper()
	s := &sites{t: t, eu: euNode.VHost(t), line: wan.New(t, wan.Shape{RTT: 10 * time.Millisecond}), server: server}
	s.eu.Queue("in", lab.Classic)
	s.eu.Queue("out", lab.Classic)
	return s
}

func (s *sites) far(queue string) proton.Node { return proton.Node{Server: s.server, Address: queue} }

func (s *sites) start(links ...string) *sidecar.Sidecar {
	s.t.Helper()
	return sidecar.Start(s.t, fmt.Sprintf("clusters:\n  eu: {uri: %q}\n  far: {protocol: amqp10, uri: \"amqp://%s\"}\nlinks: [%s]\n",
		s.eu.URI(), s.line.Route(s.server), strings.Join(links, ", ")), "--site", "eu")
}

// narrow makes the line slow enough for a fault to land among messages that are on their way.
func (s *sites) narrow() {
	s.line.Reshape(wan.Shape{RTT: 20 * time.Millisecond, Bandwidth: 4 * wan.Mbit})
}

// overAMQP10 makes a link's end at eu speak AMQP 1.0.
func overAMQP10(link string) string {
	return strings.Replace(link, "cluster: eu,", "cluster: eu, protocol: amqp10,", 1)
}

func withKeys(link, keys string) string { return strings.TrimSuffix(link, "}") + ", " + keys + "}" }

func waitForwarded(running *sidecar.Sidecar, count int) {
	running.WaitLink("l", fmt.Sprint(count, " forwarded"), func(l bridge.LinkStatus) bool { return l.ForwardedMessages >= int64(count) })
}

// wantCrossed checks that messages arrived with every value and type that they were sent with. Only the
// link and the brokers may have added to them.
func wantCrossed(t *testing.T, got, sent []proton.Message) {
	t.Helper()
	if len(got) != len(sent) {
		t.Fatalf("%d of %d messages arrived", len(got), len(sent))
	}
	added := []string{
		"header.first-acquirer", "header.delivery-count", "delivery-annotations.x-opt-lock-token",
		"annotations.x-wanbridge-hops", "annotations.x-exchange", "annotations.x-routing-key",
		"annotations.x-opt-sequence-number", "annotations.x-opt-enqueued-time", "annotations.x-opt-locked-until",
	}
	for n := range sent {
		values := maps.Clone(got[n].Values)
		if values["header.ttl"] != "" { // which the link counts down
			values["header.ttl"] = sent[n].Values["header.ttl"]
		}
		wantValues(t, n, values, sent[n].Values, added...)
		if values["annotations.x-wanbridge-hops"] == "" {
			t.Errorf("message %d has no hops", n)
		}
	}
}

// everyType returns random messages, without those whose id is too long for Service Bus.
func everyType(t *testing.T) []proton.Message {
	return slices.DeleteFunc(proton.Generate(t, *firstSeed, *cases, false), func(m proton.Message) bool {
		return len(m.Values["properties.message-id"]) > 128
	})
}
