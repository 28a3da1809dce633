package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

// fleet is the whole dashboard.
//
//nolint:staticcheck // File provisioning and every Grafana before 12 need the classic schema, which the SDK deprecates.
func fleet() *dashboard.DashboardBuilder {
	lag, backlog, parked := level("lag_seconds"), level("backlog_messages"), level("parked_queue_messages")
	forwarded, window, rtt := perSecond("forwarded_messages_total"), active("sum", "wanbridge_window_messages"), active("max", "wanbridge_rtt_seconds")
	slope := active("max", "deriv(wanbridge_backlog_messages[$__rate_interval])")
	relayed := func(form string) string {
		return fmt.Sprintf("sum by (cluster) (%s)", perSidecar(`rate(wanbridge_relay_bytes_total{direction="sent", form="`+form+`"}[$__rate_interval])`))
	}

	return dashboard.NewDashboardBuilder("wanbridge").Uid("wanbridge").Tags([]string{"rabbitmq", "wanbridge"}).
		Description("Lag, backlog and health of every wanbridge link.").
		Time("now-1h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(variable("namespace", "Namespace", "wanbridge_link_info")).
		WithVariable(variable("site", "Site", `wanbridge_link_info{namespace=~"$namespace"}`)).
		WithVariable(variable("link", "Link", `wanbridge_link_info{namespace=~"$namespace", site=~"$site"}`)).
		WithPanel(headline("Links", "Each counts once, however many replicas it has.", "none", "count("+level("lag_known")+")").Span(2)).
		WithPanel(headline("Unhealthy", "Failing or on standby in every replica.", "none", unhealthyLinks).Thresholds(scale("red", 1)).Span(3)).
		WithPanel(headline("Need attention", "Something is or may be lost, or waits for a person.", "none", troubledLinks).Thresholds(scale("orange", 1)).Span(3)).
		WithPanel(headline("Worst lag", "Age of the oldest message that is not yet confirmed.", "s", "max("+lag+")")).
		WithPanel(headline("Backlog", "Messages waiting at the source or in flight.", "short", "sum("+backlog+")")).
		WithPanel(headline("Forwarding", "Confirmed by the destinations.", messages, "sum("+forwarded+")")).
		WithPanel(headline("Parked", "Waiting for `wanbridge parked replay` or `purge`.", "short", "sum("+parked+")").Thresholds(scale("orange", 1))).
		WithPanel(linkTable(
			column{"Lag", "s", lag}, column{"Backlog", "short", backlog}, column{"Rate", messages, forwarded},
			column{"Window", "short", window}, column{"Round trip", "s", rtt}, column{"Parked", "short", parked})).
		WithPanel(timeline("Health", "That of the replica that is worst off.", healths, line{linkLegend, healths.worst()})).
		WithPanel(timeline("State", "That of the replica that is worst off. Standby means that no scraped replica is active.", states, line{linkLegend, states.worst()})).
		WithPanel(chart("Attention", "The causes. `wanbridge status` gives each one's reason and remedy.", "none",
			line{linkLegend + " {{cause}}", perLink("max", "wanbridge_link_attention", "cause") + " > 0"})).
		WithRow(dashboard.NewRowBuilder("Lag")).
		WithPanel(chart("Lag", "Age of the oldest message that is not yet confirmed. After a restart it is a lower bound.", "s", line{linkLegend, lag})).
		WithPanel(chart("Backlog", "Messages waiting at the source or in flight.", "short", line{linkLegend, backlog})).
		WithPanel(chart("Time to catch up", "Shown while a backlog shrinks, at the pace at which it does.", "s",
			line{linkLegend, fmt.Sprintf("%s / -(%s < 0)", backlog, slope)})).
		WithPanel(timeline("Limited by", "What keeps each link from moving its backlog faster. `wanbridge status` gives the remedy.", limits, line{linkLegend, limits.worst()}).Span(24).Height(6)).
		WithRow(dashboard.NewRowBuilder("Throughput")).
		WithPanel(chart("Messages", "Confirmed by the destination.", messages, line{linkLegend, forwarded})).
		WithPanel(chart("Payload", "Confirmed by the destination, before any compression.", "binBps", line{linkLegend, perSecond("forwarded_bytes_total")})).
		WithPanel(chart("Relay", "Bytes sent through relays, before and after compression. Empty where none is used.", "binBps",
			line{"{{cluster}} plain", relayed("plain")}, line{"{{cluster}} compressed", relayed("compressed")})).
		WithPanel(chart("Window", "What may be in flight, and what is.", "short",
			line{linkLegend + " window", window}, line{linkLegend + " in flight", active("sum", "wanbridge_inflight_messages")})).
		WithPanel(chart("Round trip", "The shortest recent round trip, from which the window is sized.", "s", line{linkLegend, rtt})).
		WithPanel(chart("Confirm time, 99th percentile", "Far above the round trip, the line or the destination is queueing.", "s",
			line{linkLegend, "histogram_quantile(0.99, " + perSecond("confirm_duration_seconds_bucket", "le") + ")"})).
		WithRow(dashboard.NewRowBuilder("Trouble")).
		WithPanel(chart("Dropped", "Echoes (cycle, hop_limit) are ordinary between active-active sites.", messages,
			line{linkLegend + " {{reason}}", perSecond("dropped_messages_total", "reason") + " > 0"})).
		WithPanel(chart("Parked", "Depth of each link's parked queue.", "short", line{linkLegend, parked})).
		WithPanel(chart("Buffer", "How full a limited buffer is. One with no limit reads 0.", "percentunit", line{linkLegend, level("buffer_usage_ratio")}).Max(1)).
		WithPanel(chart("Resent", "Sent again after a fault: possible duplicates.", messages, line{linkLegend, perSecond("resent_messages_total")})).
		WithPanel(chart("Reconnects", "Per minute.", "short", line{linkLegend, "60 * " + perSecond("reconnects_total")})).
		WithPanel(chart("Possible gaps", "1 for an hour after a link found that it may have missed messages.", "none",
			line{linkLegend, level(`link_attention{cause="gap"}`)})).
		WithRow(dashboard.NewRowBuilder("Fleet view")).
		WithPanel(timeline("Reported health", "Of every link that a scraped sidecar runs or hears of, including those that Prometheus cannot reach.",
			fleetHealths, line{reportedLegend, worstReported()}).Span(6)).
		WithPanel(chart("Reported lag", "As of each link's last report.", "s", line{reportedLegend, reported("max", "lag_seconds")}).Span(6)).
		WithPanel(chart("Report age", "At the sidecar that has waited longest. After 15 s the link is failing there.", "s",
			line{reportedLegend, reported("max", "report_age_seconds")}).Span(6)).
		WithPanel(chart("Reports received", "Any that are not accepted may leave the view incomplete.", messages,
			line{"{{outcome}}", "sum by (outcome) (" + perSidecar("rate(wanbridge_reports_received_total[$__rate_interval])") + ")"}).Span(6)).
		WithRow(dashboard.NewRowBuilder("Sidecars")).
		WithPanel(chart("Active links", "The links that each sidecar does not stand by for. The replicas of a site share them evenly.", "none",
			line{"{{instance}}", "sum by (instance) (1 - (" + perSidecar(`wanbridge_link_state{state="standby"}`) + "))"}).Span(24)).
		WithPanel(chart("Memory", "Resident, and the limit that --max-memory sets.", "bytes",
			line{"{{instance}}", perSidecar("process_resident_memory_bytes")}, line{"{{instance}} limit", perSidecar("wanbridge_memory_limit_bytes")},
		).Span(6)).
		WithPanel(chart("CPU", "In cores.", "short", line{"{{instance}}", perSidecar("rate(process_cpu_seconds_total[$__rate_interval])")}).Span(6)).
		WithPanel(chart("Versions and configs", "Sidecars by version, and by the file that they run. Two of either is a rollout under way.", "none",
			line{"{{version}}", "count by (version) (" + perSidecar("wanbridge_build_info") + ")"},
			line{"config {{short}}", `count by (short) (label_replace(` + perSidecar("wanbridge_config_info") + `, "short", "$1", "hash", "(.{0,8}).*"))`},
			line{"refused their file", "sum(1 - (" + perSidecar("wanbridge_config_last_reload_successful") + "))"}).Span(6)).
		WithPanel(chart("Certificates", "Time until they expire. Empty where none is used.", "dtdurations",
			line{"{{cluster}} {{file}}", "min by (cluster, file) (" + perSidecar("wanbridge_certificate_expiry_timestamp_seconds - time()") + ")"}).Span(6))
}

const messages = "mps" // Grafana's unit for messages a second

// variable offers the values of a label. "All" also matches where the label is missing, as namespace is outside Kubernetes.
func variable(label, title, series string) *dashboard.QueryVariableBuilder {
	all := dashboard.StringOrArrayOfString{String: new("$__all")}
	return dashboard.NewQueryVariableBuilder(label).Label(title).Datasource(source).
		Query(dashboard.StringOrMap{String: new(fmt.Sprintf("label_values(%s, %s)", series, label))}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc).
		Multi(true).IncludeAll(true).AllValue(".*").
		Current(dashboard.VariableOption{Text: dashboard.StringOrArrayOfString{String: new("All")}, Value: all})
}
