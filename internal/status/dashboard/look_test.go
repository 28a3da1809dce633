//go:build browser

package dashboard

import (
	_ "embed"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/health"
)

func TestThePageFitsEveryScreenInLightAndDark(t *testing.T) {
	long := strings.Repeat("a-very-long-name_", 12)
	p := open(t, append(mixedEstate(), steady("z"+long, "us", 1).with(time.Minute, func(link *bridge.FleetLink, _ float64) { link.ParkedDepth = 1 }))...)
	for _, size := range [][2]int64{{1440, 1000}, {820, 1100}, {360, 2000}} {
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

func TestOnAPhoneTheCauseIsAboveTheFold(t *testing.T) {
	p := newTab(t, mixedEstate()...)
	p.do(chromedp.EmulateViewport(360, 560)) // a small phone, less the browser's bars
	p.visit(p.url)
	p.wantText("#causes .problem", "payments", "nothing is listening there", "Check that the broker is running.")
	p.wait(`scrollY === 0 && document.getElementById("causes").getBoundingClientRect().bottom <= innerHeight`)
	// In a link's row too, the cause comes before the figures.
	p.wait(`(top => top(".link .problem") < top(".link .figure"))(s => document.querySelector(s).getBoundingClientRect().top)`)
	p.photograph("phone")
}

//go:embed testdata/contrast.js
var contrastScript string

func (p *tab) wantContrast() {
	p.t.Helper()
	for _, scheme := range []string{"light", "dark"} {
		p.setScheme(scheme)
		texts := evaluate[[]struct {
			Text  string
			Ratio float64
		}](p, contrastScript)
		if len(texts) < 100 {
			p.t.Errorf("measured only %d texts", len(texts))
		}
		for _, text := range texts {
			if text.Ratio < 4.5 {
				p.t.Errorf("%s: %s has a contrast of %.2f:1", scheme, text.Text, text.Ratio)
			}
		}
	}
}

func TestAllTextHasAContrastOfFourAndAHalf(t *testing.T) {
	stories := append(mixedEstate(), between("unheard", "ap", "eu", 1).with(time.Hour, neverHeard), between("silent", "ap", "us", 1).with(time.Minute, silent))
	for _, state := range health.States {
		stories = append(stories, between(string(state), "us", "ap", 1).with(time.Minute, func(link *bridge.FleetLink, seconds float64) {
			stuck(string(state), "a reason", "A `remedy`.")(link, seconds)
			link.Notices, link.BufferUsageRatio = []bridge.Notice{{Time: time.Now(), Text: "a notice"}}, 0.9
		}))
	}
	p := open(t, stories...)
	p.change(func(s *bridge.Fleet) {
		s.ConfigError, s.Notices = "unknown key", []bridge.Notice{{Text: "no reports pass"}}
	})
	p.wantText("#config-error", "unknown key")
	p.click("#more-causes")
	evaluate[bool](p, `(document.querySelectorAll(".folded .name").forEach(name => name.click()), true)`)
	p.wantContrast()

	// The matrix has a cell in each state, and the filter has buttons that are pressed.
	p.change(func(s *bridge.Fleet) {
		for i := range s.Links {
			s.Links[i].To.Cluster = s.Links[i].Name
		}
	})
	p.visit(p.url + "?state=attention&from=eu")
	p.wantContrast()

	p.fault.Store(&standIn{"/api/", badGateway})
	p.wantText("#verdict", "No contact")
	p.wantContrast()
}
