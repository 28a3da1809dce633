package bridge

import (
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/wanbridge/wanbridge/internal/build"
	"github.com/wanbridge/wanbridge/internal/health"
)

const namespace = "wanbridge"

// series is a metric that is read off a status at each scrape.
type series struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func newSeries(name, help string, labels ...string) series {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	return series{prometheus.NewDesc(namespace+"_"+name, help, labels, nil), kind}
}

func (s series) emit(out chan<- prometheus.Metric, value float64, labels ...string) {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "\uFFFD")
	}
	out <- prometheus.MustNewConstMetric(s.desc, s.kind, value, labels...)
}

var (
	buildInfo   = newSeries("build_info", "The running version.", "version", "goversion")
	configInfo  = newSeries("config_info", "The SHA-256 of the loaded file.", "hash")
	reloadOK    = newSeries("config_last_reload_successful", "Whether the file on disk is the one loaded.")
	reloadTime  = newSeries("config_last_reload_success_timestamp_seconds", "When the file was last loaded.")
	eventsHeard = newSeries("binding_events_heard", "1 while the events of a cluster whose bindings are followed arrive, and 0 while it is only polled.", "cluster")

	linkHealth    = newSeries("link_health", "1 for the link's present health.", "link", "health")
	linkAttention = newSeries("link_attention", "1 for each cause for which the link needs a person.", "link", "cause")
	linkState     = newSeries("link_state", "1 for the link's present state.", "link", "state")
	limitedBy     = newSeries("limited_by", "1 for what keeps the link from moving its backlog faster.", "link", "cause")
	linkInfo      = newSeries("link_info", "What the link joins.",
		"link", "from", "to", "kind", "from_object", "to_object", "site")
	dropped = newSeries("dropped_messages_total", "Messages acked without being forwarded.", "link", "reason")
	parked  = newSeries("parked_messages_total", "Messages moved to the parked queue.", "link", "reason")

	replies        = newSeries("replies_total", "Replies that were returned to their callers, and those that were not.", "link", "outcome")
	replyAddresses = newSeries("reply_addresses", "Reply addresses for which the link keeps a queue at the destination.", "link")
)

// linkSeries are those with one value for each link.
var linkSeries = []struct {
	series series
	read   func(LinkStatus) float64
}{
	{newSeries("lag_seconds", "Age of the oldest message not yet confirmed, including those waiting at the source.", "link"),
		func(l LinkStatus) float64 { return l.LagSeconds }},
	{newSeries("lag_known", "0 while the lag is only a lower bound.", "link"),
		func(l LinkStatus) float64 { return oneIf(l.LagKnown) }},
	{newSeries("backlog_messages", "Messages waiting at the source or in flight.", "link"),
		func(l LinkStatus) float64 { return float64(l.BacklogMessages) }},
	{newSeries("awaiting_demand_messages", "Messages at the source of an on_demand link while the destination wants none.", "link"),
		func(l LinkStatus) float64 { return float64(l.AwaitingDemand) }},
	{newSeries("taken_messages_total", "Messages taken from the source: forwarded + dropped + parked + returned + inflight.", "link"),
		func(l LinkStatus) float64 { return float64(l.TakenMessages) }},
	{newSeries("returned_messages_total", "Messages that went back to the source, to be taken again.", "link"),
		func(l LinkStatus) float64 { return float64(l.ReturnedMessages) }},
	{newSeries("forwarded_messages_total", "Messages that the destination confirmed and routed.", "link"),
		func(l LinkStatus) float64 { return float64(l.ForwardedMessages) }},
	{newSeries("forwarded_bytes_total", "Payload of the forwarded messages.", "link"),
		func(l LinkStatus) float64 { return float64(l.ForwardedBytes) }},
	{newSeries("resent_messages_total", "Publishes that may be copies.", "link"),
		func(l LinkStatus) float64 { return float64(l.ResentMessages) }},
	{newSeries("inflight_messages", "Messages that the link holds.", "link"),
		func(l LinkStatus) float64 { return float64(l.InflightMessages) }},
	{newSeries("inflight_bytes", "Payload that the link holds.", "link"),
		func(l LinkStatus) float64 { return float64(l.InflightBytes) }},
	{newSeries("link_memory_bytes", "Memory that the link's messages take, with their headers.", "link"),
		func(l LinkStatus) float64 { return float64(l.MemoryBytes) }},
	{newSeries("window_messages", "Messages that may be sent and unconfirmed.", "link"),
		func(l LinkStatus) float64 { return float64(l.WindowMessages) }},
	{newSeries("rtt_seconds", "Round trip to the source plus round trip to the destination.", "link"),
		func(l LinkStatus) float64 { return l.RTTSeconds }},
	{newSeries("reconnects_total", "Connections to the source or the destination that were lost.", "link"),
		func(l LinkStatus) float64 { return float64(l.Reconnects) }},
	{newSeries("handovers_total", "Times that this replica gave the link up for another to take.", "link"),
		func(l LinkStatus) float64 { return float64(l.HandOvers) }},
	{newSeries("parked_queue_messages", "Depth of the parked queue.", "link"),
		func(l LinkStatus) float64 { return float64(l.ParkedDepth) }},
	{newSeries("buffer_usage_ratio", "How full the buffer is; 0 if it has no limit.", "link"),
		func(l LinkStatus) float64 { return l.BufferUsageRatio }},
	{newSeries("gaps_total", "Times that messages may have gone missing outside the link.", "link"),
		func(l LinkStatus) float64 { return float64(l.Gaps) }},
	{newSeries("gap_messages_total", "Messages known to have gone missing in gaps; a lower bound.", "link"),
		func(l LinkStatus) float64 { return float64(l.GapMessages) }},
}

// metrics is the bridge's collector, and the few metrics that hold values of their own instead of being read from a status.
type metrics struct {
	bridge      *Bridge
	confirms    *prometheus.HistogramVec
	credentials *prometheus.GaugeVec
	expiry      *prometheus.GaugeVec
	replicas    prometheus.Gauge
	reports     *prometheus.CounterVec
}

func newMetrics(b *Bridge, reg prometheus.Registerer) *metrics {
	auto := promauto.With(reg)
	m := &metrics{
		bridge: b,
		confirms: auto.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: namespace, Name: "confirm_duration_seconds", Help: "Time from publish to confirm.",
			Buckets: []float64{.005, .01, .025, .05, .1, .15, .25, .5, 1, 2.5, 10, 30},
		}, []string{"link"}),
		credentials: auto.NewGaugeVec(prometheus.GaugeOpts{
			Namespace: namespace, Name: "credentials_valid", Help: "0 while a changed secret or certificate file fails its trial.",
		}, []string{"cluster"}),
		expiry: auto.NewGaugeVec(prometheus.GaugeOpts{
			Namespace: namespace, Name: "certificate_expiry_timestamp_seconds", Help: "When a file's first certificate expires.",
		}, []string{"cluster", "file"}),
		replicas: auto.NewGauge(prometheus.GaugeOpts{
			Namespace: namespace, Name: "replicas", Help: "Replicas that share the links, with this one; 0 if this one is not counted.",
		}),
		reports: auto.NewCounterVec(prometheus.CounterOpts{
			Namespace: namespace, Name: "reports_received_total", Help: "Other sidecars' reports, by what became of them.",
		}, []string{"outcome"}),
	}
	for _, outcome := range reportOutcomes {
		m.reports.WithLabelValues(string(outcome))
	}
	if reg != nil {
		reg.MustRegister(m)
	}
	return m
}

// Describe leaves the collector unchecked, since its series come and go with links.
func (*metrics) Describe(chan<- *prometheus.Desc) {}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	status, own := m.bridge.ownReport()
	collectFleet(out, m.bridge.fleet(status, own))
	buildInfo.emit(out, 1, build.Version(), runtime.Version())
	m.bridge.memory.collect(out)
	for cluster, listening := range m.bridge.events.Listening() {
		eventsHeard.emit(out, oneIf(listening), cluster)
	}
	reloadOK.emit(out, oneIf(status.ConfigError == ""))
	if loadedAt := m.bridge.lastLoad(); !loadedAt.IsZero() {
		configInfo.emit(out, 1, status.ConfigHash)
		reloadTime.emit(out, float64(loadedAt.Unix()))
	}
	for _, l := range status.Links {
		linkInfo.emit(out, 1, l.Name, l.From.Cluster, l.To.Cluster, l.Kind, l.From.Name, l.To.Name, status.Site)
		for _, h := range health.Healths {
			linkHealth.emit(out, oneIf(string(h) == l.Health), l.Name, string(h))
		}
		for _, cause := range health.Causes {
			found := slices.ContainsFunc(l.Attention, func(a Attention) bool { return a.Cause == string(cause) })
			linkAttention.emit(out, oneIf(found), l.Name, string(cause))
		}
		for _, state := range health.States {
			linkState.emit(out, oneIf(string(state) == l.State), l.Name, string(state))
		}
		for _, limit := range health.Limits {
			limitedBy.emit(out, oneIf(string(limit) == l.LimitedBy.Cause), l.Name, string(limit))
		}
		for _, s := range linkSeries {
			s.series.emit(out, s.read(l), l.Name)
		}
		for reason, n := range l.DroppedMessages {
			dropped.emit(out, float64(n), l.Name, reason)
		}
		for reason, n := range l.ParkedMessages {
			parked.emit(out, float64(n), l.Name, reason)
		}
		for outcome, n := range l.Replies {
			replies.emit(out, float64(n), l.Name, outcome)
		}
		if l.Replies != nil {
			replyAddresses.emit(out, float64(l.ReplyAddresses), l.Name)
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
