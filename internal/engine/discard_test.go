package engine

import (
	"log/slog"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/health"
)

func discardsOf(link config.Link) *discards {
	link.StallTimeout = time.Minute
	return newDiscards(Spec{Link: link, Log: NewLog(slog.New(slog.DiscardHandler), NewMeter(nil))})
}

func (d *discards) health(now time.Time) health.Health {
	d.check(now)
	return health.Assess(now, health.Link{State: Running, Concerns: d.journal.Concerns(), Events: d.journal.Events()}).Health
}

func linkFrom(kind config.Kind) config.Link {
	return config.NewLink("l", config.Source{Endpoint: config.Endpoint{Kind: kind}}, config.Destination{})
}

func TestADropIsRoutineOnlyIfNothingIsLost(t *testing.T) {
	for kind, losses := range map[config.Kind]map[Reason]bool{
		config.Queue:    {ReasonRejected: true, ReasonHopLimit: true, ReasonUnroutable: true},
		config.Exchange: {ReasonRejected: true},
		config.Stream:   {ReasonRejected: true},
	} {
		for _, reason := range DropReasons {
			d, now := discardsOf(linkFrom(kind)), time.Now()
			d.journal.meter.dropped[reason].Add(1)
			if got := d.health(now); (got != health.OK) != losses[reason] {
				t.Errorf("%s from a %s: %s", reason, kind, got)
			}
			if got := d.health(now.Add(health.EventLife)); got != health.OK {
				t.Errorf("%s from a %s, an hour later: %s", reason, kind, got)
			}
		}
	}
}

func TestARoutedMessageExcusesOnlyTheDropsJustBeforeIt(t *testing.T) {
	for wait, want := range map[time.Duration]health.Health{time.Second: health.OK, time.Minute: health.Attention} {
		link := linkFrom(config.Exchange)
		link.OnUnroutable = config.Drop
		d, now := discardsOf(link), time.Now()
		d.journal.meter.dropped[ReasonUnroutable].Add(1)
		if d.health(now) == health.OK || d.health(now.Add(wait)) == health.OK {
			t.Error("ok with nothing routed")
		}
		d.journal.meter.forwarded.Add(1)
		if got := d.health(now.Add(wait)); got != want {
			t.Errorf("routed after %v: %s, want %s", wait, got, want)
		}
	}
}

func TestLettingGoOfMessagesThatWereAckedEarlyIsAGap(t *testing.T) {
	for mode, gaps := range map[config.AckMode]int64{config.OnConfirm: 0, config.OnPublish: 1, config.NoAck: 1} {
		link := linkFrom(config.Queue)
		link.AckMode = mode
		d := discardsOf(link)
		d.onSessionEnd(time.Now(), 0)
		d.onSessionEnd(time.Now(), 3)
		if got := d.journal.meter.Counts().Gaps; got != gaps {
			t.Errorf("%s: %d gaps, want %d", mode, got, gaps)
		}
	}
}
