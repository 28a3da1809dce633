package main

import (
	"fmt"
	"strings"

	"github.com/wanbridge/wanbridge/internal/health"
)

const (
	// chosen are the links that the dashboard's variables select, once for each replica.
	chosen = `wanbridge_link_info{namespace=~"$namespace", site=~"$site", link=~"$link"}`
	// identity names a link whichever replica runs it. Two sites' files may use one name.
	identity = "namespace, link, from, to"
)

// perLink folds a figure's replicas into one series for each link, and for each value of the extra labels.
func perLink(fold, figure string, extra ...string) string {
	by := strings.Join(append([]string{identity}, extra...), ", ")
	return fmt.Sprintf("%s by (%s) (%s * on (job, instance, link) group_left (from, to) %s)", fold, by, figure, chosen)
}

// level is a gauge of the source, which every replica that sees it reports alike: adding them would count it twice.
func level(gauge string) string { return perLink("max", "wanbridge_"+gauge) }

// active is a figure of a replica's own work. What a standby measured before it stood by is left out.
func active(fold, figure string) string {
	return perLink(fold, "("+figure+` unless ignoring (state) wanbridge_link_state{state="standby"} == 1)`)
}

// perSecond is a counter's rate. Every replica counts only what it did itself.
func perSecond(counter string, extra ...string) string {
	return perLink("sum", "rate(wanbridge_"+counter+"[$__rate_interval])", extra...)
}

// perSidecar narrows a figure to the sidecars of the chosen sites. It goes by build_info, since a sidecar
// that only serves a relay, or waits for its config, has no link and so no site: those are always shown.
func perSidecar(figure string) string {
	return fmt.Sprintf(`(%s) and on (job, instance) (wanbridge_build_info{namespace=~"$namespace"} unless on (job, instance) wanbridge_link_info{site!~"$site"})`, figure)
}

// colours are those of each health, state and limit.
var colours = map[string]string{
	"failing": "red", "attention": "orange", "unknown": "gray", "ok": "green",
	"down": "red", "stalled": "dark-red", "blocked": "dark-orange", "connecting": "yellow",
	"paused": "purple", "throttled": "blue", "running": "green", "standby": "orange",
	"nothing": "green", "source": "yellow", "destination": "orange", "bandwidth": "purple", "loss": "red",
	"window": "light-blue", "memory": "dark-blue", "rate_limit": "blue",
}

// ranking is a label's values in the sidecar's own order, the worst first. Panels need them as numbers.
type ranking struct {
	metric, label string
	values        []string
}

var (
	fleetHealths = rank("link_health", "health", health.FleetHealths)
	healths      = rank("link_health", "health", health.Healths)
	states       = rank("link_state", "state", health.States)
	limits       = rank("limited_by", "cause", health.Limits)
)

func rank[T ~string](metric, label string, values []T) ranking {
	r := ranking{metric: metric, label: label}
	for _, value := range values {
		r.values = append(r.values, string(value))
	}
	return r
}

// worst is each link's place in the ranking, from 1, in the replica that is worst off.
func (r ranking) worst() string {
	var terms []string
	for i, value := range r.values {
		terms = append(terms, fmt.Sprintf(`%d * (wanbridge_%s{%s=%q} == 1)`, i+1, r.metric, r.label, value))
	}
	return perLink("min", "("+strings.Join(terms, " or ")+")")
}

// reported is a figure of the fleet view, which every sidecar that hears of a link exports.
func reported(fold, series string, matchers ...string) string {
	matchers = append(matchers, `namespace=~"$namespace", site=~"$site", link=~"$link"`)
	return fmt.Sprintf("%s by (namespace, link, site) (wanbridge_fleet_%s{%s})", fold, series, strings.Join(matchers, ", "))
}

// worstReported is each link's place in fleetHealths. It is unknown only if no sidecar knows better.
func worstReported() string {
	var terms []string
	for i, value := range fleetHealths.values {
		fold := "max"
		if value == string(health.Unknown) {
			fold = "min"
		}
		terms = append(terms, fmt.Sprintf("%d * (%s == 1)", i+1, reported(fold, "link_health", fmt.Sprintf("health=%q", value))))
	}
	return strings.Join(terms, " or ")
}

// unhealthyLinks counts the links that no replica can move. It has no value, rather than a reassuring
// zero, when no link is scraped.
var unhealthyLinks = fmt.Sprintf("sum(%s)", perLink("min",
	`(wanbridge_link_health{health="failing"} + on (job, instance, link) group_left () wanbridge_link_state{state="standby"})`))

// troubledLinks counts the links for which some replica has a cause for attention.
var troubledLinks = fmt.Sprintf("sum(%s)", level("link_attention"))
