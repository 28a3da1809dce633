package scripts

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/report"
)

// fleet is two brokers whose sidecars report to each other.
type fleet struct {
	t      *testing.T
	eu, us *scripted.Broker
	usKeys string // more keys of the cluster us

	mu  sync.Mutex
	log bytes.Buffer
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	f := &fleet{t: t, eu: scripted.Start(t, "4.2.5"), us: scripted.Start(t, "4.2.5")}
	f.eu.Queue("out", nil)
	f.us.Queue("in", nil)
	return f
}

func (f *fleet) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(line)
}

func (f *fleet) logged(text string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Count(f.log.String(), text)
}

func (f *fleet) file(site, link string) *config.Config {
	f.t.Helper()
	file := fmt.Appendf(nil, "clusters: {eu: %s, us: {uri: %q, %s}}\nlinks: [%s]", f.eu.ManagedCluster("app"), f.us.URI("app"), f.usKeys, link)
	cfg, err := config.Parse("links.yaml", file, config.Options{Site: site})
	if err != nil {
		f.t.Fatal(err)
	}
	return cfg
}

func (f *fleet) run(site, link string) sidecar {
	f.t.Helper()
	return runWith(f.t, bridge.Options{Log: slog.New(slog.NewTextHandler(f, nil))}, f.file(site, link))
}

// sees waits until the fleet view has these links, each as its name, health and state.
func (s sidecar) sees(want ...string) (links []bridge.FleetLink) {
	s.t.Helper()
	defer func() {
		if s.t.Failed() {
			s.t.Logf("the last view: %+v", s.Fleet())
		}
	}()
	eventually(s.t, fmt.Sprintf("the view has %q", want), func() bool {
		links = s.Fleet().Links
		return slices.EqualFunc(links, want, func(l bridge.FleetLink, want string) bool {
			return strings.HasSuffix(l.MemberOf+" "+l.From.Name+" "+l.Health+" "+l.State, want)
		})
	})
	return links
}

func (s sidecar) notices(text string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("the view notices %q", text), func() bool { return strings.Contains(fmt.Sprint(s.Fleet().Notices), text) })
}

func reportConnections(b *scripted.Broker, method string) (count int) {
	for _, call := range b.Calls(method) {
		if strings.HasSuffix(call.Connection, " reports") || strings.HasSuffix(call.Connection, " fleet") {
			count++
		}
	}
	return count
}

func TestASiteWithNoLinkWatchesTheMembersOfAPatternUntilTheirSidecarStops(t *testing.T) {
	const pattern = "{name: jobs, from: {cluster: eu, queue_pattern: ^job}, to: {cluster: us}}"
	f := newFleet(t)
	f.eu.Queue("job1", nil)
	f.eu.Queue("job2", nil)
	watcher := f.run("us", pattern)
	watcher.sees("^job unknown unknown")

	runner := f.run("eu", pattern)
	link := watcher.sees("jobs job1 ok running", "jobs job2 ok running")[0]
	if link.Site != "eu" || link.Host != runner.Fleet().Host || link.Own || !link.Active || link.Unexpected || len(watcher.Status().Links) != 0 {
		t.Errorf("%+v", link)
	}
	runner.stop()
	eventually(t, "the stop is heard", func() bool { return !watcher.Fleet().Links[0].Active })
}

func TestAStandbyShowsTheActiveReplicaWithOrWithoutASite(t *testing.T) {
	t.Parallel()
	for _, site := range []string{"eu", ""} {
		t.Run("site "+site, func(t *testing.T) {
			f := newFleet(t)
			f.run(site, queueLink).sees("ok running")
			link := f.run(site, queueLink).sees("ok running")[0]
			if link.Own || len(link.Others) != 1 || !link.Others[0].Own {
				t.Errorf("%+v", link)
			}
		})
	}
}

func TestAClusterHearsOnlyOfTheLinksThatEndThere(t *testing.T) {
	f := newFleet(t)
	f.eu.Queue("private", nil)
	links := queueLink + ", {name: m, from: {cluster: eu, queue: private}, to: {cluster: eu, queue: secret}}"
	f.run("eu", links).sees("out ok running", "private ok running")
	f.run("us", queueLink).sees("out ok running")
}

func TestARefusalOfReportsIsOneNoticeAndOneError(t *testing.T) {
	t.Parallel()
	const all, released = ".*", `^(in|amq\.default)$`
	for name, c := range map[string]struct {
		grant  scripted.Permissions
		notice string
	}{
		"configure": {scripted.Permissions{Configure: released, Write: released, Read: released}, "no permission"},
		"write":     {scripted.Permissions{Configure: all, Write: released, Read: all}, "no permission"},
		"vhost":     {scripted.Permissions{Configure: all, Write: all, Read: all}, "default vhost"},
	} {
		t.Run(name, func(t *testing.T) {
			const link = "{name: l, from: {cluster: eu, queue: out}, to: {cluster: us, vhost: open, queue: in}}"
			f := newFleet(t)
			f.us.Grant("app", c.grant)
			f.us.On("connection.open", func(call scripted.Call) scripted.Answer {
				if name == "vhost" && call.Name == "/" {
					return scripted.CloseConnection(530, "NOT_ALLOWED - access to vhost '/' refused for user 'app'")
				}
				return nil
			})
			s := f.run("eu", link)
			s.notices(c.notice)
			s.Apply(f.file("eu", link))
			sent := reportConnections(f.eu, "basic.publish")
			eventually(t, "a period has passed", func() bool { return reportConnections(f.eu, "basic.publish") >= sent+2 })

			wantBodies(t, f.us, "in", f.eu.Send("out", 3))
			s.sees("ok running")
			if tries, lines := reportConnections(f.us, "connection.open"), f.logged("no reports pass"); tries != 1 || lines != 1 {
				t.Errorf("%d tries, and %d lines in the log", tries, lines)
			}
		})
	}
}

func TestNoReportsGoWhereTheFileForbidsThem(t *testing.T) {
	t.Parallel()
	const theirs = "{name: l, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in, declare: false}}"
	for name, c := range map[string]struct {
		keys, link string
		reports    bool
	}{
		"reports: false": {"reports: false", queueLink, false},
		"declare: false": {"", theirs, false},
		"reports: true":  {"reports: true", theirs, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.usKeys = c.keys
			f.run("eu", c.link)
			eventually(t, "two reports at eu", func() bool { return reportConnections(f.eu, "basic.publish") >= 2 })
			eventually(t, fmt.Sprint("reports at us: ", c.reports), func() bool { return (reportConnections(f.us, "connection.open") > 0) == c.reports })
		})
	}
}

func TestReportsMakeRoomForALinkAtALimit(t *testing.T) {
	f := newFleet(t)
	watcher, runner := f.run("us", queueLink), f.run("eu", queueLink)
	watcher.sees("ok running")

	var refused atomic.Bool
	f.us.On("connection.open", func(call scripted.Call) scripted.Answer {
		if strings.Contains(call.Connection, " publish") && reportConnections(f.us, "connection.close") == 0 {
			refused.Store(true)
			return scripted.CloseConnection(530, "NOT_ALLOWED - access to vhost '/' refused for user 'app': connection limit (4) is reached")
		}
		return nil
	})
	runner.Apply(f.file("eu", strings.Replace(queueLink, "name: l,", "name: l, lanes: 2,", 1)))
	runner.notices("the links come first")
	watcher.sees("unknown unknown") // and not failing, which silence would mean
	if wantBodies(t, f.us, "in", f.eu.Send("out", 3)); !refused.Load() {
		t.Error("the link met no limit")
	}
}

func TestReportsLeaveAFullBrokerForTheLinksOfOtherSidecars(t *testing.T) {
	f := newFleet(t)
	watcher := f.run("us", queueLink)
	eventually(t, "the sidecar listens", func() bool { return reportConnections(f.us, "basic.consume") == 1 })
	f.us.On("connection.open", func(scripted.Call) scripted.Answer {
		if reportConnections(f.us, "connection.close") == 0 {
			return scripted.CloseConnection(530, "NOT_ALLOWED - access to vhost '/' refused for user 'app': connection limit (2) is reached")
		}
		return nil
	})
	f.run("eu", queueLink)
	wantBodies(t, f.us, "in", f.eu.Send("out", 3))
	watcher.notices("the links come first")
}

func TestBadReportsAreCountedAndADeletedExchangeIsDeclaredAgain(t *testing.T) {
	f, registry := newFleet(t), prometheus.NewRegistry()
	watcher := runWith(t, bridge.Options{Registerer: registry}, f.file("us", queueLink))
	eventually(t, "the sidecar listens", func() bool { return reportConnections(f.us, "basic.consume") == 1 })
	f.us.Publish(scripted.Message{Exchange: report.Exchange, Key: "big", Body: make([]byte, 300<<10)})
	for range 100 {
		f.us.Publish(scripted.Message{Exchange: report.Exchange, Key: "loud", Body: []byte("pause l")})
	}
	counts := map[string]float64{}
	eventually(t, "all are counted", func() bool {
		time.Sleep(20 * time.Millisecond) // a scrape is not free
		families, _ := registry.Gather()
		for _, family := range families {
			for _, m := range family.GetMetric() {
				if family.GetName() == "wanbridge_reports_received_total" {
					counts[m.GetLabel()[0].GetValue()] = m.GetCounter().GetValue()
				}
			}
		}
		return counts["oversized"] == 1 && counts["malformed"]+counts["excess"] == 100
	})
	if counts["malformed"] == 0 || counts["excess"] == 0 {
		t.Errorf("the counts are %v", counts)
	}

	f.us.DeleteExchange(report.Exchange)
	f.run("eu", queueLink)
	watcher.sees("ok running")
}
