//go:build browser

package dashboard

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/wanbridge/wanbridge/bridge"
)

// These tests run one at a time: a tab in the background draws nothing.

func TestTheWorstLinkComesFirstWithItsReasonAndRemedy(t *testing.T) {
	p := open(t, mixedEstate()...)
	p.wantRows("payments", "invoices", "events", "audit", "reports")
	p.wantText("#verdict", "1 of 5 links failing, 1 needs attention")
	p.wantText("#worst-lag", "1 min 35 s", "payments")
	p.wantText(".link", "down", "nothing is listening there", "What to do", "Check that the broker is running.",
		"9,500", "growing 100/s", "100 ms round trip", "queue payments.in · vhost shop")
	p.wantText(".link:nth-child(2)", "3 messages are parked")
	p.wantText(".link:nth-child(3)", "catches up in 2 min", "5,100 echoes stopped", "2 dropped as unroutable")
	p.wantText(`.arrow[data-state="down"]`, "eu → ap", "1 link down")
	p.wantText(`.arrow[data-state="attention"]`, "eu → us", "1 of 3 links needs attention")

	p.setScheme("dark")
	p.do(chromedp.EmulateViewport(1440, 1136))
	p.photograph("dashboard") // for the docs
}

func TestALossShowsOnAStandbyAndWaitingForDemandIsNoTrouble(t *testing.T) {
	p := open(t,
		steady("jobs", "us", 0).with(time.Minute, func(link *bridge.FleetLink, _ float64) { link.AwaitingDemand = 25 }),
		steady("orders", "us", 0).with(time.Minute, func(link *bridge.FleetLink, _ float64) {
			link.State = "standby"
			link.Attention = []bridge.Attention{{Cause: "gap", Reason: "the buffer was deleted", Remedy: "Publish again.", Time: time.Now()}}
		}))
	p.wantRows("orders", "jobs")
	p.wantText("#verdict", "1 of 2 links needs attention")
	p.wantText(".link .problems", "gap at ", "the buffer was deleted", "Publish again.")
	p.wantText(".link .lag", "active in another replica")
	p.wantText(".link:nth-child(2) .backlog", "25 waiting for demand")
	p.click(`#states [data-state="attention"]`)
	p.wantRows("orders")
}

func TestALinkSaysWhatLimitsIt(t *testing.T) {
	p := open(t, steady("orders", "us", 40).with(time.Minute, func(link *bridge.FleetLink, _ float64) {
		link.LimitedBy = bridge.Limit{Cause: "loss", Reason: "the line <b>loses</b> packets", Remedy: "Allow BBR."}
	}))
	p.wantText(".link .problems", "limited by loss", "the line <b>loses</b> packets", "What to do", "Allow BBR.")
	p.change(func(s *bridge.Fleet) { s.Links[0].LimitedBy = bridge.Limit{Cause: "nothing"} })
	p.wait(`!document.querySelector(".link .problems").children.length`)
}

func TestChartsOpenWithFifteenMinutesOfHistory(t *testing.T) {
	p := open(t, mixedEstate()...)
	p.wantText("#span", "last 15 min")
	p.wait(fmt.Sprintf(`document.querySelector(".link .lag .line").getAttribute("d")?.split("L").length === %d`, historySamples))
	// The outage is the last 96 of 897 seconds, on a chart 1000 wide.
	p.wait(`Math.abs(document.querySelector(".link .lag .trouble").getBBox().width - 107) < 4`)

	point := evaluate[[2]float64](p, `(b => [b.right - 0.1, b.top + 5])(document.querySelector(".link .backlog .chart").getBoundingClientRect())`)
	p.wantText(".link .backlog .caption", "peak 9,500")
	p.do(chromedp.MouseEvent("mouseMoved", point[0], point[1]))
	p.wantText(".link .backlog .caption", " · 9,500")
}

func TestThePageFollowsTheSidecar(t *testing.T) {
	p := open(t, steady("audit", "us", 40), steady("orders", "us", 40))
	p.wantText("#verdict", "2 links healthy")

	p.change(func(s *bridge.Fleet) {
		s.Links[1].LagSeconds = 301
	})
	p.wantText("#verdict", "1 of 2 links needs attention")

	p.change(func(s *bridge.Fleet) {
		blocked := steady("orders", "us", 40).with(time.Minute, stuck("blocked", "us is low on memory", ""))(0)
		blocked.LagKnown = false
		s.Links = []bridge.FleetLink{steady("added", "us", 1)(0), blocked}
	})
	p.wantRows("orders", "added")
	p.wantText(".link", "us is low on memory", "≥ 1 min")
	p.wantText(".link .lag .caption", "peak 1 min") // before the sidecar has sampled it

	p.change(func(s *bridge.Fleet) { s.Links, s.ConfigError = nil, "links.yaml:3:1: unknown key" })
	p.wantText("#config-error", "links.yaml:3:1: unknown key")
	p.wantText("#empty", "There are no links")
}

func TestOtherSitesTextStaysText(t *testing.T) {
	const markup = `<img id=injected src=x>"'</svg>&amp;Zürich`
	p := open(t, steady("constructor", "us", 1), steady("__proto__", markup, 1).with(time.Minute, func(link *bridge.FleetLink, s float64) {
		stuck("down", "reason "+markup, "run `"+markup+"`")(link, s)
		link.From.Name, link.From.VHost, link.Host, link.Site = markup, markup, markup, markup
		link.Notices = []bridge.Notice{{Time: time.Now(), Text: "notice " + markup}}
		link.Attention = []bridge.Attention{{Cause: markup, Reason: "why " + markup, Remedy: markup, Time: time.Now()}}
		link.DroppedMessages, link.ParkedMessages, link.ParkedDepth = map[string]int64{markup: 1}, map[string]int64{markup: 1}, 1
		link.ParkedReasons = map[string]int64{markup: 1}
	}))
	p.change(func(s *bridge.Fleet) {
		s.Site, s.ConfigError, s.Notices = markup, markup, []bridge.Notice{{Text: markup}}
	})
	for _, selector := range []string{
		"#site", "#config-error", "#notices", "#map", "#causes .reason", "#causes code", ".from", ".to", ".link .reason", ".link .remedy code",
		".link .problem + * .cause", ".link .problem + * .reason", ".link .problem + * .remedy", ".link .notices", ".replicas", ".counts", ".reasons",
	} {
		p.wantText(selector, markup)
	}
	p.wantRows("__proto__", "constructor")

	p.change(func(s *bridge.Fleet) { s.Links = append(s.Links, steady("fourth-site", "__proto__", 1)(0)) })
	p.wantText("#matrix", markup, "__proto__")
	p.click(`#matrix [data-health="failing"]`)
	p.wantText("#choices", markup)
	p.wantText("#readout", markup)
	p.wantRows("__proto__")
	p.wantCount("#injected", 0)
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func badGateway(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }

func TestThePageSaysWhenItHasLostTheSidecar(t *testing.T) {
	p := open(t, mixedEstate()...)
	for name, answer := range map[string]http.HandlerFunc{
		"gone":    func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"silent":  hang,
		"proxied": badGateway,
	} {
		t.Log("the sidecar is", name)
		p.fault.Store(&standIn{"/api/", answer})
		p.wantText("#lost", "Lost contact with the sidecar", "The figures below are from")
		p.wantText("#verdict", "No contact")
		p.photograph("lost")
		p.fault.Store(nil)
		p.wait(`document.getElementById("lost").hidden`)
	}
}

func TestTheStatusDoesNotWaitForTheHistory(t *testing.T) {
	p := newTab(t, steady("orders", "us", 40))
	var asked atomic.Int64
	fail := make(chan struct{})
	p.fault.Store(&standIn{"/api/history", func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		select {
		case <-fail:
			badGateway(w, r)
		case <-r.Context().Done():
		}
	}})
	p.visit(p.url)
	p.wantText("#verdict", "1 link healthy")
	p.change(func(s *bridge.Fleet) { s.Links[0].State = "down" })
	p.wantText("#verdict", "1 of 1 link failing")
	if n := asked.Load(); n > 1 {
		t.Errorf("the page asked for the history %d times while the first request hung", n)
	}

	close(fail)
	p.wantText("#span", "no history from the sidecar (HTTP 502)")
	p.wantText("#verdict", "1 of 1 link failing")
	p.fault.Store(nil)
	p.wait(`document.getElementById("span").textContent === "Charts: last 15 min"`)
}
