package bridge

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/report"
	"github.com/wanbridge/wanbridge/internal/wake"
)

// reportReuse is how long one reading of the links serves the reports to all clusters.
const reportReuse = time.Second

// reporting is what a process sends and hears. It has locks of its own, so that no report ever holds up a link.
type reporting struct {
	process, host string
	started       time.Time
	routes        sync.Map // of *reportRoute, by cluster

	mu   sync.Mutex // may be taken under the bridge's lock
	view *fleetView

	readingMu sync.Mutex   // is taken before the bridge's lock
	header    reportHeader // of the last reading
	lines     []reportLine
}

func newReporting() *reporting {
	host, _ := os.Hostname() // without it, a report still names its site
	return &reporting{process: rand.Text(), host: host, started: time.Now(), view: newFleetView()}
}

// reportRoute is the bridge as one cluster's report.Carrier sees it.
type reportRoute struct {
	plan.ReportRoute
	bridge   *Bridge
	stopping func() bool // the whole bridge is
	yield    wake.Signal
	task     task
	logged   map[report.Refusal]bool // under reporting.mu
}

// reconcileReports keeps a carrier running for each cluster that gets reports. An unchanged one is left alone.
func (s *supervisor) reconcileReports(ctx context.Context, cfg *config.Config) {
	b, wanted := s.bridge, plan.ReportRoutes(cfg)
	b.reports.update(func(v *fleetView) { v.expect(time.Now(), cfg) })
	former := map[string]task{}
	for _, value := range b.reports.routes.Range {
		old, _ := value.(*reportRoute)
		if name := old.Cluster.Name; reflect.DeepEqual(old.ReportRoute, wanted[name]) {
			delete(wanted, name)
		} else {
			b.reports.routes.Delete(name)
			old.task.stop()
			former[name] = old.task
		}
	}
	network := b.network(cfg.Site)
	network.Observe, network.AtLimit = nil, nil
	for name, route := range wanted {
		r := &reportRoute{ReportRoute: route, bridge: b, stopping: func() bool { return ctx.Err() != nil }, yield: wake.New(), logged: map[report.Refusal]bool{}}
		carrier := report.Carrier{
			Sidecar: r, Key: reportKey(b.reports.process, name), Yield: r.yield,
			Sender: network.Connector(route.Cluster, route.Cluster.VHost, "", "reports"),
			Trial:  network.Connector(route.Cluster, route.Cluster.VHost, "", "trial"),
		}
		if route.Listens {
			carrier.Listener = network.Connector(route.Cluster, route.Cluster.VHost, "", "fleet")
		}
		r.task = s.replace(ctx, former[name], func(ctx context.Context) {
			carrier.Run(ctx)
			if !r.stopping() {
				b.reports.update(func(v *fleetView) { v.dropCluster(name) })
			}
		})
		b.reports.routes.Store(name, r)
	}
}

func (r *reporting) update(change func(*fleetView)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(r.view)
}

// yield makes room at a cluster where a link has met a limit.
func (r *reporting) yield(cluster string) {
	value, _ := r.routes.Load(cluster)
	if route, found := value.(*reportRoute); found {
		route.yield.Send()
	}
}

// ownReport returns the process's status, and the same as a report of all its links.
func (b *Bridge) ownReport() (Status, siteReport) {
	b.mu.Lock()
	defer b.mu.Unlock()
	status, memberOf := b.status(), map[string]string{}
	for id, set := range b.memberSets {
		for _, member := range set.running {
			memberOf[member.ID] = id
		}
	}
	own := siteReport{reportHeader{Host: b.reports.host, Started: b.reports.started, Time: status.Time}, make([]reportedLink, len(status.Links))}
	for i, link := range status.Links {
		own.links[i] = reportedLink{LinkStatus: link, MemberOf: memberOf[link.Name]}
		if r := b.links[link.Name]; r != nil {
			own.links[i].Site = r.link.Site()
		} else {
			own.links[i].Site = b.memberSets[link.Name].link.Site()
		}
	}
	return status, own
}

// Report has only the links with an end at the cluster, so that one spoke or partner does not learn of another's.
func (r *reportRoute) Report() []byte {
	all := r.bridge.reports
	all.readingMu.Lock()
	defer all.readingMu.Unlock()
	if time.Since(all.header.Time) > reportReuse {
		_, own := r.bridge.ownReport()
		all.update(func(v *fleetView) { v.forget(time.Now(), own, v.inFile) })
		all.header, all.lines = own.reportHeader, own.lines()
	}
	return all.header.pack(slices.DeleteFunc(slices.Clone(all.lines), func(l reportLine) bool {
		return l.from != r.Cluster.Name && l.to != r.Cluster.Name
	}))
}

func (r *reportRoute) Farewell() []byte {
	header := reportHeader{Host: r.bridge.reports.host, Farewell: muted}
	if r.stopping() {
		header.Farewell = stopped
	}
	return header.pack(nil)
}

func (r *reportRoute) Hear(key string, body []byte) {
	if b := r.bridge; !strings.HasPrefix(key, b.reports.process) {
		b.reports.update(func(v *fleetView) {
			b.metrics.reports.WithLabelValues(string(v.hear(time.Now(), r.Cluster.Name, key, body))).Inc()
		})
	}
}

// Trouble logs each refusal once. Any other trouble is that of the links too, and they log it.
func (r *reportRoute) Trouble(err error) {
	refusal, news := errors.AsType[report.Refusal](err)
	r.bridge.reports.update(func(v *fleetView) {
		v.setTrouble(time.Now(), r.Cluster.Name, err)
		news, r.logged[refusal] = news && !r.logged[refusal], true
	})
	if news {
		r.bridge.log.Info("no reports pass at a cluster, so sidecars may show each other's links as unknown; the links are not affected",
			"cluster", r.Cluster.Name, "reason", refusal.Error(), "remedy", fault.Remedy(err))
	}
}
