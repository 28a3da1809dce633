package bridge

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wanbridge/wanbridge/internal/health"
)

var (
	fleetHealth = newSeries("fleet_link_health", "1 for the health of a link that concerns this site, wherever it runs.", "link", "site", "health")
	fleetLag    = newSeries("fleet_lag_seconds", "The link's lag, as last reported.", "link", "site")
	fleetAge    = newSeries("fleet_report_age_seconds", "Time since the link's last report; 0 if this process has the link's status itself.", "link", "site")
)

// worstByFileLink takes labels only from the file, so that no report can add a series. A pattern or a super stream
// has the figures of the members that are worst off, and an unexpected link has none.
func worstByFileLink(links []FleetLink) map[linkKey]FleetLink {
	worst := map[linkKey]FleetLink{}
	for _, link := range links {
		if link.Unexpected {
			continue
		}
		key := linkKey{cmp.Or(link.MemberOf, link.Name), link.Site}
		other, found := worst[key]
		lag, age := max(link.LagSeconds, other.LagSeconds), max(link.ReportAgeSeconds, other.ReportAgeSeconds)
		if found && other.Severity > link.Severity {
			link = other
		}
		link.LagSeconds, link.ReportAgeSeconds = lag, age
		worst[key] = link
	}
	return worst
}

func collectFleet(out chan<- prometheus.Metric, fleet Fleet) {
	for key, link := range worstByFileLink(fleet.Links) {
		for _, h := range health.FleetHealths {
			fleetHealth.emit(out, oneIf(string(h) == link.Health), key.name, key.site, string(h))
		}
		if link.Health != string(health.Unknown) {
			fleetLag.emit(out, link.LagSeconds, key.name, key.site)
		}
		if !link.ReportedAt.IsZero() {
			fleetAge.emit(out, link.ReportAgeSeconds, key.name, key.site)
		}
	}
}
