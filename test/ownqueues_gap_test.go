package test

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func (d *desk) park(s *sidecar.Sidecar, count int) {
	d.t.Helper()
	d.publish("p", count)
	s.WaitLink("a", "the parked messages", func(l bridge.LinkStatus) bool { return l.ParkedDepth == count })
}

func TestCommandsCauseNoGap(t *testing.T) {
	t.Parallel()
	d := ownDesk(t, false)
	s := d.startOwnLink(", ordered: false")
	other := sidecar.StartFile(t, s.Config)
	other.WaitRunning()
	d.park(s, 30)
	for range 3 { // the second writes them afresh
		wantSuccess(t, s.Run("parked", "list", "a"), "30 messages")
	}
	move := func(queue string) {
		wantSuccess(t, sidecar.Run(t, "move", "--from", d.eu.URI(), "--from-queue", queue, "--to", d.us.URI(), "--to-queue", "in", "--count", "10"))
	}
	move("wanbridge.a.parked")
	wantSuccess(t, s.Run("parked", "purge", "a", "--yes"))

	pauseLink(t, s)
	other.WaitState("a", "paused")
	d.publish("a", 30)
	s.WaitLink("a", "the backlog", func(l bridge.LinkStatus) bool { return l.BacklogMessages == 30 })
	move("wanbridge.a")
	wantNoFalseGap(t, s, other)
	wantSuccess(t, s.Run("resume", "a"))
	d.eu.WaitDepth("wanbridge.a", 0)
	wantNoFalseGap(t, s, other)
}

func TestReplayCausesNoGapAndHidesNone(t *testing.T) {
	t.Parallel()
	for name, configure := range map[string]string{"announced": ".*", "by a user who may declare nothing": `^$`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := ownDesk(t, false)
			s := d.startOwnLink("")
			d.park(s, 30)
			d.euAccess = fmt.Sprintf("uri: %q", d.userWith(d.eu, configure, ".*", ".*"))
			path := d.write("name: a, from: {cluster: eu, exchange: events, bindings: [p]}, to: {cluster: us, queue: in}")
			wantSuccess(t, sidecar.Run(t, "parked", "replay", "a", "--config", path), "replayed 30")
			wantNoFalseGap(t, s)

			d.park(s, 7)
			d.eu.Delete("queues", "wanbridge.a.parked")
			s.WaitLink("a", "a gap of 7, and nothing parked", func(l bridge.LinkStatus) bool { return l.GapMessages == 7 && l.ParkedDepth == 0 })
		})
	}
}

func TestOwnExpirationInTheBufferIsNoGap(t *testing.T) {
	t.Parallel()
	d := ownDesk(t, false)
	s := sidecar.Start(t, d.file(fmt.Sprintf(ownLink, "old")))
	s.WaitRunning()
	waitBound(t, d.eu, "a", "old", "p")
	pauseLink(t, s)
	expiring := func(ms string, count int) *lab.Ledger {
		ledger := lab.NewLedger()
		d.eu.Publish(ledger, lab.Traffic{Exchange: "events", Key: "a", Count: count, Edit: func(_ int, m *amqp.Publishing) { m.Expiration = ms }})
		return ledger
	}
	expiring("4000", 20)
	lasting := expiring("600000", 5)
	s.WaitLog("unless their own expiration ended")
	wantSuccess(t, s.Run("resume", "a"))
	d.us.Receive("in", lasting)
	wantNoFalseGap(t, s)
}

func TestBufferThatDiscardsInAnOutageIsAGap(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	s.eu.Exchange("events", "topic")
	running := s.run(`{name: a, from: {cluster: eu, exchange: events, bindings: [a]}, to: {cluster: us, queue: in}, prefetch: 10}`)
	waitBound(t, s.eu.VHost, "a")
	s.line.Cut()
	s.eu.Publish(lab.NewLedger(), lab.Traffic{Exchange: "events", Key: "a", Count: 100})
	running.WaitLink("a", "the backlog", func(l bridge.LinkStatus) bool { return l.BacklogMessages == 100 && l.InflightMessages+90 <= 100 })
	wantNoFalseGap(t, running)

	s.eu.Put("policies", "short", lab.Object{"pattern": `^wanbridge\.a$`, "definition": lab.Object{"max-length": 40}})
	if link := waitGapIn(t, running, "wanbridge.a"); link.GapMessages != 50 {
		t.Errorf("%d messages are reported missing, want 50", link.GapMessages)
	}
}

func TestParkedQueueAtItsLimitIsNotParkedIn(t *testing.T) {
	t.Parallel()
	d := ownDesk(t, false)
	s := d.startOwnLink("")
	d.eu.Put("policies", "short", lab.Object{"pattern": `\.parked$`, "definition": lab.Object{"max-length": 5}})
	d.publish("p", 20)
	if link := waitGapIn(t, s, "wanbridge.a.parked"); link.GapMessages != 15 {
		t.Errorf("%d messages are reported missing, want 15", link.GapMessages)
	}
	d.publish("p", 3)
	waitReason(t, s, "a", "blocked", "length limit")
	wantSuccess(t, s.Run("parked", "purge", "a", "--yes"))
	s.WaitLink("a", "the held messages to be parked", func(l bridge.LinkStatus) bool { return l.ParkedDepth == 3 && l.GapMessages == 15 })
}

func TestQueuesThatExpiredWhileStoppedAreGaps(t *testing.T) {
	t.Parallel()
	d := ownDesk(t, false)
	s := d.startOwnLink("")
	d.park(s, 5)
	s.Stop()
	d.publish("a", 100)
	d.catchAll("policies", lab.Object{"expires": 1000})
	d.wantObjects(d.eu, "queues")
	d.eu.Delete("policies", "all")

	s.Restart()
	waitGapIn(t, s, "wanbridge.a")
	waitGapIn(t, s, "wanbridge.a.parked")
}

func TestRecordOfBindingsOutlastsAPolicyThroughAReload(t *testing.T) {
	t.Parallel()
	d := ownDesk(t, false)
	d.catchAll("policies", lab.Object{"message-ttl": 5000})
	s := d.startOwnLink("")
	lab.Pause(t, policyTime)
	s.Reload(d.file(fmt.Sprintf(ownLink, "new")))
	waitBound(t, d.eu, "a", "new", "p")
	if strings.Contains(s.Log(), "gap") {
		t.Errorf("nothing was lost:\n%s", s.Log())
	}
}

func TestPauseReachesALinkWhoseQueuesKeepNothing(t *testing.T) {
	t.Parallel()
	d := ownDesk(t, false)
	s := d.startOwnLink("")
	d.catchAll("policies", lab.Object{"max-length": 0})
	pauseLink(t, s)
	wantSuccess(t, s.Run("pause", "a"), "paused already")
	wantSuccess(t, s.Run("resume", "a"), "a resumed")
	s.WaitState("a", "running")
}

func TestOwnersQueuesKeepAPauseAndShowTheirTrueFigures(t *testing.T) {
	t.Parallel()
	d := ownDesk(t, false)
	for _, queue := range []string{"wanbridge.a", "wanbridge.a.parked", "wanbridge.a.pause"} {
		d.eu.Queue(queue, lab.Classic)
	}
	d.eu.Bind("wanbridge.a", "events", "p")
	s := sidecar.Start(t, d.file(`name: a, from: {cluster: eu, exchange: events, declare: false}, to: {cluster: us, queue: in}, filter: "false", on_filtered: park`))
	s.WaitRunning()
	d.park(s, 5)
	d.eu.Put("policies", "short", lab.Object{"pattern": `\.pause$`, "definition": lab.Object{"message-ttl": 8000}})
	pauseLink(t, s)
	wantStaysPaused(t, s)
	wantSuccess(t, s.Run("resume", "a"), "a resumed")
	s.WaitState("a", "running")

	pauseLink(t, s)
	d.eu.Delete("queues", "wanbridge.a.parked")
	d.eu.Delete("queues", "wanbridge.a.pause")
	s.WaitLink("a", "a gap, nothing parked and no pause", func(l bridge.LinkStatus) bool {
		return l.GapMessages == 5 && l.ParkedDepth == 0 && l.State == "running"
	})
}

func TestOwnExpirationFarBelowTheBuffersLengthLimitIsNoGap(t *testing.T) {
	t.Parallel()
	d := ownDesk(t, false)
	s := sidecar.Start(t, d.file(fmt.Sprintf(ownLink, "old")+", buffer: {max_length: 100000, dead_letter_exchange: missing}"))
	s.WaitRunning()
	publish := func(ms string, count int) {
		d.eu.Publish(lab.NewLedger(), lab.Traffic{Exchange: "events", Key: "a", Count: count, Edit: func(_ int, m *amqp.Publishing) { m.Expiration = ms }})
	}
	publish("600000", 1)
	waitForwarded(s, "a", 1)
	pauseLink(t, s)
	publish("4000", 20)
	d.eu.WaitDepth("wanbridge.a", 0)
	wantNoFalseGap(t, s)
}
