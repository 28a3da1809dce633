package bridge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/report"
)

const (
	// silenceLimit is how long a sidecar may be silent before its links are failing.
	silenceLimit = 3 * report.Period
	// maxUnexpected keeps links that are not in the file from burying those that are.
	maxUnexpected = 1000
)

// linkKey names a link among those of all sites.
type linkKey struct{ name, site string }

func (l reportedLink) key() linkKey { return linkKey{l.Name, l.Site} }

// fileKey names the link of the file that this one is, or is a member of.
func (l reportedLink) fileKey() linkKey { return linkKey{cmp.Or(l.MemberOf, l.Name), l.Site} }

func (l reportedLink) standsBy() bool { return l.State == string(health.Standby) }

// outage is a time in which reports could not pass at a cluster.
type outage struct {
	cause       error
	from, until time.Time // until is zero while it lasts
}

// fleetView makes one view of the file's links and the reports. It does no I/O, and takes the time as an argument.
type fleetView struct {
	reportStore
	site     string
	file     map[linkKey]config.Link
	loadedAt time.Time
	outages  map[string]outage // the last at each cluster
}

func newFleetView() *fleetView {
	return &fleetView{reportStore: reportStore{senders: map[string]*sender{}}, outages: map[string]outage{}}
}

func (v *fleetView) expect(now time.Time, cfg *config.Config) {
	v.site, v.file, v.loadedAt = cfg.Site, map[linkKey]config.Link{}, now
	for _, link := range cfg.Links {
		v.file[linkKey{link.ID, link.Site()}] = link
	}
}

func (v *fleetView) inFile(link reportedLink) bool {
	placed, found := v.file[link.fileKey()]
	return found && (link.MemberOf == "" || plan.For(placed).Expands)
}

// setTrouble takes why reports do not pass at a cluster, or nil if they do.
func (v *fleetView) setTrouble(now time.Time, cluster string, cause error) {
	o := v.outages[cluster]
	lasts := o.cause != nil && o.until.IsZero()
	switch {
	case cause != nil && lasts:
		o.cause = cause
	case cause != nil:
		o = outage{cause: cause, from: now}
	case lasts:
		o.until = now
	}
	v.outages[cluster] = o
}

// dropCluster forgets what was heard at a cluster where the sidecar listens no more, since that would soon seem silent.
func (v *fleetView) dropCluster(cluster string) {
	delete(v.outages, cluster)
	for key, from := range v.senders {
		if from.via == cluster {
			v.remove(key)
		}
	}
}

// account is what one replica says of a link.
type account struct {
	link *reportedLink
	from *sender
}

// links returns the view, given what this process would report now.
func (v *fleetView) links(now time.Time, own siteReport) (links []FleetLink, notices []Notice) {
	accounts, covered := map[linkKey][]account{}, map[linkKey]bool{}
	self, omitted := &sender{siteReport: own, heardAt: now}, 0
	for _, from := range append(slices.Collect(maps.Values(v.senders)), self) {
		for i := range from.links {
			link := &from.links[i]
			if accounts[link.key()] = append(accounts[link.key()], account{link, from}); from == self || v.inFile(*link) {
				covered[link.fileKey()] = true
			}
		}
		if !from.silent(now) {
			omitted = max(omitted, from.Omitted)
		}
	}
	links = make([]FleetLink, 0, len(accounts))
	for _, all := range accounts {
		link := v.resolve(now, all, self)
		// A link is expected by the word of this process, or else of the file. Only they may name a series.
		if i := slices.IndexFunc(all, func(a account) bool { return a.from == self }); i >= 0 {
			link.MemberOf = all[i].link.MemberOf
		} else {
			link.Unexpected = !v.inFile(*all[0].link)
		}
		if !link.Unexpected || link.ReportAgeSeconds < silenceLimit.Seconds() {
			links = append(links, link)
		}
	}
	for key, link := range v.file {
		if !covered[key] && (link.From.Cluster.Name == v.site || link.To.Cluster.Name == v.site) {
			links = append(links, neverHeard(v.loadedAt, link))
		}
	}
	slices.SortFunc(links, func(a, b FleetLink) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Site, b.Site)) })

	unexpected := 0
	links = slices.DeleteFunc(links, func(link FleetLink) bool {
		if link.Unexpected {
			unexpected++
		}
		return link.Unexpected && unexpected > maxUnexpected
	})
	if omitted = max(omitted, unexpected-maxUnexpected); omitted > 0 {
		notices = append(notices, Notice{now, fmt.Sprintf("there is no room for the reports of at least %d links", omitted)})
	}
	for _, cluster := range slices.Sorted(maps.Keys(v.outages)) {
		if o := v.outages[cluster]; o.cause != nil && o.until.IsZero() {
			notices = append(notices, Notice{o.from, fmt.Sprintf("no reports pass at %s: %v. %s", cluster, o.cause, fault.Remedy(o.cause))})
		}
	}
	return links, notices
}

func (s *sender) silent(now time.Time) bool { return now.Sub(s.heardAt) >= silenceLimit }

// rank is lower for an account that says more about whether the link moves. One replica that moves messages
// outweighs another that cannot. A replica that has stopped or missed a report counts only until another takes over.
func (a account) rank(now time.Time) int {
	switch silent, standsBy := a.from.silent(now), a.link.standsBy(); {
	case silent && (standsBy || a.from.Farewell != ""):
		return 6
	case silent:
		return 4
	case standsBy && a.from.Time.Sub(a.link.Since) < silenceLimit && a.link.Since.Sub(a.from.Started) > silenceLimit:
		return handingOver
	case standsBy:
		return 5
	case a.from.Farewell != "", now.Sub(a.from.heardAt) > report.Period*3/2:
		return 2
	case a.link.Health == string(health.Failing):
		return 1
	}
	return 0
}

// handingOver is the rank of a replica that has only just stepped back. The next one's report is yet to come.
const handingOver = 3

// resolve makes one link of its replicas' accounts.
func (v *fleetView) resolve(now time.Time, all []account, self *sender) FleetLink {
	slices.SortFunc(all, func(a, b account) int {
		return cmp.Or(cmp.Compare(a.rank(now), b.rank(now)), cmp.Compare(b.link.Severity, a.link.Severity),
			cmp.Compare(oneIf(b.link.LagKnown), oneIf(a.link.LagKnown)), // a paused standby knows no lag
			cmp.Compare(a.from.process, b.from.process))
	})
	replica := func(a account) Replica {
		active := !a.link.standsBy() && !a.from.silent(now) && a.from.Farewell == ""
		return Replica{a.from.Host, a.from == self, active, a.from.heardAt, max(0, now.Sub(a.from.heardAt).Seconds())}
	}
	best := all[0]
	link := FleetLink{LinkStatus: best.link.LinkStatus, Site: best.link.Site, MemberOf: best.link.MemberOf, Replica: replica(best)}
	listed := map[string]bool{best.from.process: true}
	for _, a := range all[1:] {
		if !listed[a.from.process] && !a.from.silent(now) && a.from.Farewell == "" && len(link.Others) < maxListed {
			link.Others, listed[a.from.process] = append(link.Others, replica(a)), true
		}
	}
	switch {
	case best.from.silent(now):
		v.markSilent(now, &link.LinkStatus, best.from)
	case best.link.standsBy() && best.rank(now) != handingOver && link.Health == string(health.OK):
		link.Reason, link.Remedy = "the active replica sends no reports", unheardRemedy
		link.setHealth(health.Unknown)
	}
	return link
}

// markSilent turns a link's last report into what its silence means.
func (v *fleetView) markSilent(now time.Time, link *LinkStatus, from *sender) {
	link.Since, link.MessagesPerSecond, link.BytesPerSecond = from.heardAt, 0, 0
	link.LagKnown, link.BacklogKnown = false, false
	at, verdict := from.heardAt.UTC().Format(time.RFC3339), health.Failing
	link.State = string(health.Down)
	// An outage here explains a silence that it began, until the sender has had time to be heard again.
	switch o := v.outages[from.via]; {
	case from.Farewell != "":
		link.Reason = fmt.Sprintf("its sidecar on %s stopped at %s, and no other reports", from.Host, at)
		link.Remedy = "Start that site's sidecar."
	case o.cause != nil && !from.silent(o.from) && (o.until.IsZero() || now.Sub(o.until) < silenceLimit):
		link.State, verdict = string(health.Unheard), health.Unknown
		link.Reason = fmt.Sprintf("no report since %s, because none passes at %s: %v", at, from.via, o.cause)
		link.Remedy = "Ask the link's own sidecar with `wanbridge status`."
	default:
		link.Reason = fmt.Sprintf("no report from its sidecar on %s since %s", from.Host, at)
		link.Remedy = fmt.Sprintf("Check that the sidecar runs, and the network path from it to %s.", from.via)
	}
	link.setHealth(verdict)
}

const unheardRemedy = "Check that the link's sidecar runs with this file, and is of a version that reports. Its log says if it lacks permission to report."

func neverHeard(since time.Time, link config.Link) FleetLink {
	condition := engine.Condition{State: health.Unheard, Reason: "no sidecar has reported this link", Remedy: unheardRemedy}
	status := linkStatus(since, link, engine.Snapshot{Condition: condition, Since: since}, nil)
	status.DroppedMessages, status.ParkedMessages = map[string]int64{}, map[string]int64{}
	status.setHealth(health.Unknown)
	return FleetLink{LinkStatus: status, Site: link.Site()}
}
