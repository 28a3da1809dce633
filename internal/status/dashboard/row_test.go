//go:build browser

package dashboard

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/health"
)

func TestEachCauseOfAttentionComesWithWhatToDo(t *testing.T) {
	p := open(t, steady("orders", "us", 1).with(time.Minute, func(link *bridge.FleetLink, _ float64) {
		for _, cause := range health.Causes {
			link.Attention = append(link.Attention,
				bridge.Attention{Cause: string(cause), Reason: "because of " + string(cause), Remedy: "Mend `" + string(cause) + "` now.", Time: time.Now()})
		}
	}))
	p.click("#more-causes")
	for _, cause := range health.Causes {
		p.wantText("#causes", "because of "+string(cause))
		p.wantText(".link", "because of "+string(cause))
		if cause != health.Parked { // its commands take the place of the remedy
			p.wantText("#causes", "What to do Mend "+string(cause)+" now.")
			p.wantText(".link", "What to do Mend "+string(cause)+" now.")
		}
	}
}

func TestALinkSaysWhichReplicaIsActive(t *testing.T) {
	p := open(t,
		steady("a-here", "us", 1),
		steady("b-beside", "us", 1).with(time.Hour, func(link *bridge.FleetLink, _ float64) {
			link.Host, link.Own, link.Others = "bridge-eu-1", false, []bridge.Replica{{Host: "bridge-eu-0", Own: true}}
		}),
		between("b-beside", "us", "eu", 1).with(time.Hour, func(link *bridge.FleetLink, _ float64) {
			link.Unexpected, link.Others[0].Active = true, true
		}),
		between("silent", "ap", "eu", 1).with(2*time.Minute, silent),
		between("unheard", "ap", "eu", 1).with(time.Hour, neverHeard))
	p.wantRows("silent", "unheard", "a-here", "b-beside", "b-beside")
	p.wantText("#verdict", "1 of 5 links failing, 1 unknown")
	p.wantText(".link:nth-child(1) .replicas", "last heard at ap: bridge-ap-0", "last report 2 min ago")
	p.wantText(".link:nth-child(2)", "unknown", "no sidecar has reported this link", "never reported", "should run at ap")
	p.wantText(".link:nth-child(3) .replicas", "active at eu: bridge-eu-0 (this sidecar)", "standby: bridge-eu-1")
	p.wantText(".link:nth-child(4) .replicas", "active at eu: bridge-eu-1", "standby: bridge-eu-0 (this sidecar)")
	p.wantText(".link:nth-child(5) .replicas", "active at us: bridge-us-0", "also active: bridge-us-1", "file has no such link at us")

	p.change(func(s *bridge.Fleet) { s.Links = slices.Delete(s.Links, 3, 4) })
	p.wantText(`#verdict[data-state="unknown"]`, "1 of 4 links unknown")
}

func TestTheSidecarsOwnViewIsOneStepAway(t *testing.T) {
	p := open(t, between("sales", "us", "eu", 1))
	p.wantRows("sales")
	p.click("#view")
	p.wantRows("orders") // of /api/links
	p.wantText("#view", "Show all sites")
}

func TestABacklogIsNotExactWhileTheSourceIsOutOfSight(t *testing.T) {
	p := open(t, steady("audit", "us", 0), steady("orders", "us", 0).with(time.Minute, func(link *bridge.FleetLink, seconds float64) {
		stuck("down", "connect to eu: no answer", "")(link, seconds)
		link.LagKnown, link.BacklogKnown = false, false
	}))
	p.wantText(".link .backlog", "≥ 6,000", "last known")
	p.wantText("#total-backlog", "≥ 6,000", "1 source not seen")

	// Messages that arrived unseen have no known age, but they can be counted.
	p.change(func(s *bridge.Fleet) { s.Links[1].BacklogKnown = true })
	p.wait(`[".link .backlog", "#total-backlog"].every(s => document.querySelector(s + " .value").textContent === "6,000")`)
	p.wantText(".link .lag", "≥ 1 min")
}

func TestALinkAccountsForEveryMessage(t *testing.T) {
	p := open(t, steady("orders", "us", 0).with(time.Minute, func(link *bridge.FleetLink, _ float64) {
		link.DroppedMessages, link.ParkedMessages = map[string]int64{"cycle": 400, "filtered": 20}, map[string]int64{"refused": 3}
		link.ReturnedMessages, link.InflightMessages = 9, 1
	}))
	p.wantText(".account", "1,235,000 taken = 1,234,567 forwarded + 420 dropped + 3 parked + 9 returned to the source + 1 in flight")
}

func TestAPausedLinkSaysWhoPausedItAndWhy(t *testing.T) {
	p := open(t, steady("orders", "us", 0).with(time.Minute, func(link *bridge.FleetLink, _ float64) {
		link.State, link.Reason = "paused", "paused by ana@ops"
		link.Pause = &bridge.Pause{By: "ana@ops", Reason: "<b>upgrade</b> of us", Time: time.Date(2025, time.June, 15, 12, 0, 0, 0, time.UTC)}
	}))
	for _, place := range []string{"#causes", ".link .problems"} {
		p.wantText(place, "by ana@ops on ", "2025", ": <b>upgrade</b> of us", "wanbridge resume orders")
		p.wantCount(place+" .problem", 1)
	}
}

func TestParkedMessagesComeWithReasonsCountsAndCommands(t *testing.T) {
	p := open(t, steady("invoices", "us", 1).with(time.Minute, func(link *bridge.FleetLink, _ float64) {
		link.ParkedMessages = map[string]int64{"refused": 9000, "filtered": 5} // most of which were replayed since
		link.ParkedDepth, link.ParkedReasons = 1500, map[string]int64{"refused": 3, "unroutable": 1200, "unknown": 297, "cycle": 0}
	}))
	p.wantText(".link .problem", "1,500 messages are parked", "297 unknown: it was parked by another process",
		"wanbridge parked list --site=eu invoices", "wanbridge parked replay --site=eu invoices", "wanbridge parked purge --site=eu invoices")
	p.wantText(".reasons li:first-child", "1,200 unroutable: no queue")
	p.wantText(".reasons li:last-child", "3 refused")
	p.wantCount(".reasons li", 3)
	p.wantText("#causes", "Run wanbridge parked list --site=eu invoices for")
}

func TestAShellReadsEachNameInACommandAsOneArgument(t *testing.T) {
	names := []string{"plain", "-y", "two  words", `it's "$(echo no)" \; * !!`, "`echo no`", "~", "Zürich", "line\nbreak\x03'7\u202e\\"}
	p := open(t, steady("orders", "us", 1).with(time.Minute, func(link *bridge.FleetLink, _ float64) { link.ParkedDepth = 1 }))
	for _, name := range names {
		p.change(func(s *bridge.Fleet) { s.Links[0].Name, s.Links[0].Site = name, name })
		p.wantRows(name)
		command := evaluate[string](p, `(code => (code.focus(), getSelection().toString()))(document.querySelector(".parked code"))`)
		if strings.ContainsAny(command, "\n\x03\u202e") {
			t.Errorf("%q has a character that a terminal acts on", command)
		}
		output, err := exec.CommandContext(t.Context(), "bash", "-c", `wanbridge() { printf '%s\0' "$@"; }; `+command).Output()
		want := []string{"parked", "list", "--site=" + name, name, ""}
		if name[0] == '-' {
			want = slices.Insert(want, 3, "--")
		}
		if got := strings.Split(string(output), "\x00"); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s gives the arguments %q (%v), want %q", command, got, err, want)
		}
	}
}
