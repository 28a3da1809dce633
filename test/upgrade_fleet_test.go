//go:build upgrade

package test

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestUpgradeALinkThatTheReleaseRunsIsUnknownUntilItIsTakenOver(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	s.eu.Queue("out", lab.Classic)
	released := sidecar.Released.Start(t, s.file(moveLink), "--site", "eu")
	released.WaitRunning()
	standby, destination := s.start(moveLink), sidecar.Start(t, s.file(moveLink), "--site", "us")
	lab.Eventually(t, "the standby to be heard", func() bool { return destination.Fleet().Links[0].State == "standby" })
	for _, watcher := range []*sidecar.Sidecar{standby, destination} {
		watcher.WaitFleet("move", "unknown")
		wantSuccess(t, sidecar.Run(t, "status", "--fleet", watcher.Address), "the active replica sends no reports")
		wantFailure(t, sidecar.Run(t, "status", "--fleet", "--strict", watcher.Address), "1 link not heard of")
	}
	wantFailure(t, sidecar.Run(t, "status", "--fleet", released.Address), "without --fleet")

	released.Stop()
	destination.WaitFleet("move", "ok")
}
