//go:build upgrade

package test

import (
	"fmt"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestUpgradeCommandsOfEachBuildPauseAndResumeTheOther(t *testing.T) {
	t.Parallel()
	builds := []sidecar.Build{sidecar.Released, sidecar.Current}
	for _, runs := range builds {
		for _, pauses := range builds {
			t.Run(fmt.Sprint(runs, " runs, ", pauses, " pauses"), func(t *testing.T) {
				t.Parallel()
				d := newDesk(t)
				d.eu.Queue("out", lab.Classic)
				s := runs.Start(t, d.file(deskQueueLink))
				s.WaitRunning()
				for _, resumes := range builds {
					wantSuccess(t, pauses.Run(t, "pause", "a", "--config", s.Config), "a paused")
					s.WaitState("a", "paused")
					wantSuccess(t, resumes.Run(t, "resume", "a", "--config", s.Config), "a resumed")
					s.WaitState("a", "running")
				}
			})
		}
	}
}

func TestUpgradeProtectsAReleasedPauseFromPolicies(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", lab.Classic)
	released := runRelease(t, d.file(deskQueueLink))
	pauseLink(t, released)
	current := sidecar.StartFile(t, released.Config)
	current.WaitState("a", "paused")
	current.Stop()

	// The release declares the pause queue again, empty, which must not pass for a purge.
	d.eu.Put("policies", "own", lab.Object{"pattern": `pause$`, "definition": lab.Object{"expires": 1000}})
	released.WaitState("a", "running")
	lab.Eventually(t, "the witness to expire", func() bool {
		_, err := d.eu.Inspect("wanbridge.a.witness.pause")
		return err != nil
	})
	d.eu.Delete("policies", "own")
	current.Restart()
	released.WaitState("a", "paused")
	wantStaysPaused(t, current, released)
}

func TestUpgradeReleasedStandbyHonoursALeaseUnderExpires(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", lab.Classic)
	d.eu.Put("policies", "own", lab.Object{"pattern": `^wanbridge\.`, "definition": lab.Object{"expires": 2000}})
	current := sidecar.Start(t, d.file(deskQueueLink))
	current.WaitRunning()
	lab.Pause(t, policyTime/2)
	released := sidecar.Released.Start(t, d.file(deskQueueLink))
	released.WaitState("a", "standby")
	current.Stop()
	released.WaitState("a", "running")
}
