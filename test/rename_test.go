package test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

var steadyOrders = lab.Traffic{Exchange: "events", Key: "order", Count: lab.Forever, Rate: 100}

// copyAs is copyLink under another name.
func copyAs(name string) string { return strings.Replace(copyLink, "name: copy", "name: "+name, 1) }

// auditAs is a link like it between other ends.
func auditAs(name string) string {
	return strings.NewReplacer("events", "audit", "queue: in", "queue: audit").Replace(copyAs(name))
}

func someOrders(count int) lab.Traffic {
	return lab.Traffic{Exchange: "events", Key: "order", Count: count}
}

// waitRetired waits until nothing is left under a name but the lease and the record that lead to the new
// one, and until no bindings are being moved.
func waitRetired(t *testing.T, v *lab.VHost, name string) {
	t.Helper()
	left := regexp.MustCompile(`^wanbridge\.` + regexp.QuoteMeta(name) + `(\.(parked|pause|bindings))?$|\.switch`)
	lab.Until(t, "the queues of "+name+" to go", func() error {
		for _, kind := range []string{"queues", "exchanges"} {
			var objects []struct{ Name string }
			v.Node.Get(t, kind+"/"+v.Name+"?disable_stats=true", &objects)
			if i := slices.IndexFunc(objects, func(o struct{ Name string }) bool { return left.MatchString(o.Name) }); i >= 0 {
				return fmt.Errorf("%s is there", objects[i].Name)
			}
		}
		return nil
	})
}

// waitRoutes waits until the bindings at eu, each written as {source destination}, satisfy ok.
func (s *sites) waitRoutes(what string, ok func(has func(string) bool) bool) {
	s.t.Helper()
	lab.Eventually(s.t, what, func() bool {
		var bindings []struct{ Source, Destination string }
		s.eu.Node.Get(s.t, "bindings/"+s.eu.Name, &bindings)
		return ok(func(binding string) bool { return strings.Contains(fmt.Sprint(bindings), binding) })
	})
}

// waitArrived reads a queue at us until it has had all of a ledger.
func (s *sites) waitArrived(queue string, ledger *lab.Ledger) {
	s.t.Helper()
	lab.Until(s.t, "all to arrive", func() error {
		if err := s.us.TryReceive(queue, ledger); err != nil || ledger.Missing() > 0 {
			return fmt.Errorf("%v: %w", ledger, err)
		}
		return nil
	})
}

// wantIntact waits for all of a ledger at us, and wants it once and in order.
func (s *sites) wantIntact(queue string, ledger *lab.Ledger) {
	s.t.Helper()
	s.waitArrived(queue, ledger)
	ledger.WantExactlyOnce(s.t)
	ledger.WantInOrder(s.t)
}

// pauseCopy pauses copyLink, and waits for its consumer to go, which is a moment after the link says paused.
func (s *sites) pauseCopy(running *sidecar.Sidecar) {
	s.t.Helper()
	wantSuccess(s.t, running.Run("pause", "copy"))
	running.WaitState("copy", "paused")
	lab.Eventually(s.t, "the consumer to go", func() bool {
		queue, err := s.eu.Inspect("wanbridge.copy")
		return err == nil && queue.Consumers == 0
	})
}

func wantNoGap(t *testing.T, link bridge.LinkStatus) {
	t.Helper()
	if link.Gaps > 0 {
		t.Errorf("the link reports a gap: %v", link.Notices)
	}
}

func renameSites(t *testing.T) *sites {
	s := newSites(t, atSource)
	s.eu.Exchange("events", "topic")
	s.eu.Exchange("audit", "topic")
	s.us.Queue("in", lab.Classic)
	return s
}

func TestRenameUnderTrafficLosesRepeatsAndReordersNothing(t *testing.T) {
	t.Parallel()
	inEachPlacement(t, renameAndBackUnderTraffic)
}

func renameAndBackUnderTraffic(t *testing.T, s *sites) {
	s.eu.Exchange("events", "topic")
	ledger, running := lab.NewLedger(), s.run(copyLink)
	stop := s.eu.Flow(ledger, steadyOrders)
	waitForwarded(running, "copy", 20)

	running.Reload(s.file(strings.Replace(copyLink, "cluster: us", "cluster: [us]", 1)))
	waitRetired(t, s.eu.VHost, "copy")
	wantNoGap(t, running.Link("copy_eu_us"))
	running.Reload(s.file(copyLink))
	waitRetired(t, s.eu.VHost, "copy_eu_us")
	stop()
	s.wantIntact("in", ledger)
	wantNoGap(t, running.Link("copy"))
	waitBound(t, s.eu.VHost, "#")
}

func TestRenameCarriesTheBacklogThePauseAndParkedMessagesThroughARestart(t *testing.T) {
	t.Parallel()
	s, ledger, parked := renameSites(t), lab.NewLedger(), lab.NewLedger()
	const filter = `filter: 'routing_key != "bad"', on_filtered: park`
	running := s.run(withKeys(copyLink, filter))
	s.eu.Publish(parked, lab.Traffic{Exchange: "events", Key: "bad", Count: 5})
	s.eu.WaitDepth("wanbridge.copy.parked", 5)
	s.pauseCopy(running)
	s.eu.Publish(ledger, someOrders(1000))

	running.Reload(s.file(withKeys(copyAs("orders"), filter)))
	running.WaitState("orders", "paused")
	s.eu.Publish(ledger, someOrders(100))
	s.eu.WaitDepth("wanbridge.orders", 100)
	s.eu.WaitDepth("wanbridge.orders.parked", 5)
	s.eu.WaitDepth("wanbridge.copy.parked", 0)
	running.Stop()
	running.Restart() // with no word of the former name in the file
	running.WaitState("orders", "paused")
	if depth := s.us.Depth("in"); depth > 0 {
		t.Errorf("%d crossed while the link was paused", depth)
	}

	wantSuccess(t, running.Run("resume", "orders"))
	s.wantIntact("in", ledger)
	waitRetired(t, s.eu.VHost, "copy")
	s.eu.TakeParked("orders", parked, 5)
}

func TestRenamesInARowKeepTheBacklogInOrder(t *testing.T) {
	t.Parallel()
	s, ledger := renameSites(t), lab.NewLedger()
	running := s.run(copyLink)
	s.pauseCopy(running)
	for _, name := range []string{"second", "third", "copy"} {
		s.eu.Publish(ledger, someOrders(100))
		running.Reload(s.file(copyAs(name)))
		running.WaitState(name, "paused")
	}
	stop := s.eu.Flow(ledger, steadyOrders)
	wantSuccess(t, running.Run("resume", "copy"))
	waitRetired(t, s.eu.VHost, "third")
	waitRetired(t, s.eu.VHost, "second")
	stop()
	s.wantIntact("in", ledger)
}

func TestAChangeOfKindDeliversTheBufferFirst(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*sidecar.Sidecar, string){
		"copy":  func(running *sidecar.Sidecar, file string) { running.Stop(); running.Rewrite(file); running.Restart() },
		"other": (*sidecar.Sidecar).Reload,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ledger := renameSites(t), lab.NewLedger()
			s.eu.Queue("out", lab.Classic)
			running := s.run(copyLink)
			s.pauseCopy(running)
			s.eu.Publish(ledger, someOrders(1000))
			s.eu.Send(ledger, "out", 100)

			edit(running, s.file(strings.Replace(moveLink, "move", name, 1)))
			running.WaitState(name, "paused")
			waitBound(t, s.eu.VHost)
			wantSuccess(t, running.Run("resume", name))
			s.wantIntact("in", ledger)
			if _, err := s.eu.Inspect("wanbridge.copy"); err == nil {
				t.Error("the buffer is still there")
			}

			running.Reload(s.file(copyAs(name)))
			waitBound(t, s.eu.VHost, "#")
			wantNoGap(t, running.Link(name))
		})
	}
}

func TestRenameSurvivesACrashAtEachStepOfTheSwitch(t *testing.T) {
	t.Parallel()
	const old, direct = "{events wanbridge.copy}", "{events wanbridge.orders}"
	for step, reached := range map[string]func(has func(string) bool) bool{
		"detour":   func(has func(string) bool) bool { return has("{events wanbridge.orders.switch}") || has(direct) },
		"unbound":  func(has func(string) bool) bool { return !has(old) },
		"prepared": func(has func(string) bool) bool { return has("alternate wanbridge.orders}") || has(direct) },
		"flipped":  func(has func(string) bool) bool { return !has("switch wanbridge.copy}") && !has(old) },
		"bound":    func(has func(string) bool) bool { return has(direct) },
	} {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			s, ledger := renameSites(t), lab.NewLedger()
			running := s.run(copyLink)
			stop := s.eu.Flow(ledger, steadyOrders)
			running.Reload(s.file(copyAs("orders")))
			s.waitRoutes("the step", reached)
			running.Restart()
			waitRetired(t, s.eu.VHost, "copy")
			stop()
			s.waitArrived("in", ledger)
			ledger.WantAll(t)
			ledger.WantInOrder(t)
		})
	}
}

func TestAReplicaWithTheOldFileStandsByAndCanTakeOver(t *testing.T) {
	t.Parallel()
	s, ledger := renameSites(t), lab.NewLedger()
	first := s.run(copyLink)
	first.Stop()
	stop := s.eu.Flow(ledger, steadyOrders)
	first.Rewrite(s.file(withKeys(copyAs("orders"), "renamed_from: copy")))
	first.Restart()
	waitRetired(t, s.eu.VHost, "copy")
	second := s.start(copyLink)
	second.WaitState("copy", "standby")

	first.Stop()
	waitForwarded(second, "copy", 20)
	waitRetired(t, s.eu.VHost, "orders")
	first.Restart()
	first.WaitState("orders", "standby")
	second.Reload(s.file(copyAs("orders")))
	waitRetired(t, s.eu.VHost, "copy")
	stop()
	s.wantIntact("in", ledger)
	waitBound(t, s.eu.VHost, "#")
}

func TestLinksThatSwapNamesKeepTheirOwnMessages(t *testing.T) {
	t.Parallel()
	s, orders, audits := renameSites(t), lab.NewLedger(), lab.NewLedger()
	running := s.run(copyAs("a"), auditAs("b"))
	s.line.Cut()
	s.eu.Publish(orders, someOrders(200))
	s.eu.Publish(audits, lab.Traffic{Exchange: "audit", Count: 200})
	stopOrders, stopAudits := s.eu.Flow(orders, steadyOrders), s.eu.Flow(audits, lab.Traffic{Exchange: "audit", Count: lab.Forever, Rate: 100})

	running.Reload(s.file(copyAs("b"), auditAs("a")))
	s.waitRoutes("the interim buffers", func(has func(string) bool) bool {
		return has("{events wanbridge.b.interim}") && has("{audit wanbridge.a.interim}")
	})
	running.Restart()
	s.line.Heal()
	s.waitRoutes("the swap", func(has func(string) bool) bool { return has("{events wanbridge.b}") && has("{audit wanbridge.a}") })
	waitRetired(t, s.eu.VHost, "a.interim")
	waitRetired(t, s.eu.VHost, "b.interim")
	stopOrders()
	stopAudits()
	for queue, ledger := range map[string]*lab.Ledger{"in": orders, "audit": audits} {
		s.waitArrived(queue, ledger)
		ledger.WantAll(t)
		ledger.WantInOrder(t)
	}
}

func TestANewLinkMayTakeTheFormerName(t *testing.T) {
	t.Parallel()
	s, orders, audits := renameSites(t), lab.NewLedger(), lab.NewLedger()
	running := s.run(copyLink)
	running.Stop()
	s.eu.Publish(orders, someOrders(200))
	running.Rewrite(s.file(withKeys(copyAs("orders"), "renamed_from: copy"), auditAs("copy")))
	running.Restart()
	s.wantIntact("in", orders)
	s.waitRoutes("the new link to have its name", func(has func(string) bool) bool { return has("{audit wanbridge.copy}") })
	waitRetired(t, s.eu.VHost, "copy.interim")

	// The file still says renamed_from, but the name's messages are now the new link's.
	running.Stop()
	s.eu.Publish(audits, lab.Traffic{Exchange: "audit", Count: 200})
	s.eu.Publish(orders, someOrders(200))
	running.Restart()
	s.wantIntact("audit", audits)
	s.wantIntact("in", orders)
}

func TestAPatternTakesOverFromALinkAndFromItsFormerName(t *testing.T) {
	t.Parallel()
	s, ledger := renameSites(t), lab.NewLedger()
	s.eu.more = append(s.eu.more, fmt.Sprintf("management: %q", euNode.ManagementURL()))
	s.eu.Exchange("sorted", "headers")
	link := func(name, source string) string {
		return fmt.Sprintf("{name: %s, from: {cluster: eu, %s, bindings: [{arguments: {x-match: all, kind: order}}]}, to: {cluster: us, queue: in}}", name, source)
	}
	running := s.run(link("one", "exchange: sorted"))
	stop := s.eu.Flow(ledger, lab.Traffic{Exchange: "sorted", Count: lab.Forever, Rate: 100, Edit: func(_ int, m *amqp.Publishing) {
		m.Headers = amqp.Table{"kind": "order"}
	}})
	running.Reload(s.file(link("all", "exchange_pattern: sorted")))
	waitRetired(t, s.eu.VHost, "one")
	member := running.Status().Links[0].Name
	running.Reload(s.file(link("every", "exchange_pattern: sorted")))
	waitRetired(t, s.eu.VHost, member)
	stop()
	s.wantIntact("in", ledger)
}

func TestRenameOfAnUnorderedLinkLeavesBothReplicasWorking(t *testing.T) {
	t.Parallel()
	s, ledger := renameSites(t), lab.NewLedger()
	first, second := s.run(withKeys(copyLink, "ordered: false")), s.run(withKeys(copyLink, "ordered: false"))
	stop := s.eu.Flow(ledger, steadyOrders)
	renamed := s.file(withKeys(copyAs("orders"), "ordered: false"))
	first.Reload(renamed)
	first.WaitState("orders", "standby")
	second.Reload(renamed)
	waitRetired(t, s.eu.VHost, "copy")
	waitForwarded(first, "orders", first.Link("orders").ForwardedMessages+10)
	waitForwarded(second, "orders", second.Link("orders").ForwardedMessages+10)
	stop()
	s.waitArrived("in", ledger)
	if tally := ledger.Tally(); tally.Duplicated > 0 {
		t.Errorf("want each message once; got %v", tally)
	}
}

func TestRenameWithoutPermissionToSwitchKeepsDeliveringAndSaysSo(t *testing.T) {
	t.Parallel()
	s, ledger := renameSites(t), lab.NewLedger()
	user := s.eu.logInAs(t, "secret", "")
	s.eu.Permit(user, `^(?!.*\.switch)`, ".*", ".*")
	running := s.run(copyLink)
	stop := s.eu.Flow(ledger, steadyOrders)
	running.Reload(s.file(copyAs("orders")))
	wantText(t, fmt.Sprint(waitNotice(running, "orders", "cannot move the bindings").Notices), "wanbridge.orders.switch", "Grant")
	waitForwarded(running, "orders", 50)

	const both = `wanbridge\.(copy|orders)(\..+)?`
	s.eu.Permit(user, "^"+both+"$", `^(amq\.default|`+both+")$", "^(events|"+both+")$")
	waitRetired(t, s.eu.VHost, "copy")
	stop()
	s.wantIntact("in", ledger)
}
