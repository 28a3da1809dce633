//go:build upgrade

package test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// runRelease starts the released build on links that should work.
func runRelease(t *testing.T, yaml string, args ...string) *sidecar.Sidecar {
	t.Helper()
	s := sidecar.Released.Start(t, yaml, args...)
	s.WaitRunning()
	return s
}

// upgradeSidecar starts the current build in the place of a sidecar that has stopped.
func upgradeSidecar(s *sidecar.Sidecar) {
	s.Build = sidecar.Current
	s.Restart()
}

// wantNoGapSeen checks that a sidecar took nothing that it found for a sign of loss.
func wantNoGapSeen(t *testing.T, s *sidecar.Sidecar) {
	t.Helper()
	for _, link := range s.Status().Links {
		if link.Gaps > 0 {
			t.Errorf("the %v build reports a gap on %s: %v", s.Build, link.Name, link.Notices)
		}
	}
}

func TestUpgradeReadsTheFilesOfTheRelease(t *testing.T) {
	t.Parallel()
	root := sidecar.ReleasedSource(t)
	paths, err := filepath.Glob(filepath.Join(root, "examples", "*.yaml"))
	if len(paths) == 0 {
		t.Fatalf("the release has no examples: %v", err)
	}
	imported := sidecar.Released.Run(t, "import", filepath.Join(root, "internal/importer/testdata/eu.json"))
	paths = append(paths, sidecar.WriteConfig(t, imported.Stdout),
		filepath.Join(root, "bridge/config/testdata/every-key.yaml"), filepath.Join(root, "deploy/compose/wanbridge/wanbridge.yaml"))

	linkName := regexp.MustCompile(`(?m)^\s*- name: .*$`) // what is stored in the brokers is found by it
	for _, path := range paths {
		names := func(build sidecar.Build) []string {
			result := build.Run(t, "check", "--without-secrets", "--expand", "--config", path)
			wantSuccess(t, result)
			return linkName.FindAllString(result.Stdout, -1)
		}
		if want, got := names(sidecar.Released), names(sidecar.Current); len(want) == 0 || !slices.Equal(got, want) {
			t.Errorf("%s has the links %q, and had %q", path, got, want)
		}
	}
}

func TestUpgradeKeepsTheBufferThePauseAndTheRecordOfBindings(t *testing.T) {
	t.Parallel()
	for name, buffer := range map[string]string{
		"default": "", "classic": "buffer: {queue_type: classic}", "limited": "buffer: {max_bytes: 1GiB, dead_letter_exchange: missed}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eu, us := bindingsSites(t, euNode)
			us.Bind("in", "events", "#")
			file := func(keys string) string { return bindingsFile(unmanaged(eu), unmanaged(us), keys, buffer) }
			s, ledger := runRelease(t, file("[kept, old]")), lab.NewLedger()
			wantSuccess(t, s.Run("pause", "events"))
			s.WaitState("events", "paused")
			s.Stop()
			eu.Publish(ledger, lab.Traffic{Exchange: "events", Key: "old", Count: 200})

			s.Rewrite(file("[kept, new]"))
			upgradeSidecar(s)
			s.WaitLink("events", "paused with its backlog", func(l bridge.LinkStatus) bool { return l.State == "paused" && l.BacklogMessages == 200 })
			wantSuccess(t, s.Run("resume", "events"), "events resumed")
			waitBound(t, eu, "kept", "new") // without management, only the record tells of the old key
			eu.Publish(ledger, lab.Traffic{Exchange: "events", Key: "new", Count: 100})
			us.Receive("in", ledger)
			ledger.WantExactlyOnce(t)
			wantNoGapSeen(t, s)
		})
	}
}

func TestUpgradeKeepsFollowingBindings(t *testing.T) {
	t.Parallel()
	eu, us := followSite(t, euNode), followSite(t, usNode)
	us.Bind("in", "events", "kept")
	us.Bind("in", "events", "old")
	s, ledger := runRelease(t, bindingsFile(unmanaged(eu), managed(us), "follow", "stall_timeout: 5s")), lab.NewLedger()
	waitBound(t, eu, "kept", "old")
	s.Stop()
	eu.Publish(ledger, lab.Traffic{Exchange: "events", Key: "kept", Count: 100})
	followUnbind(t, us, "old")
	us.Bind("in", "events", "new")

	upgradeSidecar(s)
	waitBound(t, eu, "kept", "new")
	us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	wantNoGapSeen(t, s)
}

func TestUpgradeListsAndReplaysWhatTheReleaseParked(t *testing.T) {
	t.Parallel()
	d, ledger := newDesk(t), lab.NewLedger()
	d.eu.Exchange("orders", "topic")
	d.us.Exchange("orders", "topic")
	d.us.Queue("in", nil)
	s := runRelease(t, d.file(parkingLink))
	d.eu.Post("orders", "k", amqp.Publishing{Expiration: "600000", UserId: lab.User, Headers: amqp.Table{"CC": []any{"other"}, "n": int16(1)}})
	d.eu.Publish(ledger, lab.Traffic{Exchange: "orders", Key: "k", Count: 100})
	d.eu.WaitDepth(parkedOfA, 101)
	s.WaitIdle("a")
	s.Stop()

	upgradeSidecar(s)
	s.WaitLink("a", "101 parked", func(l bridge.LinkStatus) bool { return l.State == "running" && l.ParkedDepth == 101 })
	wantSuccess(t, s.Run("parked", "list", "a"), "unroutable", "101 messages")
	d.us.Bind("in", "orders", "k")
	wantSuccess(t, s.Run("parked", "replay", "a"), "replayed 101 messages")
	m := d.us.Take("in", 1)[0]
	if m.RoutingKey != "k" || m.Expiration == "" || m.Headers["x-wanbridge-user-id"] != lab.User || m.Headers["n"] != int16(1) || m.Headers["CC"] == nil {
		t.Errorf("what parking moved was not put back: %+v", m)
	}
	d.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)

	// Headers that cannot be decoded are parked at the start of the body.
	s.Stop()
	s.Build = sidecar.Released
	s.Restart()
	d.eu.Post("orders", "k", amqp.Publishing{MessageId: "odd", Headers: amqp.Table{"odd": slices.Repeat([]any{true}, 9000)}, Body: []byte("its body")})
	d.eu.WaitDepth(parkedOfA, 1)
	type listed struct {
		Reason, Body string
		BodyBase64   string `json:"body_base64"`
		CannotReplay string `json:"cannot_replay"`
	}
	list := func(build sidecar.Build) (m listed) {
		lab.Must(t, json.Unmarshal([]byte(build.Run(t, "parked", "list", "a", "--json", "--config", s.Config).Stdout), &m))
		return m
	}
	want, got := list(sidecar.Released), list(sidecar.Current)
	if got.Reason != "undecodable" || got.CannotReplay == "" || got.Body+got.BodyBase64 != want.Body+want.BodyBase64 {
		t.Errorf("the message is listed as %.200q, and was as %.200q", got, want)
	}
}

func TestUpgradeReplaysWhatTheReleaseParkedFromAStream(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.atEU.Send(ledger, "audit", 50, 0)
	running := runRelease(t, s.mirror("", "", `filter: "false", on_filtered: park`))
	s.eu.WaitDepth("wanbridge.audit.parked", 50)
	running.WaitIdle("audit")
	running.Stop()

	running.Rewrite(s.mirror("", "", ""))
	upgradeSidecar(running)
	running.WaitRunning()
	wantSuccess(t, running.Run("parked", "replay", "audit"), "replayed 50 messages")
	s.wantCopied(t, running, ledger)
}

func TestUpgradeStopsTheEchoesThatTheReleaseLeft(t *testing.T) {
	t.Parallel()
	s, events, audit := newStreamSites(t), lab.NewLedger(), lab.NewLedger()
	s.atUS.Create("audit")
	subscribeAtBothSites(s)
	running := runRelease(t, s.file(twoWayLinks...))
	for _, link := range []string{"events_us_eu", "audit_us_eu"} {
		wantSuccess(t, running.Run("pause", link))
		running.WaitState(link, "paused")
	}
	s.eu.Publish(events, lab.Traffic{Exchange: "events", Key: "order", Count: 100})
	s.atEU.Send(audit, "audit", 100, 0)
	waitForwarded(running, "events_eu_us", 100)
	waitForwarded(running, "audit_eu_us", 100)
	running.Stop()

	upgradeSidecar(running)
	for _, link := range []string{"events_us_eu", "audit_us_eu"} {
		running.WaitState(link, "paused")
		wantSuccess(t, running.Run("resume", link))
		running.WaitMetric(100, "wanbridge_dropped_messages_total", "link="+link, "reason=cycle")
	}
	wantOnceAtBothSites(t, s, []*lab.Ledger{events}, []*lab.Ledger{audit})
}

func TestUpgradeResumesEachStreamLinkFromItsPosition(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	streamSuper(t, s.eu, "sales", "0", "1")
	streamSuper(t, s.us, "sales", "0", "1")
	s.us.Queue("in", lab.Classic)
	early, audit, sales := lab.NewLedger(), lab.NewLedger(), []*lab.Ledger{lab.NewLedger(), lab.NewLedger()}
	send := func() {
		s.atEU.Send(audit, "audit", 100, 0)
		for i, ledger := range sales {
			s.atEU.Send(ledger, fmt.Sprint("sales-", i), 100, 0)
		}
	}
	s.atEU.Send(early, "audit", 10, 0)
	running := runRelease(t, s.file(
		"name: mirror, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}",
		"name: queue, from: {cluster: eu, stream: audit, start: next}, to: {cluster: us, queue: in}",
		"name: sales, from: {cluster: eu, super_stream: sales}, to: {cluster: us, super_stream: sales}"))
	waitMoved := func(counts map[string]int64) {
		for link, count := range counts {
			waitForwarded(running, link, count)
			if got := running.WaitIdle(link); got.ForwardedMessages != count || got.ResentMessages > 0 {
				t.Errorf("want %d forwarded by the %v build, and none resent; got %+v", count, running.Build, got)
			}
		}
		wantNoGapSeen(t, running)
	}
	send()
	waitMoved(map[string]int64{"mirror": 110, "queue": 100, "sales-0": 100, "sales-1": 100})

	for _, next := range []sidecar.Build{sidecar.Current, sidecar.Released} { // and back, as after a rollback
		running.Stop()
		send()
		running.Build = next
		running.Restart()
		waitMoved(map[string]int64{"mirror": 100, "queue": 100, "sales-0": 100, "sales-1": 100})
	}
	s.wantExactly(t, "audit", early, audit)
	for i, ledger := range sales {
		s.wantExactly(t, fmt.Sprint("sales-", i), ledger)
	}
	s.us.Receive("in", audit)
	audit.WantExactlyOnce(t)
}

func TestUpgradeCarriesWhatTheReleaseLeftThroughARename(t *testing.T) {
	t.Parallel()
	s, events, audit := newStreamSites(t), lab.NewLedger(), lab.NewLedger()
	s.eu.Exchange("events", "topic")
	file := func(eventsNames, auditNames string) string {
		return s.file(eventsNames+`, from: {cluster: eu, exchange: events, bindings: ["#"]}, to: {cluster: us, queue: in}`,
			auditNames+", from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}")
	}
	send := func() {
		s.eu.Publish(events, lab.Traffic{Exchange: "events", Count: 100})
		s.atEU.Send(audit, "audit", 100, 0)
	}
	running := runRelease(t, file("name: a", "name: b"))
	send()
	waitForwarded(running, "a", 100)
	waitForwarded(running, "b", 100)
	running.Stop()
	send()

	running.Rewrite(file("name: events, renamed_from: a", "name: audit, renamed_from: b"))
	upgradeSidecar(running)
	running.WaitRunning()
	send()
	waitBound(t, s.eu, "#")
	s.wantCopied(t, running, audit)
	s.us.Receive("in", events)
	events.WantExactlyOnce(t)
	wantNoGapSeen(t, running)
}
