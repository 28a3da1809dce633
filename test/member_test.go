package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

func TestReloadLetsAMemberWhoseExchangeHasGoneDrain(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Exchange("events", "topic")
	d.us.Queue("in", nil)
	line := wan.New(t, wan.Shape{})
	d.usAccess = fmt.Sprintf("uri: %q", line.URI(d.us))
	const link = "name: all, from: {cluster: eu, exchange_pattern: ^events, bindings: ['#']}, to: {cluster: us, queue: in}, stall_timeout: 3s"
	s := sidecar.Start(t, d.file(link))
	lab.Until(t, "the link", patternSources(s, "events"))
	s.WaitRunning()

	line.Cut()
	ledger := lab.NewLedger()
	d.eu.Publish(ledger, lab.Traffic{Exchange: "events", Key: "k", Count: 100})
	d.eu.Delete("exchanges", "events")
	d.eu.Exchange("events2", "topic") // shows that the changed pattern has been listed
	s.Reload(d.file(strings.Replace(link, "^events", "^(events|more)", 1)))
	d.eu.Exchange("more", "topic")
	lab.Until(t, "the new listing", patternSources(s, "events", "events2", "more"))
	line.Heal()
	d.us.Receive("in", ledger)
	ledger.WantInOrder(t)

	d.eu.Delete("exchanges", "events2")
	d.eu.Delete("exchanges", "more")
	d.wantObjects(d.eu, "queues")
	d.wantObjects(d.eu, "exchanges")
}

func TestFormerMembersLeaveOnlyMessagesAndPauses(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	queues := []string{"q-1", "q-2", "q-3", "q-parked", "q-paused"}
	for _, queue := range queues {
		d.eu.Queue(queue, lab.Classic)
	}
	d.us.Queue("in", nil)
	s := sidecar.Start(t, d.file("name: all, from: {cluster: eu, queue_pattern: ^q-}, to: {cluster: us, queue: in}, max_hops: 1, stall_timeout: 3s"))
	lab.Until(t, "the links", patternSources(s, queues...))
	s.WaitRunning()
	names := map[string]string{}
	for _, link := range s.Status().Links {
		names[link.From.Name] = link.Name
	}
	parked, pause := "wanbridge."+names["q-parked"]+".parked", "wanbridge."+names["q-paused"]+".pause"
	d.eu.Post("", "q-parked", overHopLimit)
	d.eu.WaitDepth(parked, 1)
	wantSuccess(t, s.Run("pause", names["q-paused"]))
	s.WaitState(names["q-paused"], "paused")

	for _, queue := range queues {
		d.eu.Delete("queues", queue)
	}
	s.WaitLink("all", "no match left", func(l bridge.LinkStatus) bool { return l.Reason == "nothing matches yet" })
	lab.Until(t, "the empty queues to go", func() error {
		var left []struct{ Name string }
		d.eu.Node.Get(t, "queues/"+d.eu.Name+"?disable_stats=true", &left)
		if slices.ContainsFunc(left, func(q struct{ Name string }) bool {
			return !strings.Contains(q.Name, "q-pa") && !ofTheProcess(q.Name)
		}) {
			return fmt.Errorf("there are %v", left)
		}
		return nil
	})
	d.eu.WaitDepth(parked, 1)
	if d.eu.Depth(pause) == 0 {
		t.Error("the pause has gone")
	}
}
