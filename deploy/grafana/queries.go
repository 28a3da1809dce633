package main

import (
	"fmt"
	"strings"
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

// states are ranked so that the highest among a link's replicas is the state of the link: any state of
// the replica that holds the lease outranks those of a replica that does not.
var states = []struct{ name, colour string }{
	{"standby", "orange"}, // in every replica
	{"connecting", "yellow"},
	{"down", "red"},
	{"running", "green"},
	{"throttled", "blue"},
	{"paused", "purple"},
	{"blocked", "dark-orange"},
	{"stalled", "dark-red"},
}

// stateRank is each link's place in states, from 1.
func stateRank() string {
	var terms []string
	for i, state := range states {
		terms = append(terms, fmt.Sprintf(`%d * wanbridge_link_state{state=%q}`, i+1, state.name))
	}
	return perLink("max", "("+strings.Join(terms, " or ")+")")
}

// unhealthyLinks counts the links that no replica works, or that are stuck. It has no value, rather
// than a reassuring zero, when no link is scraped.
var unhealthyLinks = fmt.Sprintf("sum(%s <= bool %s)",
	perLink("max", `wanbridge_link_state{state=~"running|throttled|paused"}`),
	perLink("max", `wanbridge_link_state{state=~"blocked|stalled"}`))
