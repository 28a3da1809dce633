//go:build versions

package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

func TestVersionsOldestAndNewestAreLinked(t *testing.T) {
	nodes := lab.Start(t, lab.Spec{Name: "old", Version: "3.10.8"}, lab.Spec{Name: "new", Version: "4.2.5"})
	oldest, newest := nodes[0], nodes[1]
	if got := string(oldest.Version(t) + " " + newest.Version(t)); !strings.HasPrefix(got, "3.10.8 4.2.5") {
		t.Fatalf("the nodes are %s", got)
	}

	for name, ends := range map[string][2]*lab.Node{"upward": {oldest, newest}, "downward": {newest, oldest}} {
		t.Run("resets "+name, func(t *testing.T) {
			t.Parallel()
			s := sitesOn(t, atDestination, ends[0], ends[1])
			s.eu.Exchange("events", "topic")
			surviveResets(t, s, copyLink, noise("events", "order", 100))
		})
	}

	t.Run("rename", func(t *testing.T) {
		t.Parallel()
		renameAndBackUnderTraffic(t, sitesOn(t, atSource, oldest, newest))
	})

	t.Run("both ways", func(t *testing.T) {
		t.Parallel()
		a, b, line := oldest.VHost(t), newest.VHost(t), wan.New(t, wan.Shape{})
		for _, v := range []*lab.VHost{a, b} {
			v.Exchange("events", "topic")
			v.Queue("in", lab.Quorum)
			v.Bind("in", "events", "#")
		}
		a.Queue("audit", lab.Stream)
		running := sidecar.Start(t, fmt.Sprintf(`
clusters: {old: {%s}, new: {%s}}
links:
  - {name: up, from: {cluster: old, exchange: events, bindings: ["#"]}, to: {cluster: new, exchange: events}}
  - {name: down, from: {cluster: new, exchange: events, bindings: ["#"]}, to: {cluster: old, exchange: events}}
  - {name: audit, from: {cluster: old, stream: audit}, to: {cluster: new, stream: audit}}`, line.Cluster(a), line.Cluster(b)))
		running.WaitRunning()

		fromA, fromB, audit := lab.NewLedger(), lab.NewLedger(), lab.NewLedger()
		a.Publish(fromA, lab.Traffic{Exchange: "events", Count: 1000})
		b.Publish(fromB, lab.Traffic{Exchange: "events", Count: 1000})
		a.Send(audit, "audit", 1000)
		running.WaitMetric(2000, "wanbridge_dropped_messages_total") // the echoes
		b.Receive("audit", audit)
		audit.WantExactlyOnce(t)
		for _, v := range []*lab.VHost{a, b} {
			first, second := fromA.Copy(), fromB.Copy()
			v.Receive("in", first, second)
			first.WantExactlyOnce(t)
			second.WantExactlyOnce(t)
		}
	})
}
