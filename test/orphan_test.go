package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestABufferThatNobodyReadsIsAnOrphanUntilItIsTakenOver(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"management", "roster"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			s, ledger := renameSites(t), lab.NewLedger()
			if way == "management" {
				s.eu.more = append(s.eu.more, fmt.Sprintf("management: %q", euNode.ManagementURL()))
			}
			running := s.run(copyLink, auditAs("copy2"))
			if way == "roster" {
				lab.Eventually(t, "the roster", func() bool { queue, _ := s.eu.Inspect("wanbridge.@links"); return queue.Messages > 0 })
			}
			running.Stop()
			s.eu.Publish(ledger, someOrders(100))
			running.Rewrite(s.file(copyAs("orders"), auditAs("copy2")))
			running.Restart()

			running.WaitRunning()
			link := waitHealth(running, "orders", "attention", "orphan")
			wantText(t, link.Attention[0].Remedy, "renamed_from: copy")
			if len(link.Orphans) != 1 || link.Orphans[0].Queue != "wanbridge.copy" || link.Orphans[0].Messages != 100 {
				t.Errorf("the orphans are %+v", link.Orphans)
			}
			wantSuccess(t, running.Run("prune", "--cluster", "eu"), "wanbridge.copy\n")

			s.eu.Publish(ledger, someOrders(50)) // into both buffers
			running.Reload(s.file(withKeys(copyAs("orders"), "renamed_from: copy"), auditAs("copy2")))
			waitRetired(t, s.eu.VHost, "copy")
			s.waitArrived("in", ledger)
			if tally := ledger.Tally(); tally.Unflagged > 0 {
				t.Errorf("want each repeat flagged; got %v", tally)
			}
			running.WaitLink("orders", "no orphan", func(l bridge.LinkStatus) bool { return len(l.Orphans) == 0 })
		})
	}
}

func TestALinkThatReturnsAfterPruneReportsAGap(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Exchange("events", "topic")
	theirs := sidecar.Start(t, d.file(copyLink[1:len(copyLink)-1]))
	theirs.WaitRunning()
	theirs.Stop()
	wantSuccess(t, sidecar.Run(t, "prune", "copy", "--config", d.write(deskQueueLink)))

	theirs.Restart()
	if link := waitNotice(theirs, "copy", "possible gap"); link.Gaps != 1 {
		t.Errorf("%d gaps, want 1", link.Gaps)
	}
	d.wantObjects(d.eu, "exchanges", "events", "wanbridge.copy", "wanbridge.copy.bindings", "wanbridge.copy.unpaused")
}

func TestPruneSeesTheBufferOfALinkThatChangedItsKind(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	for _, queue := range []string{"wanbridge.a", "wanbridge.a.parked"} {
		d.eu.Queue(queue, nil)
	}
	path := d.write(deskQueueLink)
	wantSuccess(t, sidecar.Run(t, "prune", "--config", path), "wanbridge.a\n")
	wantSuccess(t, sidecar.Run(t, "prune", "wanbridge.a", "--config", path))
	d.wantObjects(d.eu, "queues", "wanbridge.a.parked")
}

func TestPruneSparesARunningLinkThatTakesNoLease(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("theirs", nil)
	sidecar.Start(t, d.file("name: other, from: {cluster: eu, queue: theirs}, to: {cluster: us, queue: in}, ordered: false")).WaitRunning()
	wantFailure(t, sidecar.Run(t, "prune", "wanbridge.other.parked", "--config", d.write(deskQueueLink)), "a link that is running")
}

func TestALinkWhoseSourceMovesDeliversTheBufferThatItLeaves(t *testing.T) {
	t.Parallel()
	s, before, after := renameSites(t), lab.NewLedger(), lab.NewLedger()
	other := euNode.VHost(t)
	other.Exchange("events", "topic")
	running := s.run(copyLink)
	wantSuccess(t, running.Run("pause", "copy"))
	running.WaitState("copy", "paused")
	s.eu.Publish(before, someOrders(300))

	running.Reload(s.file(strings.Replace(copyLink, "cluster: eu", "cluster: eu, vhost: "+other.Name, 1)))
	waitBound(t, other, "#")
	other.Publish(after, someOrders(100))
	running.WaitState("copy", "paused")
	if depth := s.us.Depth("in"); depth > 0 {
		t.Errorf("%d crossed while the link was paused", depth)
	}
	wantSuccess(t, running.Run("resume", "copy"))
	waitBound(t, s.eu.VHost)
	lab.Eventually(t, "the former source to be let go", func() bool { return len(running.Status().Links) == 1 })
	s.us.WaitDepth("in", 400)
	s.us.Receive("in", before, after)
	before.WantAll(t)
	after.WantAll(t)
}

func TestCheckNamesThePermissionsThatARenameLacks(t *testing.T) {
	t.Parallel()
	s := renameSites(t)
	user := s.eu.logInAs(t, "secret", "")
	check := func(names string) sidecar.Result {
		own := `wanbridge\.(` + names + `)(\..+)?`
		s.eu.Permit(user, "^"+own+"$", `^(amq\.default|`+own+")$", "^(events|"+own+")$")
		path := sidecar.WriteConfig(t, s.file(withKeys(copyAs("orders"), "renamed_from: copy")))
		return sidecar.Run(t, "check", "--online", "--site", "eu", "--config", path)
	}
	wantFailure(t, check("orders"), "wanbridge.copy.lease", "for taking over from the former name", "for moving the former buffer's bindings")
	wantSuccess(t, check("orders|copy"), "wanbridge.@links")
}
