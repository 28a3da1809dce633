package engine

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestReadingAStatusChangesNothing(t *testing.T) {
	onFakeClock(t, &ends{ready: 200, deaf: true}, asIs, func(r rig) {
		time.Sleep(2*time.Second + busyTick/4) // between two ticks
		synctest.Wait()
		r.with(func() { r.alarm = "low on memory" })

		if state := r.Snapshot().State; state != Blocked {
			t.Errorf("the snapshot shows %s during an alarm", state)
		}
		r.Link.mu.Lock()
		recorded, logged := r.condition.State, r.spec.Log.logged.State
		r.Link.mu.Unlock()
		if recorded != Running || logged != Running {
			t.Errorf("the snapshot made the link record %s and log %s", recorded, logged)
		}
	})
}
