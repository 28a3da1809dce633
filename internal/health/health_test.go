package health

import (
	"slices"
	"testing"
	"time"
)

var now = time.Unix(1_800_000_000, 0)

func ago(cause Cause, age time.Duration) []Event {
	return []Event{{Concern{Cause: cause}, now.Add(-age)}}
}

func TestALinkIsOKOnlyWithNothingLostAndNobodyAwaited(t *testing.T) {
	for name, c := range map[string]struct {
		link   Link
		health Health
		causes []Cause
	}{
		"running":          {Link{State: Running, Lag: DefaultMaxLag}, OK, nil},
		"throttled":        {Link{State: Throttled}, OK, nil},
		"standby":          {Link{State: Standby}, OK, nil},
		"connecting":       {Link{State: Connecting}, Failing, nil},
		"a later state":    {Link{State: "new"}, Failing, nil},
		"down and parked":  {Link{State: Down, Parked: 1}, Failing, []Cause{Parked}},
		"paused":           {Link{State: Halted}, Attention, []Cause{Paused}},
		"late":             {Link{State: Running, Lag: DefaultMaxLag + 1}, Attention, []Cause{Lag}},
		"late by its file": {Link{State: Running, Lag: 2 * time.Second, MaxLag: time.Second}, Attention, []Cause{Lag}},
		"allowed to wait":  {Link{State: Running, Lag: time.Hour, MaxLag: 2 * time.Hour}, OK, nil},
		"a recent gap":     {Link{State: Standby, Events: ago(Gap, 59*time.Minute)}, Attention, []Cause{Gap}},
		"an old gap":       {Link{State: Running, Events: ago(Gap, time.Hour)}, OK, nil},
		"gravest first": {
			Link{State: Halted, Parked: 2, Concerns: []Concern{{Cause: Relay}, {Cause: Policy}}, Events: ago(Discarding, 0)},
			Attention, []Cause{Discarding, Policy, Parked, Paused, Relay},
		},
	} {
		verdict := Assess(now, c.link)
		var causes []Cause
		for _, found := range verdict.Attention {
			causes = append(causes, found.Cause)
		}
		if verdict.Health != c.health || !slices.Equal(causes, c.causes) {
			t.Errorf("%s: %s %v, want %s %v", name, verdict.Health, causes, c.health, c.causes)
		}
	}
}

func TestSeverityPutsTheWorstLinkFirst(t *testing.T) {
	links := []Link{
		{State: "new"}, {State: Down}, {State: Connecting, Events: ago(Gap, 0)},
		{State: Standby, Concerns: []Concern{{Cause: "new"}}}, {State: Standby, Events: ago(Gap, 0)}, {State: Running, Parked: 1},
		{State: Halted}, {State: Standby, Concerns: []Concern{{Cause: Unprotected}}},
		{State: Throttled}, {State: Running}, {State: Standby},
	}
	severity := func(l Link) int { return Assess(now, l).Severity(l.State) }
	for i, link := range links[1:] {
		if severity(links[i]) <= severity(link) {
			t.Errorf("%+v does not come before %+v", links[i], link)
		}
	}
}

func TestALinkThatStandsStillGetsNoAdviceOnSpeed(t *testing.T) {
	for _, state := range []State{Down, Blocked, Halted} {
		if lag := Assess(now, Link{State: state, Lag: time.Hour}).Attention[0]; lag.Cause != Lag || lag.Remedy != "" {
			t.Errorf("%s: %+v", state, lag)
		}
	}
}
