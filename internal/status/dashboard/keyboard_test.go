//go:build browser

package dashboard

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/wanbridge/wanbridge/bridge"
)

func (p *tab) press(keys ...string) {
	p.t.Helper()
	for _, key := range keys {
		p.do(chromedp.KeyEvent(key))
	}
}

const focusedName = `(e => e.ariaLabel ?? e.textContent)(document.activeElement)`

func (p *tab) wantFocus(name string) {
	p.t.Helper()
	p.wait(fmt.Sprintf(`%s.startsWith(%s)`, focusedName, p.quote(name)))
}

// tabTo presses Tab until a match of the selector has the focus, and shows it.
func (p *tab) tabTo(selector string) {
	p.t.Helper()
	for range 30 {
		p.press(kb.Tab)
		if evaluate[bool](p, fmt.Sprintf(`(e => e.matches(%s) && getComputedStyle(e).outlineStyle !== "none")(document.activeElement)`, p.quote(selector))) {
			return
		}
	}
	p.t.Fatalf("Tab does not reach %s", selector)
}

func TestTheFilterIsInTheURL(t *testing.T) {
	p := open(t, append(mixedEstate(), steady("audit-west", "us-west", 1))...)
	all := []string{"payments", "invoices", "events", "audit", "audit-west", "reports"}
	shared := func(names ...string) {
		t.Helper()
		p.wantRows(names...)
		p.visit(evaluate[string](p, "location.href"))
		p.wantRows(names...)
	}

	p.click(cell("eu → us"))
	shared("invoices", "events", "audit")
	p.click(`#states [data-state="running"]`)
	shared("events", "audit")
	p.do(chromedp.SendKeys(chromedp.CSS("#filter"), "AUD"))
	shared("audit")
	p.wait(`location.search === "?q=AUD&state=running&from=eu&to=us" && document.getElementById("filter").value === "AUD"`)
	p.wantCount(`[aria-pressed="true"]`, 2)

	p.click("#choices :last-child")
	p.wantRows("audit", "audit-west")
	evaluate[bool](p, "history.back() ?? true")
	p.wantRows("audit")

	p.click("#causes .subject")
	shared("payments")
	p.change(func(s *bridge.Fleet) { s.Links[3].State, s.Links[3].Reason = "running", "" })
	p.wantText("#empty", "No link matches")
	p.wantText("#choices", "cause that has ended")
	p.click("#choices button")
	p.wantCount(".link", len(all))
}

func TestTheMapIsUsableByKeyboard(t *testing.T) {
	p := open(t, mixedEstate()...)
	p.tabTo(".arrow")
	p.wantFocus("eu → ap")
	p.refresh()
	p.press(kb.Enter)
	p.wantRows("payments")
	p.press(kb.Tab, " ")
	p.wantRows("invoices", "events", "audit")

	p.tabTo(".parked code")
	p.refresh()
	p.wait(`getSelection().toString() === "wanbridge parked list --site=eu invoices"`)
}

func TestTheMatrixIsOneTabStopWithArrowKeysInside(t *testing.T) {
	p := open(t, mesh()...)
	p.tabTo(".cell")
	p.wantFocus("eu → cape-town")
	p.press(kb.ArrowDown) // past the empty cell of cape-town to itself
	p.wantFocus("dubai → cape-town")
	p.refresh()
	p.press(kb.ArrowRight, kb.ArrowUp, kb.Enter)
	p.wantRows("events_cape-town_frankfurt")
	p.press(kb.End, kb.ArrowLeft)
	p.wantText("#readout", "tokyo → singapore")
	p.press(kb.Tab)
	p.wantFocus("Filter links")
}

func TestEveryControlKeepsTheFocusWhenTheOrderChanges(t *testing.T) {
	down := stuck("down", "no answer", "Check the line.")
	p := open(t,
		steady("a", "us", 1).with(time.Minute, down),
		steady("b", "ap", 1).with(time.Minute, stuck("blocked", "low on memory", "")),
		steady("c", "sa", 1).with(time.Minute, func(link *bridge.FleetLink, _ float64) { link.ParkedDepth = 1 }))
	swap := func() {
		p.change(func(s *bridge.Fleet) {
			a, b := &s.Links[0], &s.Links[1]
			a.State, a.Reason, a.Remedy, b.State, b.Reason, b.Remedy = b.State, b.Reason, b.Remedy, a.State, a.Reason, a.Remedy
		})
		p.refresh()
	}

	// A control that is moved and then focused again would be read out anew, so it must never lose the focus.
	for _, selector := range []string{"#causes :nth-child(2).problem .subject", ".cell", "#filter", "#states button", ".link:nth-child(2) .name", ".parked code"} {
		p.tabTo(selector)
		evaluate[bool](p, `(window.held = document.activeElement, held.onblur = () => window.held = null, true)`)
		swap()
		if !evaluate[bool](p, `document.activeElement === window.held`) {
			t.Errorf("%s lost the focus", selector)
		}
	}

	// When the control itself goes, the next Tab starts from the list, and not from the top of the page.
	p.change(func(s *bridge.Fleet) { s.Links = s.Links[:2] })
	p.wait(`document.activeElement.id === "list"`)
}
