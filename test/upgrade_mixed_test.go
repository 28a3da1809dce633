//go:build upgrade

package test

import (
	"fmt"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/streams"
)

// inEachOrderOfBuilds runs a test with the release first, and with the current build first.
func inEachOrderOfBuilds(t *testing.T, test func(t *testing.T, first, second sidecar.Build)) {
	t.Helper()
	for first, second := range map[sidecar.Build]sidecar.Build{sidecar.Released: sidecar.Current, sidecar.Current: sidecar.Released} {
		t.Run(first.String()+" first", func(t *testing.T) {
			t.Parallel()
			test(t, first, second)
		})
	}
}

// twoWayLinks join the exchanges "events" and the streams "audit" of eu and us.
var twoWayLinks = []string{
	`name: events, between: [eu, us], from: {exchange: events, bindings: ["#"]}`,
	`name: audit, between: [eu, us], from: {stream: audit}`,
}

// subscribeAtBothSites binds a queue "in" at each site for all that comes through "events".
func subscribeAtBothSites(s *streamSites) {
	for _, v := range []*lab.VHost{s.eu, s.us} {
		v.Exchange("events", "topic")
		v.Queue("in", lab.Classic)
		v.Bind("in", "events", "#")
	}
}

func wantOnceAtBothSites(t *testing.T, s *streamSites, events, audit []*lab.Ledger) {
	t.Helper()
	for v, client := range map[*lab.VHost]*streams.Client{s.eu: s.atEU, s.us: s.atUS} {
		streamWantExactly(t, client, "audit", audit...)
		var copies []*lab.Ledger
		for _, ledger := range events {
			copies = append(copies, ledger.Copy())
		}
		v.Receive("in", copies...)
		for _, ledger := range copies {
			ledger.WantExactlyOnce(t)
		}
	}
}

func TestUpgradeReplicasOfBothBuildsTakeOverFromEachOther(t *testing.T) {
	t.Parallel()
	inEachOrderOfBuilds(t, func(t *testing.T, first, second sidecar.Build) {
		s := newStreamSites(t)
		s.eu.Queue("out", lab.Quorum)
		s.eu.Exchange("events", "topic")
		file := s.file(
			"name: moved, from: {cluster: eu, queue: out}, to: {cluster: us, queue: moved}",
			`name: copied, from: {cluster: eu, exchange: events, bindings: ["#"]}, to: {cluster: us, queue: copied}`,
			"name: tailed, from: {cluster: eu, stream: audit}, to: {cluster: us, queue: tailed}",
			"name: audit, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}")
		links := []string{"moved", "copied", "tailed", "audit"}
		active := first.Start(t, file)
		active.WaitRunning()
		standby := second.Start(t, file)

		moved, copied, audit := lab.NewLedger(), lab.NewLedger(), lab.NewLedger()
		stops := []func(){
			s.eu.Flow(moved, lab.Traffic{Key: "out", Rate: 40}),
			s.eu.Flow(copied, lab.Traffic{Exchange: "events", Rate: 40}),
			s.eu.Flow(audit, lab.Traffic{Key: "audit", Rate: 40}),
		}
		wantOneActive := func() {
			for _, link := range links {
				standby.WaitState(link, "standby")
				waitForwarded(active, link, active.Link(link).ForwardedMessages+10)
				if got := standby.Link(link); got.State != "standby" || got.ForwardedMessages > 0 {
					t.Fatalf("the %v build has not stood by: %+v", standby.Build, got)
				}
			}
			wantNoGapSeen(t, active)
		}
		wantOneActive()
		for _, end := range []func(*sidecar.Sidecar){(*sidecar.Sidecar).Kill, (*sidecar.Sidecar).Stop} {
			end(active)
			active, standby = standby, active
			active.WaitRunning()
			standby.Restart()
			wantOneActive()
		}

		wantSuccess(t, standby.Run("pause", "copied"))
		active.WaitState("copied", "paused")
		standby.WaitState("copied", "paused")
		wantSuccess(t, active.Run("resume", "copied"), "copied resumed")

		for _, stop := range stops {
			stop()
		}
		s.wantExactly(t, "audit", audit)
		for queue, ledger := range map[string]*lab.Ledger{"moved": moved, "copied": copied, "tailed": audit} {
			s.us.Receive(queue, ledger)
			ledger.WantInOrder(t)
		}
	})
}

func TestUpgradeSitesOfBothBuildsStopEachOthersEchoes(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	s.euAccess, s.usAccess = s.line.Cluster(s.eu), s.line.Cluster(s.us)
	s.atUS.Create("audit")
	subscribeAtBothSites(s)
	atEU, atUS := runRelease(t, s.file(twoWayLinks...), "--site", "eu"), sidecar.Start(t, s.file(twoWayLinks...), "--site", "us")
	atUS.WaitRunning()

	var events, audit []*lab.Ledger
	for v, client := range map[*lab.VHost]*streams.Client{s.eu: s.atEU, s.us: s.atUS} {
		published, appended, converted := lab.NewLedger(), lab.NewLedger(), lab.NewLedger()
		v.Publish(published, lab.Traffic{Exchange: "events", Key: "order", Count: 100})
		client.Send(appended, "audit", 50, 0)
		v.Send(converted, "audit", 50) // over AMQP 0-9-1
		events, audit = append(events, published), append(audit, appended, converted)
	}
	for running, direction := range map[*sidecar.Sidecar]string{atEU: "eu_us", atUS: "us_eu"} {
		for _, link := range []string{"events", "audit"} {
			running.WaitMetric(100, "wanbridge_dropped_messages_total", fmt.Sprintf("link=%s_%s", link, direction), "reason=cycle")
		}
	}
	wantOnceAtBothSites(t, s, events, audit)
}

func TestUpgradeRelayJoinsBothBuilds(t *testing.T) {
	relayInBothPlacements(t, func(t *testing.T, r *relayRig, source, destination *lab.VHost) {
		for listener, dialler := range map[sidecar.Build]sidecar.Build{sidecar.Released: sidecar.Current, sidecar.Current: sidecar.Released} {
			relay := listener.Start(t, r.yaml("localhost"), "--site", "far")
			relay.WaitLog("Relay is listening")
			link, ledger := dialler.Start(t, r.yaml("near"), "--site", "near"), lab.NewLedger()
			source.Publish(ledger, lab.Traffic{Key: "out", Count: 150, Size: 1000})
			source.Publish(ledger, noise("", "out", 150))
			destination.Receive("in", ledger)
			ledger.WantExactlyOnce(t)
			link.Stop()
			relay.Stop()
		}
	})
}
