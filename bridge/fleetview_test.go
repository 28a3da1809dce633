package bridge

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/report"
)

const fleetFile = `
clusters:
  eu: {uri: "amqp://eu.example", management: "http://eu.example"}
  us: {uri: "amqp://us.example"}
  ap: {uri: "amqp://ap.example"}
links:
  - {name: orders, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}}
  - {name: jobs, from: {cluster: eu, queue_pattern: ^job}, to: {cluster: us}}
  - {name: far, from: {cluster: eu, queue: far}, to: {cluster: ap, queue: in}}
`

// watcher is a sidecar's view, with a clock that the test moves.
type watcher struct {
	*fleetView
	t            testing.TB
	started, now time.Time
	own          []reportedLink
}

func watchAt(t testing.TB, site string) *watcher {
	t.Helper()
	cfg, err := config.Parse("w.yaml", []byte(fleetFile), config.Options{Site: site})
	if err != nil {
		t.Fatal(err)
	}
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	w := &watcher{fleetView: newFleetView(), t: t, started: start, now: start.Add(time.Hour)}
	w.expect(start, cfg)
	return w
}

// reported is a link at eu. A name such as jobs_1 is that of a member of jobs.
func reported(name string, state health.State) reportedLink {
	link := reportedLink{LinkStatus: LinkStatus{Name: name, State: string(state)}, Site: "eu"}
	if pattern, _, member := strings.Cut(name, "_"); member {
		link.MemberOf = pattern
	}
	link.setHealth(health.Assess(time.Time{}, health.Link{State: state}).Health)
	return link
}

func (w *watcher) report(host string, links ...reportedLink) siteReport {
	return siteReport{reportHeader{Host: host, Started: w.started, Time: w.now}, links}
}

func (w *watcher) send(host string, r siteReport) {
	w.t.Helper()
	if outcome := w.hear(w.now, w.site, reportKey(host, w.site), r.encode()); outcome != accepted {
		w.t.Fatalf("the report of %s is %s", host, outcome)
	}
}

func (w *watcher) from(host string, links ...reportedLink) { w.send(host, w.report(host, links...)) }

func (w *watcher) farewell(host string, why farewell) {
	w.send(host, siteReport{reportHeader: reportHeader{Farewell: why}})
}

// pass moves the clock by whole periods, and calls each function at the end of each.
func (w *watcher) pass(d time.Duration, each ...func()) {
	for range d / report.Period {
		w.now = w.now.Add(report.Period)
		for _, do := range each {
			do()
		}
		w.forget(w.now, w.report("self", w.own...), w.inFile)
	}
}

func (w *watcher) view() []FleetLink {
	links, _ := w.links(w.now, w.report("self", w.own...))
	return links
}

func (w *watcher) link(name string) FleetLink {
	links := w.view()
	if i := slices.IndexFunc(links, func(l FleetLink) bool { return l.Name == name }); i >= 0 {
		return links[i]
	}
	return FleetLink{}
}

// want takes a health, a host and a part of the reason.
func (w *watcher) want(name string, h health.Health, host, reason string) FleetLink {
	w.t.Helper()
	link := w.link(name)
	if link.Health != string(h) || link.Host != host || !strings.Contains(link.Reason, reason) {
		w.t.Fatalf("%s is %q on %q (%s), want %s on %q (%s)", name, link.Health, link.Host, link.Reason, h, host, reason)
	}
	return link
}

func (w *watcher) wantNames(want string) {
	w.t.Helper()
	var names []string
	for _, link := range w.view() {
		names = append(names, link.Name)
	}
	if got := strings.Join(names, " "); got != want {
		w.t.Fatalf("the view has %q, want %q", got, want)
	}
}

func TestAnOutageAndItsEndShowWithin20Seconds(t *testing.T) {
	const (
		step, goal, length = 250 * time.Millisecond, 20 * time.Second, time.Minute
		noticed            = 7 * time.Second  // by a connection, at the default heartbeat
		redialled          = 14 * time.Second // a dial that the outage swallowed, the wait after it, and the next
	)
	for phase := time.Duration(0); phase < report.Period; phase += step {
		standby, destination := watchAt(t, "eu"), watchAt(t, "us")
		standby.own = []reportedLink{reported("orders", health.Standby)}
		cut := standby.now.Add(2*report.Period + phase)
		healed := cut.Add(length)
		for since, start := time.Duration(0), standby.now; since < 3*length; since += step {
			now := start.Add(since)
			standby.now, destination.now = now, now
			if since%report.Period == 0 {
				link := reported("orders", health.Running)
				if now.Sub(cut) >= noticed && now.Sub(healed) < redialled {
					link = reported("orders", health.Down)
				}
				if standby.from("a", link); now.Before(cut) || now.Sub(healed) >= redialled {
					destination.from("a", link)
				}
				standby.forget(now, standby.report("self", standby.own...), standby.inFile)
				destination.forget(now, siteReport{}, destination.inFile)
			}
			for _, w := range []*watcher{standby, destination} {
				if now.Before(cut) || now.Sub(healed) >= goal {
					w.want("orders", health.OK, "a", "")
				} else if now.Sub(cut) >= goal && now.Before(healed) {
					w.want("orders", health.Failing, "a", "")
				}
			}
		}
	}
}

func TestALinkIsUnknownUntilHeardAndFailingOnceSilent(t *testing.T) {
	w := watchAt(t, "us")
	w.pass(time.Hour)
	w.wantNames("jobs orders") // and not the link between two other sites
	unknown := w.want("orders", health.Unknown, "", "no sidecar has reported")

	busy := reported("orders", health.Running)
	busy.LagKnown, busy.BacklogKnown, busy.BacklogMessages, busy.MessagesPerSecond = true, true, 7, 100
	w.from("a", busy)
	heardAt := w.now
	w.pass(10 * time.Second)
	ok := w.want("orders", health.OK, "a", "")
	if !ok.Active || !ok.BacklogKnown || ok.Own || ok.ReportAgeSeconds != 10 || ok.Severity >= unknown.Severity {
		t.Errorf("%+v", ok)
	}
	for _, wait := range []time.Duration{5 * time.Second, 48 * time.Hour} {
		w.pass(wait)
		link := w.want("orders", health.Failing, "a", heardAt.Format(time.RFC3339))
		if link.Active || link.LagKnown || link.BacklogKnown || link.BacklogMessages != 7 || link.MessagesPerSecond != 0 || link.Severity <= unknown.Severity {
			t.Errorf("%+v", link)
		}
	}
}

func TestAnAlarmHereExplainsOnlyTheSilenceThatItBegan(t *testing.T) {
	w := watchAt(t, "us")
	w.from("gone", reported("jobs", health.Running))
	w.pass(time.Minute, func() { w.from("a", reported("orders", health.Running)) })
	w.pass(10 * time.Second)
	w.setTrouble(w.now, "us", errors.New("an alarm"))
	w.pass(time.Hour)
	w.want("orders", health.Unknown, "a", "an alarm")
	w.want("jobs", health.Failing, "gone", "no report")
	if _, notices := w.links(w.now, siteReport{}); len(notices) != 1 || !strings.Contains(notices[0].Text, "an alarm") {
		t.Errorf("the notices are %v", notices)
	}

	w.setTrouble(w.now, "us", nil)
	w.pass(10 * time.Second)
	w.want("orders", health.Unknown, "a", "an alarm")
	w.pass(5 * time.Second)
	w.want("orders", health.Failing, "a", "no report")
}

func TestAStandbyIsNeverGreenOnItsOwnWord(t *testing.T) {
	w := watchAt(t, "eu")
	w.own = []reportedLink{reported("orders", health.Standby)}
	w.want("orders", health.Unknown, "self", "the active replica sends no reports")

	w.from("a", reported("orders", health.Running))
	if link := w.want("orders", health.OK, "a", ""); len(link.Others) != 1 || !link.Others[0].Own || link.Others[0].Active {
		t.Errorf("the other replicas are %+v", link.Others)
	}
	w.pass(time.Minute) // it is frozen, and keeps the lease
	w.want("orders", health.Failing, "a", "no report")

	w.own = []reportedLink{reported("orders", health.Running)}
	w.want("orders", health.OK, "self", "")
	if w.pass(report.Period); len(w.senders) != 0 || w.kept != 0 {
		t.Errorf("%d senders are kept, of weight %d", len(w.senders), w.kept)
	}
}

func TestReplicasThatShareLinksHandThemOverWithoutAFlicker(t *testing.T) {
	w := watchAt(t, "us")
	w.from("a", reported("orders", health.Running), reported("jobs_1", health.Standby))
	w.from("b", reported("orders", health.Standby), reported("jobs_1", health.Running))
	w.from("cut-off", reported("orders", health.Down), reported("jobs_1", health.Down))
	w.want("orders", health.OK, "a", "")
	w.want("jobs_1", health.OK, "b", "")
	w.farewell("cut-off", muted)

	steppedBack := reported("orders", health.Standby)
	steppedBack.Since = w.now
	w.from("a", steppedBack, reported("jobs_1", health.Standby))
	w.want("orders", health.OK, "a", "")
	w.pass(report.Period, func() { w.from("b", reported("orders", health.Running), reported("jobs_1", health.Running)) })
	w.want("orders", health.OK, "b", "")
}

func TestAReplicaThatStopsFailsItsLinksOnlyIfNoneTakesThem(t *testing.T) {
	running, standby := reported("orders", health.Running), reported("orders", health.Standby)
	for name, c := range map[string]struct {
		other        []reportedLink
		health       health.Health
		host, reason string
	}{
		"another takes over":             {[]reportedLink{running}, health.OK, "b", ""},
		"one that is unheard takes over": {[]reportedLink{standby}, health.Unknown, "b", "sends no reports"},
		"it was the last":                {nil, health.Failing, "a", "stopped at"},
	} {
		t.Run(name, func(t *testing.T) {
			w := watchAt(t, "us")
			w.from("a", running)
			w.farewell("a", stopped)
			if w.want("orders", health.OK, "a", "").Active {
				t.Error("a replica that has stopped is active")
			}
			w.pass(time.Minute, func() { w.from("b", c.other...) })
			w.want("orders", c.health, c.host, c.reason)
		})
	}

	w := watchAt(t, "us")
	w.from("a", running)
	w.farewell("a", muted)
	w.pass(time.Minute)
	w.want("orders", health.Unknown, "", "")
}

func TestMembersStandInForTheirPatternAndLeaveWithIt(t *testing.T) {
	w := watchAt(t, "us")
	w.from("a", reported("jobs_1", health.Running), reported("jobs_2", health.Running))
	w.wantNames("jobs_1 jobs_2 orders")
	w.pass(time.Minute)
	w.want("jobs_2", health.Failing, "a", "no report")

	// Each restart is a new sender, and none of the old ones may linger.
	for i := range 100 {
		w.pass(report.Period, func() { w.from(fmt.Sprint("pod", i), reported("jobs_1", health.Running)) })
	}
	if w.wantNames("jobs_1 orders"); len(w.senders) > 3 {
		t.Errorf("%d senders are kept", len(w.senders))
	}
}

func TestALinkThatTheFileDoesNotPlaceThereIsMarkedAndHasNoSeries(t *testing.T) {
	w := watchAt(t, "us")
	misplaced, behind := reported("orders", health.Running), reported("jobs_2", health.Running)
	misplaced.Site, behind.LagSeconds = "ap", 9
	w.from("a", misplaced, reported("stray", health.Down), reported("orders_1", health.Down), reported("jobs_1", health.Down), behind)
	var marked []string
	for _, link := range w.view() {
		if link.Unexpected {
			marked = append(marked, link.Name+"@"+link.Site)
		}
	}
	if want := []string{"orders@ap", "orders_1@eu", "stray@eu"}; !slices.Equal(marked, want) {
		t.Errorf("marked are %v, want %v", marked, want)
	}

	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collectFleet(out, Fleet{Links: w.view()}) }))
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var series []string
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if value := m.GetGauge().GetValue(); value != 0 {
				series = append(series, fmt.Sprint(m.GetLabel()[0].GetValue(), " ", m.GetLabel()[1].GetValue(), " ", value))
			}
		}
	}
	if want := []string{"jobs eu 9", "failing jobs 1", "unknown orders 1"}; !slices.Equal(series, want) {
		t.Errorf("the series are %q, want %q", series, want)
	}

	w.pass(silenceLimit)
	w.wantNames("jobs_1 jobs_2 orders")
}

func TestAFloodIsBoundedAndCrowdsNobodyOut(t *testing.T) {
	w := watchAt(t, "us")
	w.from("a", reported("orders", health.Running))
	var strays []reportedLink
	for i := range 2 * maxUnexpected {
		strays = append(strays, reported(fmt.Sprint("stray", i), health.Down))
	}
	flood, outcomes := w.report("x", strays...).encode(), map[reportOutcome]int{}
	w.pass(2*report.Period, func() {
		for range 10_000 {
			outcomes[w.hear(w.now, "us", "loud", flood)]++
		}
		for i := range 10_000 {
			outcomes[w.hear(w.now, "us", fmt.Sprint(w.now, i), flood)]++
		}
		w.from("a", reported("orders", health.Running))
		if w.kept > maxKept || w.spent > maxPerPeriod || len(w.read) > maxPerPeriod/reportWeight {
			t.Fatalf("kept %d, spent %d, and counting %d senders", w.kept, w.spent, len(w.read))
		}
	})
	if outcomes[accepted] == 0 || outcomes[accepted] > 30 || outcomes[accepted]+outcomes[excess] != 40_000 {
		t.Errorf("the outcomes are %v", outcomes)
	}
	w.want("orders", health.OK, "a", "")
	if links, notices := w.links(w.now, siteReport{}); len(links) != maxUnexpected+2 || len(notices) != 1 {
		t.Errorf("the view has %d links, and the notices %v", len(links), notices)
	}
	if w.pass(silenceLimit); len(w.senders) != 1 {
		t.Errorf("%d senders outlast the flood", len(w.senders))
	}
}
