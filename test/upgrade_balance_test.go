//go:build upgrade

package test

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestUpgradeReleasedReplicaIsNotCountedButMayTakeALink(t *testing.T) {
	t.Parallel()
	s := newSharedLinks(t, 4)
	first := sidecar.Start(t, s.yaml)
	first.WaitRunning()
	wantExactlyOnce := s.flow(t)
	released := sidecar.Released.Start(t, s.yaml)
	for link := range s.traffic {
		released.WaitState(link, "standby")
	}
	first.WaitMetric(1, "wanbridge_replicas")

	replicas := sidecar.Replicas{first, sidecar.Start(t, s.yaml), released}
	lab.Eventually(t, "two links to run in the other replicas", func() bool {
		split := replicas.Split()
		return split[0] == 2 && split[1]+split[2] == 2
	})
	first.WaitMetric(2, "wanbridge_replicas")

	released.Stop()
	replicas[:2].WaitSplit(2, 2)
	wantExactlyOnce()
}
