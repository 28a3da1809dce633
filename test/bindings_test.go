package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// managed describes a cluster with its management API.
func managed(v *lab.VHost) string {
	return fmt.Sprintf("{uri: %q, management: %q}", v.URI(), v.Node.ManagementURL())
}

func unmanaged(v *lab.VHost) string { return fmt.Sprintf("{uri: %q}", v.URI()) }

// boundKeys lists the keys of the bindings that lead from an exchange, in order.
func boundKeys(t *testing.T, v *lab.VHost) (keys []string) {
	t.Helper()
	var bindings []struct {
		Key         string `json:"routing_key"`
		Destination string `json:"destination"`
	}
	v.Node.Get(t, v.Path("exchanges", "events")+"/bindings/source?columns=routing_key,destination", &bindings)
	for _, b := range bindings {
		if strings.HasPrefix(b.Destination, "wanbridge.") || strings.HasPrefix(b.Destination, "federation: ") {
			keys = append(keys, b.Key)
		}
	}
	slices.Sort(keys)
	return keys
}

// boundExactly checks that links are bound to the exchange "events" for these keys, given in order, and no others.
func boundExactly(t *testing.T, v *lab.VHost, want ...string) func() error {
	return func() error {
		if got := boundKeys(t, v); !slices.Equal(got, want) {
			return fmt.Errorf("it is bound for %.200s, want %q", fmt.Sprintf("%q", got), want)
		}
		return nil
	}
}

// waitBound waits until links bind the exchange "events" for exactly these keys.
func waitBound(t *testing.T, v *lab.VHost, want ...string) {
	t.Helper()
	lab.Until(t, "the links' bindings", boundExactly(t, v, want...))
}

func bindingsSites(t *testing.T, source *lab.Node) (eu, us *lab.VHost) {
	eu, us = source.VHost(t), usNode.VHost(t)
	eu.Exchange("events", "topic")
	us.Exchange("events", "topic")
	us.Queue("in", lab.Classic)
	return eu, us
}

func bindingsFile(eu, us, bindings, more string) string {
	return fmt.Sprintf("clusters: {eu: %s, us: %s}\nlinks:\n"+
		"  - {name: events, from: {cluster: eu, exchange: events, bindings: %s}, to: {cluster: us, exchange: events}, %s}\n", eu, us, bindings, more)
}

func waitNotice(s *sidecar.Sidecar, link, text string) bridge.LinkStatus {
	return s.WaitLink(link, "a notice of "+text, func(l bridge.LinkStatus) bool {
		return slices.ContainsFunc(l.Notices, func(n bridge.Notice) bool { return strings.Contains(n.Text, text) })
	})
}

func waitDrained(s *sidecar.Sidecar) {
	s.WaitLink("events", "drained", func(l bridge.LinkStatus) bool { return strings.HasPrefix(l.Reason, "drained") })
}

func TestChangedBindingsAreUnboundWithoutAGap(t *testing.T) {
	t.Parallel()
	eu, us := bindingsSites(t, euNode)
	us.Bind("in", "events", "#")
	file := func(bindings, more string) string { return bindingsFile(unmanaged(eu), unmanaged(us), bindings, more) }
	// The client library orders a nested table anew each time, and writes a long frame in pieces.
	nested := fmt.Sprintf(`{key: nested, arguments: {table: {a: 1, b: 2.0, c: x, d: [true]}, long: %s}}`, strings.Repeat("x", 10000))
	s := sidecar.Start(t, file(`[order.*, old, `+nested+`]`, ""))
	s.WaitRunning()
	lab.Throughout(t, 4*time.Second, boundExactly(t, eu, "nested", "old", "order.*"))

	ledger := lab.NewLedger()
	stop := eu.Flow(ledger, lab.Traffic{Exchange: "events", Key: "order.new", Count: lab.Forever, Rate: 300})
	s.Reload(file(`[order.#]`, ""))
	waitBound(t, eu, "order.#")

	s.Stop()
	s.Rewrite(file(`["*.new"]`, ""))
	s.Restart()
	waitBound(t, eu, "*.new")
	stop()
	eu.WaitDepth("wanbridge.events.bindings", 1)

	s.Kill()
	s.Rewrite(file(`[other]`, "draining: true"))
	s.Restart()
	waitDrained(s)
	lab.Must(t, boundExactly(t, eu)())
	us.Receive("in", ledger)
	ledger.WantInOrder(t)
}

func TestDeletedBindingIsBoundAgainAndReported(t *testing.T) {
	t.Parallel()
	eu, us := bindingsSites(t, euNode)
	// The API shows the second in a way that cannot be told from a void value, which is no loss.
	s := sidecar.Start(t, bindingsFile(managed(eu), unmanaged(us), `[a, {key: b, arguments: {k: undefined}}]`, ""))
	s.WaitRunning()
	unbind := func() {
		lab.Must(t, eu.Do(func(ch *amqp.Channel) error { return ch.QueueUnbind("wanbridge.events", "a", "events", nil) }))
	}
	for _, deletion := range []func(){unbind, func() { s.Stop(); unbind(); s.Restart() }} {
		deletion()
		if link := waitNotice(s, "events", `1 of the buffer's bindings had been deleted, such as that for key "a"`); link.Gaps != 1 {
			t.Errorf("%d gaps, want 1", link.Gaps)
		}
		lab.Must(t, boundExactly(t, eu, "a", "b")())
	}
}

func TestDeletedSourceExchangeIsReportedAndBoundOnItsReturn(t *testing.T) {
	t.Parallel()
	eu, us := bindingsSites(t, euNode)
	s := sidecar.Start(t, bindingsFile(unmanaged(eu), unmanaged(us), `[a, b]`, ""))
	s.WaitRunning()
	eu.Delete("exchanges", "events")
	s.WaitState("events", "down")
	waitNotice(s, "events", `possible gap: the exchange "events" was deleted`)
	eu.Exchange("events", "topic")
	s.WaitRunning()
	lab.Must(t, boundExactly(t, eu, "a", "b")())
}

func TestRefusedBindingAndRecordLeaveTheRestBound(t *testing.T) {
	t.Parallel()
	eu, us := bindingsSites(t, euNode)
	user := euNode.AddUser(t, "secret", "")
	eu.Permit(user, `^wanbridge\.`, `^wanbridge\.`, `^wanbridge\.|^events$`) // no amq.default, so no record
	eu.Put("topic-permissions", user, lab.Object{"exchange": "events", "read": "^open", "write": ""})
	source := fmt.Sprintf("{uri: %q}", strings.Replace(eu.URI(), "guest:guest", user+":secret", 1))
	s := sidecar.Start(t, bindingsFile(source, unmanaged(us), `[open.a, closed, open.b]`, ""))
	if link := s.WaitState("events", "blocked"); !strings.Contains(link.Reason, `1 of 3 refused: key "closed"`) || link.Remedy == "" {
		t.Errorf("reason %q, remedy %q", link.Reason, link.Remedy)
	}
	lab.Must(t, boundExactly(t, eu, "open.a", "open.b")())
	waitNotice(s, "events", "the bindings cannot be recorded")

	s.Reload(bindingsFile(source, unmanaged(us), `[open.a, open.b]`, "draining: true"))
	waitDrained(s)
	lab.Must(t, boundExactly(t, eu)())
}

func TestSourceAlarmStopsNeitherBindingNorDraining(t *testing.T) {
	t.Parallel()
	node := spares.Take(t, 1)[0]
	eu, us := bindingsSites(t, node)
	file := func(bindings, more string) string { return bindingsFile(unmanaged(eu), unmanaged(us), bindings, more) }
	s := sidecar.Start(t, file(`[a]`, ""))
	s.WaitRunning()
	node.Alarm(t, lab.Memory)
	s.Reload(file(`[b]`, ""))
	waitBound(t, eu, "b")
	waitNotice(s, "events", "the broker has an alarm")
	s.Reload(file(`[b]`, "draining: true"))
	waitDrained(s)
	lab.Must(t, boundExactly(t, eu)())
}

func TestOnlyOneReplicaBinds(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"ordered: true", "ordered: false"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			eu, us := bindingsSites(t, euNode)
			old := sidecar.Start(t, bindingsFile(unmanaged(eu), unmanaged(us), `[old]`, setting))
			old.WaitRunning()
			next := sidecar.Start(t, bindingsFile(unmanaged(eu), unmanaged(us), `[new]`, setting))
			next.WaitLink("events", "up", func(l bridge.LinkStatus) bool { return l.State == "standby" || l.State == "running" })
			lab.Throughout(t, time.Second, boundExactly(t, eu, "old"))
			old.Stop()
			waitBound(t, eu, "new")
		})
	}
}
