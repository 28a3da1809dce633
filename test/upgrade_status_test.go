//go:build upgrade

package test

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestUpgradeStatusOfEitherVersionReadsASidecarOfTheOther(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	s.eu.Queue("out", lab.Classic)
	released := sidecar.Released.Start(t, s.file(moveLink), "--site", "eu")
	released.WaitRunning()
	wantSuccess(t, sidecar.Run(t, "status", "--strict", released.Address), " ok\n")

	wantSuccess(t, released.Run("pause", "move"))
	released.WaitState("move", "paused")
	wantSuccess(t, sidecar.Run(t, "status", released.Address), "needs attention (paused)")
	wantFailure(t, sidecar.Run(t, "status", "--strict", released.Address), "1 link in need of attention")

	released.Stop()
	current := s.start(moveLink)
	current.WaitState("move", "paused")
	wantSuccess(t, sidecar.Released.Run(t, "status", current.Address), "move is paused")
}
