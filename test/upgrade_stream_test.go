//go:build upgrade

package test

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestUpgradeRebuildsAStreamFromWhatTheReleaseCopied(t *testing.T) {
	t.Parallel()
	testRebuiltStream(t, sidecar.Released)
}

func TestUpgradeStopsTheEchoesOfTheReleaseInARingOfStreams(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.atUS.Create("audit")
	s.atUS.Create("far")
	out, home := ringLinks("", "audit", "far")
	car := sidecar.Start(t, s.file(home))
	car.WaitRunning()
	s.atEU.Send(ledger, "audit", 100, 0)
	sidecar.Released.Start(t, s.file(out...))
	car.WaitMetric(100, "wanbridge_dropped_messages_total", "reason=cycle")
	streamWantExactly(t, s.atEU, "audit", ledger)
}

func TestUpgradeWithARenameRepeatsNothingUnmarked(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	file := func(prefix, mirror, queue string) string {
		return s.file(
			"name: "+prefix+"-mirror, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}, "+mirror,
			"name: "+prefix+"-queue, from: {cluster: eu, stream: audit}, to: {cluster: us, queue: in}, "+queue,
			"name: "+prefix+"-blind, from: {cluster: eu, stream: audit}, to: {cluster: us, queue: blind}")
	}
	s.atEU.Send(ledger, "audit", 100, 0)
	car := sidecar.Released.Start(t, file("old", "", ""))
	for _, link := range []string{"old-mirror", "old-queue", "old-blind"} {
		streamWaitForwarded(car, link, 100)
	}
	car = restartWith(t, car, file("new", "", "renamed_from: old-queue"))
	streamWantDown(car, "new-mirror", "already has", "renamed_from: old-mirror")
	if link := streamWaitForwarded(car, "new-blind", 100); link.ResentMessages != 100 {
		t.Errorf("%d of 100 repeats are marked", link.ResentMessages)
	}
	s.atEU.Send(ledger, "audit", 10, 0)
	streamWaitForwarded(car, "new-queue", 10)
	restartWith(t, car, file("new", "renamed_from: old-mirror", ""))
	s.wantExactly(t, "audit", ledger)
	s.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
}
