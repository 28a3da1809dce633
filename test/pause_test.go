package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestPauseReachesEveryReplicaAndOutlastsThem(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Exchange("orders", "topic")
	file := d.file("name: orders, from: {cluster: eu, exchange: orders, bindings: ['#']}, to: {cluster: us, queue: in}")
	first := sidecar.Start(t, file)
	first.WaitRunning()
	second := sidecar.Start(t, file)
	second.WaitState("orders", "standby")
	ledger := lab.NewLedger()
	stop := d.eu.Flow(ledger, lab.Traffic{Exchange: "orders", Key: "a", Rate: 500})
	first.WaitLink("orders", "traffic", func(l bridge.LinkStatus) bool { return l.MessagesPerSecond > 0 })

	wantSuccess(t, first.Run("pause", "orders"), "orders paused")
	wantSuccess(t, first.Run("pause", "orders"), "paused already")
	second.WaitState("orders", "paused")
	first.WaitLink("orders", "lag while paused", func(l bridge.LinkStatus) bool {
		return l.State == "paused" && l.LagSeconds > 1 && l.BacklogMessages > 0
	})
	stop()
	first.WaitMetric(0, "wanbridge_inflight_messages", "link=orders")
	first.Kill()
	second.Restart()
	second.WaitState("orders", "paused")
	waiting := d.eu.Depth("wanbridge.orders")
	lab.Throughout(t, 2*time.Second, func() error {
		if now := d.eu.Depth("wanbridge.orders"); now != waiting || now == 0 {
			return fmt.Errorf("the buffer went from %d messages to %d", waiting, now)
		}
		return nil
	})

	wantSuccess(t, second.Run("resume", "orders"), "orders resumed")
	wantSuccess(t, second.Run("resume", "orders"), "was not paused")
	d.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
}

func TestPausedStreamLinkKeepsItsLagAndItsPlace(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	running := sidecar.Start(t, s.mirror("", "", ""))
	running.WaitRunning()
	s.atEU.Send(ledger, "audit", 100, 0)
	s.wantCopied(t, running, ledger)

	wantSuccess(t, running.Run("pause", "audit"), "audit paused")
	running.WaitState("audit", "paused")
	s.atEU.Send(ledger, "audit", 50, 0)
	running.WaitLink("audit", "lag while paused", func(l bridge.LinkStatus) bool {
		return l.LagSeconds > 1 && l.BacklogMessages == 50 && l.ForwardedMessages == 100
	})

	wantSuccess(t, running.Run("resume", "audit"), "audit resumed")
	s.wantCopied(t, running, ledger)
}

func TestPauseWorksWhileTheSourceHasAnAlarm(t *testing.T) {
	t.Parallel()
	d := deskOn(t, spares.Take(t, 1)[0], usNode)
	d.eu.Queue("out", lab.Quorum)
	s := sidecar.Start(t, d.file(deskQueueLink))
	s.WaitRunning()
	d.eu.Node.Alarm(t, lab.Memory)

	wantSuccess(t, s.Run("pause", "a"), "a paused")
	s.WaitState("a", "paused")
	wantSuccess(t, s.Run("resume", "a"), "a resumed")
	s.WaitState("a", "running")
}

func TestLinkPausedBeforeItsFirstRunStartsPaused(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Exchange("orders", "topic")
	path := d.write("name: a, from: {cluster: eu, exchange: orders, bindings: ['#']}, to: {cluster: us, queue: in}")
	wantSuccess(t, sidecar.Run(t, "pause", "a", "--config", path), "a paused")

	s := sidecar.StartFile(t, path)
	s.WaitState("a", "paused")
	if strings.Contains(s.Log(), "gap") {
		t.Errorf("a new link reports a gap:\n%s", s.Log())
	}
}

func TestCommandsFindLinksByIDNameOrPattern(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("jobs.1", nil)
	d.eu.Queue("jobs.2", nil)
	path := d.write(deskQueueLink,
		"name: a, from: {cluster: us, queue: back}, to: {cluster: eu, queue: home}",
		"name: jobs, from: {cluster: eu, queue_pattern: '^jobs'}, to: {cluster: us}")
	run := func(args ...string) sidecar.Result { return sidecar.Run(t, append(args, "--config", path)...) }

	wantFailure(t, run("pause", "b"), `no link "b"`, "a@eu, a@us, jobs")
	wantFailure(t, run("pause", "a"), "several links", "a@eu, a@us")
	wantSuccess(t, run("pause", "a@us"), "a@us paused")
	d.us.WaitDepth("wanbridge.a.pause", 1)

	all := run("pause", "jobs")
	wantSuccess(t, all, "jobs_jobs-1_", "jobs_jobs-2_")
	one, other := strings.Fields(all.Stdout)[0], strings.Fields(all.Stdout)[2]
	wantSuccess(t, run("resume", one), one+" resumed")
	d.eu.WaitDepth("wanbridge."+one+".pause", 0)
	d.eu.WaitDepth("wanbridge."+other+".pause", 1)
}
