//go:build browser

package dashboard

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/wanbridge/wanbridge/bridge"
)

// These tests run one at a time: a tab in the background draws nothing.

func mixedEstate() []story {
	return []story{
		steady("audit", "us", 40),
		steady("events", "us", 2000).with(4*time.Minute, func(link *bridge.LinkStatus, seconds float64) {
			link.BacklogMessages, link.LagSeconds = int(36_000-100*seconds), 36-seconds/10
			link.DroppedMessages = map[string]int64{"cycle": 5100, "unroutable": 2, "filtered": 0}
		}),
		steady("invoices", "us", 5).with(time.Minute, func(link *bridge.LinkStatus, _ float64) {
			link.ParkedDepth, link.ParkedMessages = 3, map[string]int64{"refused": 3}
		}),
		steady("payments", "ap", 100).with(95*time.Second,
			stuck("down", "connect to ap: nothing is listening there", "Check that the broker is running.")),
		steady("reports", "us", 0).with(time.Hour, func(link *bridge.LinkStatus, _ float64) { link.State = "standby" }),
	}
}

func TestTheWorstLinkComesFirstWithItsReasonAndRemedy(t *testing.T) {
	p := open(t, mixedEstate()...)
	p.wantRows("payments", "invoices", "events", "audit", "reports")
	p.wantText("#verdict", "1 of 5 links failing, 1 needs attention")
	p.wantText("#worst-lag", "1 min 35 s", "payments")
	p.wantText(".link", "down", "nothing is listening there", "What to do", "Check that the broker is running.",
		"9,500", "growing 100/s", "100 ms round trip", "queue payments.in · vhost shop")
	p.wantText(".link:nth-child(2)", "3 messages are parked", "wanbridge parked list invoices")
	p.wantText(".link:nth-child(3)", "catches up in 2 min", "5,100 echoes stopped", "2 dropped as unroutable")
	p.wantText(".link:nth-child(5)", "active in another replica")
	p.wantText(`.arrow[data-state="down"]`, "eu → ap", "1 link down")
	p.wantText(`.arrow[data-state="attention"]`, "eu → us", "1 of 4 links needs attention")

	p.setScheme("dark")
	p.do(chromedp.EmulateViewport(1440, 1046))
	p.photograph("dashboard") // for the docs
}

func TestALossShowsOnAStandbyAndWaitingForDemandIsNoTrouble(t *testing.T) {
	p := open(t,
		steady("jobs", "us", 0).with(time.Minute, func(link *bridge.LinkStatus, _ float64) { link.AwaitingDemand = 25 }),
		steady("orders", "us", 0).with(time.Minute, func(link *bridge.LinkStatus, _ float64) {
			link.State = "standby"
			link.Attention = []bridge.Attention{{Cause: "gap", Reason: "the buffer was deleted", Remedy: "Publish again.", Time: time.Now()}}
		}))
	p.wantRows("orders", "jobs")
	p.wantText("#verdict", "1 of 2 links needs attention")
	p.wantText(".link .attention", "gap at ", "the buffer was deleted", "Publish again.")
	p.wantText(".link:nth-child(2) .backlog", "25 waiting for demand")
	p.do(chromedp.Click(chromedp.CSS(`#states [data-state="attention"]`)))
	p.wantRows("orders")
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

	p.change(func(s *bridge.Status) {
		s.Links[1].LagSeconds = 301
	})
	p.wantText("#verdict", "1 of 2 links needs attention")

	p.change(func(s *bridge.Status) {
		blocked := steady("orders", "us", 40).with(time.Minute, stuck("blocked", "us is low on memory", ""))(0)
		blocked.LagKnown = false
		s.Links = []bridge.LinkStatus{steady("added", "us", 1)(0), blocked}
	})
	p.wantRows("orders", "added")
	p.wantText(".link", "us is low on memory", "≥ 1 min")
	p.wantText(".link .lag .caption", "peak 1 min") // before the sidecar has sampled it

	p.change(func(s *bridge.Status) { s.Links, s.ConfigError = nil, "links.yaml:3:1: unknown key" })
	p.wantText("#config-error", "links.yaml:3:1: unknown key")
	p.wantText("#empty", "No link runs")
}

func TestNamesAndBrokerErrorsStayText(t *testing.T) {
	const markup = `<img id=injected src=x>"'</svg>&amp;Zürich`
	p := open(t, steady("constructor", "us", 1), steady("__proto__", markup, 1).with(time.Minute, func(link *bridge.LinkStatus, s float64) {
		stuck("down", "reason "+markup, "remedy "+markup)(link, s)
		link.From.Name, link.From.VHost = markup, markup
		link.Notices = []bridge.Notice{{Time: time.Now(), Text: "notice " + markup}}
		link.Attention = []bridge.Attention{{Cause: markup, Reason: "why " + markup, Remedy: markup, Time: time.Now()}}
		link.DroppedMessages = map[string]int64{markup: 1}
	}))
	p.change(func(s *bridge.Status) { s.Site, s.ConfigError = markup, markup })

	for _, selector := range []string{"#site", "#config-error", "#map", ".from", ".to", ".reason", ".remedy", ".cause", ".attention .reason", ".attention .remedy", ".notices", ".facts"} {
		p.wantText(selector, markup)
	}
	p.wantRows("__proto__", "constructor")
	if evaluate[bool](p, `document.getElementById("injected") !== null`) {
		t.Error("text became an element")
	}
}

func TestThePageSaysWhenItHasLostTheSidecar(t *testing.T) {
	p := open(t, mixedEstate()...)
	for name, fault := range map[string]http.HandlerFunc{
		"gone":    func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"silent":  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"proxied": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
	} {
		t.Log("the sidecar is", name)
		p.fault.Store(&fault)
		p.wantText("#lost", "Lost contact with the sidecar", "The figures below are from")
		p.wantText("#verdict", "No contact")
		p.photograph("lost")
		p.fault.Store(nil)
		p.wait(`document.getElementById("lost").hidden`)
	}
}

func TestTwoHundredLinksStayUsable(t *testing.T) {
	var stories []story
	for i := range 200 {
		stories = append(stories, steady(fmt.Sprintf("store-%d", i), fmt.Sprintf("shop-%d", i%12), float64(i)))
	}
	stories[150] = stories[150].with(time.Minute, stuck("stalled", "no confirm for 30 s", "Look at the destination's log."))
	p := open(t, stories...)
	p.setScheme("dark")

	p.wantText(".link", "store-150", "no confirm for 30 s")
	p.wait(`document.querySelectorAll(".link.folded").length === 199`)
	p.wait(`(n => n > 0 && n < 50)(document.querySelectorAll(".link .lag .line[d]").length)`)
	p.photograph("crowd")
	p.do(chromedp.ScrollIntoView(chromedp.CSS(".link:last-child")))
	p.wait(`document.querySelector(".link:last-child .lag .line[d]")`)
	p.do(chromedp.Click(chromedp.CSS(".link:last-child .name")))
	p.wantText(".link:last-child", "queue store-199.out")

	p.do(chromedp.Click(chromedp.CSS(`#states [data-state="stalled"]`)))
	p.wantRows("store-150")
	p.do(chromedp.Click(chromedp.CSS(`#states [data-state="stalled"]`)), chromedp.SendKeys(chromedp.CSS("#filter"), "STORE-77"))
	p.wantRows("store-77")

	// shop-1 has 17 links, and is not shop-10 or shop-11.
	evaluate[bool](p, `[...document.querySelectorAll(".arrow")].find(a => a.textContent.startsWith("eu → shop-1:")).dispatchEvent(new Event("click"))`)
	p.wait(`document.querySelectorAll(".link").length === 17`)
}

func TestThePageFitsEveryScreenInLightAndDark(t *testing.T) {
	long := strings.Repeat("a-very-long-name_", 12)
	p := open(t, append(mixedEstate(), steady("z"+long, "eu", 1))...)
	for _, size := range [][2]int64{{1440, 1000}, {820, 1100}, {360, 1500}} {
		p.do(chromedp.EmulateViewport(size[0], size[1]))
		p.wait(`document.documentElement.scrollWidth <= innerWidth`)
		p.wait(`[...document.querySelectorAll(".site")].every(s => s.getBoundingClientRect().right <= innerWidth)`)
		for scheme, bright := range map[string]bool{"light": true, "dark": false} {
			p.setScheme(scheme)
			p.wait(fmt.Sprintf(`(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] > 128) === %t`, bright))
			p.wait(fmt.Sprintf(`(getComputedStyle(document.body).color.match(/\d+/)[0] < 128) === %t`, bright))
			p.photograph(fmt.Sprintf("%s-%d", scheme, size[0]))
		}
	}
}
