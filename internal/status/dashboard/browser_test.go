//go:build browser

package dashboard

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/health"
)

var screenshots = flag.String("screenshots", "", "a `directory` in which to leave a picture of each page")

// browser is the context of the one Chromium in which every test opens a tab.
var browser context.Context

func TestMain(m *testing.M) { os.Exit(withBrowser(m)) }

func withBrowser(m *testing.M) int {
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("hide-scrollbars", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	defer stop()
	var cancel context.CancelFunc
	browser, cancel = chromedp.NewContext(ctx)
	defer cancel()
	if err := chromedp.Do(browser); err != nil {
		fmt.Fprintf(os.Stderr, "start the browser: %v\nInstall Chromium or Chrome, and put it on PATH.\n", err)
		return 1
	}
	return m.Run()
}

// A story gives a link's status at a time before now.
type story func(ago time.Duration) bridge.LinkStatus

// steady is a healthy link from eu.
func steady(name, to string, rate float64) story {
	return func(ago time.Duration) bridge.LinkStatus {
		rate := rate * (1 + math.Sin(ago.Seconds()/40)/8 + math.Sin(ago.Seconds())/20)
		return bridge.LinkStatus{
			Name: name, Kind: "queue", State: "running", Since: time.Now().Add(-time.Hour),
			From:       bridge.Place{Cluster: "eu", VHost: "/", Kind: "queue", Name: name + ".out"},
			To:         bridge.Place{Cluster: to, VHost: "shop", Kind: "queue", Name: name + ".in"},
			LagSeconds: 0.1, LagKnown: true, BacklogMessages: int(rate / 10), InflightMessages: int(rate / 10),
			WindowMessages: 16 + int(rate/5), RTTSeconds: 0.1, MessagesPerSecond: rate, BytesPerSecond: 1024 * rate,
			ForwardedMessages: 1_234_567, ForwardedBytes: 1_234_567 << 10,
		}
	}
}

// with changes the last stretch of a story. The change is told how long it has lasted.
func (s story) with(last time.Duration, change func(link *bridge.LinkStatus, seconds float64)) story {
	return func(ago time.Duration) bridge.LinkStatus {
		link := s(ago)
		if ago <= last {
			link.Since = time.Now().Add(-last)
			change(&link, (last - ago).Seconds())
		}
		return link
	}
}

func stuck(state, reason, remedy string) func(*bridge.LinkStatus, float64) {
	return func(link *bridge.LinkStatus, seconds float64) {
		link.State, link.Reason, link.Remedy = state, reason, remedy
		link.LagSeconds, link.BacklogMessages = seconds, int(100*seconds)
		link.MessagesPerSecond, link.BytesPerSecond = 0, 0
	}
}

// assess gives the links their health, as a sidecar does. A story may state events of its own.
func assess(status *bridge.Status) {
	for i := range status.Links {
		link := &status.Links[i]
		known := health.Link{Name: link.Name, State: health.State(link.State), Lag: time.Duration(link.LagSeconds) * time.Second, Parked: link.ParkedDepth}
		for _, a := range link.Attention {
			if !a.Time.IsZero() {
				known.Events = append(known.Events, health.Event{Concern: health.Concern{Cause: health.Cause(a.Cause), Reason: a.Reason, Remedy: a.Remedy}, Time: a.Time})
			}
		}
		verdict := health.Assess(status.Time, known)
		link.Health, link.Severity, link.Attention = string(verdict.Health), verdict.Severity(known.State), nil
		for _, found := range verdict.Attention {
			link.Attention = append(link.Attention, bridge.Attention{Cause: string(found.Cause), Reason: found.Reason, Remedy: found.Remedy, Time: found.Time})
		}
	}
}

// tab is the dashboard of a sidecar whose links have lived through their stories.
type tab struct {
	t      *testing.T
	ctx    context.Context
	status atomic.Pointer[bridge.Status]
	fault  atomic.Pointer[http.HandlerFunc] // answers in the sidecar's place
}

func open(t *testing.T, stories ...story) *tab {
	t.Helper()
	p := &tab{t: t}
	var samples history
	now := time.Now()
	for ago := 15 * time.Minute; ago >= 0; ago -= historyStep {
		status := bridge.Status{Site: "eu", Time: now.Add(-ago), ConfigHash: strings.Repeat("5e", 32)}
		for _, story := range stories {
			status.Links = append(status.Links, story(ago))
		}
		assess(&status)
		samples.record(status)
		p.status.Store(&status)
	}
	o := options()
	o.Status = func() bridge.Status { return *p.status.Load() }
	sidecar := http.StripPrefix("/behind/a/proxy", routes(o, &samples))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Only polls fail: the browser fetches the icon whenever it likes.
		if fault := p.fault.Load(); fault != nil && strings.Contains(r.URL.Path, "/api/") {
			(*fault)(w, r)
			return
		}
		sidecar.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)

	var cancel context.CancelFunc
	p.ctx, cancel = chromedp.NewContext(browser)
	t.Cleanup(cancel)
	p.do(chromedp.EmulateViewport(1440, 900))
	p.failOnConsoleErrors()
	p.do(chromedp.Navigate(server.URL + "/behind/a/proxy/"))
	p.wait(`!document.querySelector("main").hidden`)
	return p
}

// An exception or a breach of the content security policy, such as an outside asset, fails any test.
func (p *tab) failOnConsoleErrors() {
	ctx, cancel := context.WithCancel(p.ctx)
	messages := chromedp.Console(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for message, err := range messages {
			if err != nil {
				return
			}
			failedPoll := message.Source == "network" && strings.Contains(message.URL, "/api/")
			if !failedPoll && (message.Type == chromedp.ConsoleException || message.Type == "error") {
				p.t.Errorf("console: %s (%s:%d)", message.Text, message.URL, message.Line+1)
			}
		}
	}()
	p.t.Cleanup(func() {
		cancel()
		<-done
	})
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, steps...); err != nil {
		p.t.Fatal(err)
	}
}

func evaluate[T any](p *tab, expression string) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](expression))
	if err != nil {
		p.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// wait polls from outside the page, whose policy forbids the eval that chromedp.Poll needs.
func (p *tab) wait(condition string) {
	p.t.Helper()
	deadline := time.Now().Add(time.Minute)
	for tick := time.Tick(50 * time.Millisecond); !evaluate[bool](p, "Boolean("+condition+")"); <-tick {
		if time.Now().After(deadline) {
			p.t.Fatalf("never true: %s\nThe page says:\n%.2000s", condition, evaluate[string](p, "document.body.innerText"))
		}
	}
}

// wantText waits until the first match of a selector shows every text.
func (p *tab) wantText(selector string, texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		p.wait(fmt.Sprintf(`(e => e?.checkVisibility() && (e.innerText ?? e.textContent).includes(%s))(document.querySelector(%s))`,
			p.quote(text), p.quote(selector)))
	}
}

// wantRows waits until the list has exactly these links, in this order.
func (p *tab) wantRows(names ...string) {
	p.t.Helper()
	p.wait(`[...document.querySelectorAll(".name")].map(e => e.textContent).join() === ` + p.quote(strings.Join(names, ",")))
}

func (p *tab) quote(text string) string {
	quoted, err := json.Marshal(text)
	if err != nil {
		p.t.Fatal(err)
	}
	return string(quoted)
}

func (p *tab) change(change func(*bridge.Status)) {
	status := *p.status.Load()
	status.Links = slices.Clone(status.Links)
	change(&status)
	assess(&status)
	p.status.Store(&status)
}

func (p *tab) setScheme(scheme string) {
	p.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	if _, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features}); err != nil {
		p.t.Fatal(err)
	}
}

func (p *tab) photograph(name string) {
	p.t.Helper()
	if *screenshots == "" {
		return
	}
	picture, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
	if err != nil {
		p.t.Fatal(err)
	}
	writeFile(p.t, filepath.Clean(*screenshots), name+".png", picture)
}
