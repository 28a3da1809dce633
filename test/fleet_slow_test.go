//go:build slow

package test

import (
	"fmt"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestSlowAnAlarmAtTheWatchersBrokerExplainsTheSilence(t *testing.T) {
	t.Parallel()
	s := sitesOn(t, atSource, euNode, spares.Take(t, 1)[0])
	s.eu.Queue("out", lab.Classic)
	s.run(moveLink)
	destination := sidecar.Start(t, s.file(moveLink), "--site", "us")
	destination.WaitFleet("move", "ok")

	clearAlarm := s.us.Node.Alarm(t, lab.Memory)
	destination.WaitFleet("move", "unknown")
	fleet := destination.Fleet()
	wantText(t, fleet.Links[0].Reason, "alarm")
	wantText(t, fmt.Sprint(fleet.Notices), "memory")
	clearAlarm()
	destination.WaitFleet("move", "ok")
}
