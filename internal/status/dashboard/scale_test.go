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

// cell selects the button of the matrix for a pair of sites, or the tile of a site.
func cell(name string) string { return fmt.Sprintf(`.cell[aria-label^="%s:"]`, name) }

// wantReadable waits until the sites fit in their card, and the card in a part of the screen.
func (p *tab) wantReadable() {
	p.t.Helper()
	p.wait(`(e => e.scrollWidth <= e.clientWidth)(document.querySelector(".scroller"))`)
	p.wait(`document.getElementById("matrix-card").offsetHeight < 600`)
	p.wait(`[...document.querySelectorAll(".cell")].every(c => c.offsetWidth >= 14 && c.offsetHeight >= 14)`)
}

func TestAMeshOfTwelveSitesIsAMatrix(t *testing.T) {
	p := open(t, mesh()...)
	p.wantCount("#matrix .cell", 12*11)
	p.wantCount(`#matrix .cell[data-health="failing"]`, 11)
	p.wantCount(`#matrix td:nth-child(10) .cell[data-health="failing"]`, 11)
	p.wantText("#matrix thead th:nth-child(10)", "sao-paulo")
	p.wantText(cell("tokyo → sao-paulo"), "✗1")
	p.wantText("#causes", "11 links to sao-paulo", "no answer")
	p.wantReadable()
	p.photograph("mesh")

	p.click(cell("tokyo → ohio"))
	p.wantRows("events_tokyo_ohio")
	p.wantText("#readout", "tokyo → ohio: 1 link")
	p.do(chromedp.EmulateViewport(390, 844))
	p.wantReadable()
	p.photograph("mesh-phone")
}

func TestAHubsFiveHundredSpokesShareARowAndHaveATileEach(t *testing.T) {
	p := open(t, hub()...)
	p.wantText("#verdict", "1 of 1,000 links failing, 1 unknown")
	p.wantCount("#matrix .cell", 2)
	p.wantText(cell("spokes of eu → eu"), "✗1 of 500")
	p.wantCount(".tiles .cell", 500)
	p.wantText(cell("shop-77"), "✗")
	p.wantText(cell("shop-300"), "?")
	p.wantReadable()
	p.wantText("#span", "last 15 min")
	p.photograph("hub")

	p.click(cell("shop-7"))
	p.wantRows("prices-7", "sales-7")
	p.press(kb.ArrowRight, kb.ArrowDown, kb.ArrowUp, kb.Enter)
	p.wantRows("prices-8", "sales-8")
	p.click(cell("spokes of eu → eu"))
	p.wantText("#count", "500 of 1,000 links")
	p.wantText(".link", "sales-77")
}

func TestLinksWithinOneSiteAreOnTheDiagonal(t *testing.T) {
	p := open(t, steady("between-vhosts", "eu", 1))
	p.wantText(cell("eu → eu"), "1")
}

func TestSitesWithNoPatternStillFitTheMatrix(t *testing.T) {
	var ring []story
	for i := range 40 {
		ring = append(ring, between(fmt.Sprint("hop-", i), fmt.Sprint("site-", i), fmt.Sprint("site-", (i+1)%40), 1))
	}
	p := open(t, ring...)
	p.wantCount("#matrix tbody tr", 16)
	p.wantText(".band", "25 OTHER SITES")
	p.wantReadable()
	p.click(cell("site-30"))
	p.wantRows("hop-29", "hop-30")
}

func TestTwoHundredFailingLinksAreGroupedByCause(t *testing.T) {
	var stories []story
	for i := range 200 {
		name, shop := fmt.Sprint("store-", i), fmt.Sprintf("%c%c", 'A'+i/26, 'a'+i%26)
		link := steady(name, shop, 1)
		switch {
		case i < 150:
			reason := fmt.Sprintf("connect to %s: dial tcp 192.0.2.%d:5672: no answer from rabbit.%s.example", shop, i, shop)
			link = link.with(10*time.Minute, stuck("down", reason, "Check the line to "+shop+"."))
		case i < 180:
			link = link.with(time.Minute, stuck("down", fmt.Sprintf("declare queue %q: access refused", "in "+shop+shop), "Run `wanbridge setup`."))
		default:
			link = between(name, shop, "eu", 1).with(time.Minute, silent)
		}
		stories = append(stories, link)
	}
	p := open(t, stories...)
	p.wantCount("#causes .problem", 3)
	p.wantText("#causes :nth-child(1).problem", "150 links from eu", "such as store-0:", "no answer from rabbit.Aa.example", "Check the line to Aa.")
	p.wantText("#causes :nth-child(2).problem", "30 links from eu", "access refused", "Run wanbridge setup.")
	p.wantText("#causes :nth-child(3).problem", "20 links to eu", "no report from its sidecar")
	p.wait(`document.documentElement.scrollHeight < 3000`)
	p.photograph("outage")

	p.click("#causes :nth-child(2).problem .subject")
	p.wantCount(".link", 30)
	p.click(".link .name")
	p.wantText(".link", "store-150", "access refused")
}

func TestAmongManyLinksOnlyThoseInTroubleAreOpen(t *testing.T) {
	var stories []story
	for i := range 60 {
		stories = append(stories, steady(fmt.Sprint("store-", i), "us", float64(i)))
	}
	stories[50] = stories[50].with(time.Minute, stuck("stalled", "no confirm for 30 s", "Look at the destination's log."))
	p := open(t, stories...)
	p.wantText(".link", "store-50", "no confirm for 30 s")
	p.wantCount(".link.folded", 39)
	p.wait(`(n => n > 0 && n < 30)(document.querySelectorAll(".link .lag .line[d]").length)`)

	p.wantText("#more-links", "20 links left")
	p.click("#more-links")
	p.wantFocus("store-39")
	p.wantCount(".link", 60)
	p.click(".link:last-child .name")
	p.wantText(".link:last-child", "queue store-59.out")
	p.wait(`document.querySelector(".link:last-child .lag .line[d]")`)

	// The row with the focus stays when it falls off the end of the list.
	p.change(func(s *bridge.Fleet) {
		for i := range 30 {
			s.Links = append(s.Links, steady(fmt.Sprint("added-", i), "us", 1)(0))
		}
	})
	p.wantCount(".link", 81)
	p.wantFocus("store-59")
}
