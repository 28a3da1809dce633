package engine

import (
	"log/slog"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/health"
)

func detectorOf(link config.Link, sourceKeepsNoCopy bool) *lossDetector {
	link.StallTimeout = time.Minute
	return newLossDetector(Spec{Link: link, SourceKeepsNoCopy: sourceKeepsNoCopy, Log: NewLog(slog.New(slog.DiscardHandler), NewMeter(nil))})
}

func (d *lossDetector) health(now time.Time) health.Health {
	d.check(now)
	return health.Assess(now, health.Link{State: Running, Concerns: d.spec.Log.Concerns(), Events: d.spec.Log.Events()}).Health
}

func defaultLink() config.Link { return config.NewLink("l", config.Source{}, config.Destination{}) }

func TestADropIsRoutineOnlyIfNothingIsLost(t *testing.T) {
	for noCopy, losses := range map[bool]map[Reason]bool{
		true:  {ReasonRejected: true, ReasonHopLimit: true, ReasonUnroutable: true},
		false: {ReasonRejected: true},
	} {
		for reason := range reasons {
			d, now := detectorOf(defaultLink(), noCopy), time.Now()
			d.spec.Log.meter.dropped.add(reason)
			if got := d.health(now); (got != health.OK) != losses[reason] {
				t.Errorf("%s with SourceKeepsNoCopy %v: %s", reason, noCopy, got)
			}
			if got := d.health(now.Add(health.EventLife)); got != health.OK {
				t.Errorf("%s with SourceKeepsNoCopy %v, an hour later: %s", reason, noCopy, got)
			}
		}
	}
}

func TestARoutedMessageExcusesOnlyTheDropsJustBeforeIt(t *testing.T) {
	for wait, want := range map[time.Duration]health.Health{time.Second: health.OK, time.Minute: health.Attention} {
		link := defaultLink()
		link.OnUnroutable = config.Drop
		d, now := detectorOf(link, false), time.Now()
		d.spec.Log.meter.dropped.add(ReasonUnroutable)
		if d.health(now) == health.OK || d.health(now.Add(wait)) == health.OK {
			t.Error("ok with nothing routed")
		}
		d.spec.Log.meter.forwarded.Add(1)
		if got := d.health(now.Add(wait)); got != want {
			t.Errorf("routed after %v: %s, want %s", wait, got, want)
		}
	}
}

func TestLettingGoOfMessagesThatWereAckedEarlyIsAGap(t *testing.T) {
	for mode, gaps := range map[config.AckMode]int64{config.OnConfirm: 0, config.OnPublish: 1, config.NoAck: 1} {
		link := defaultLink()
		link.AckMode = mode
		d := detectorOf(link, false)
		d.onSessionEnd(time.Now(), 0)
		d.onSessionEnd(time.Now(), 3)
		if got := d.spec.Log.meter.Counts().Gaps; got != gaps {
			t.Errorf("%s: %d gaps, want %d", mode, got, gaps)
		}
	}
}
