//go:build browser

package dashboard

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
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
	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/wanbridge/wanbridge/bridge"
)

var screenshots = flag.String("screenshots", "", "a `directory` in which to leave a picture of each page")

// browser is the context of the one Chromium in which every test opens a tab.
var browser context.Context

func TestMain(m *testing.M) { os.Exit(withBrowser(m)) }

func withBrowser(m *testing.M) int {
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("force-prefers-reduced-motion", true), // with no GPU, the map's animation takes most of a core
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

// tab is the dashboard of a sidecar whose links have lived through their stories.
type tab struct {
	t      *testing.T
	ctx    context.Context
	status atomic.Pointer[bridge.Fleet]
	fault  atomic.Pointer[standIn]
	polls  atomic.Int64 // of the status
	url    string
}

// A standIn answers in the sidecar's place, for the paths that hold its text.
type standIn struct {
	path   string
	answer http.HandlerFunc
}

func open(t *testing.T, stories ...story) *tab {
	t.Helper()
	p := newTab(t, stories...)
	p.visit(p.url)
	return p
}

// newTab starts the sidecar and opens an empty tab.
func newTab(t *testing.T, stories ...story) *tab {
	t.Helper()
	p := &tab{t: t}
	var samples history
	now := time.Now()
	for ago := 15 * time.Minute; ago >= 0; ago -= historyStep {
		status := bridge.Fleet{Site: "eu", Host: "bridge-eu-0", Time: now.Add(-ago), ConfigHash: strings.Repeat("5e", 32)}
		for _, story := range stories {
			status.Links = append(status.Links, story(ago))
		}
		assess(&status)
		samples.record(status)
		p.status.Store(&status)
	}
	o := options()
	o.Fleet = func() bridge.Fleet {
		p.polls.Add(1)
		return *p.status.Load()
	}
	sidecar := http.StripPrefix("/behind/a/proxy", routes(o, &samples))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fault := p.fault.Load(); fault != nil && strings.Contains(r.URL.Path, fault.path) {
			fault.answer(w, r)
			return
		}
		sidecar.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	p.url = server.URL + "/behind/a/proxy/"

	var cancel context.CancelFunc
	p.ctx, cancel = chromedp.NewContext(browser)
	t.Cleanup(cancel)
	p.do(chromedp.EmulateViewport(1440, 900))
	p.failOnConsoleErrors()
	// The page waits a tenth of its time between polls. Its time-outs stay as they are.
	quick := cdppage.AddScriptToEvaluateOnNewDocumentParams{Source: `{ const wait = setTimeout; setTimeout = (f, ms) => wait(f, ms / 10) }`}
	if _, err := chromedp.Call(p.ctx, cdppage.AddScriptToEvaluateOnNewDocument, quick); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *tab) visit(url string) {
	p.t.Helper()
	p.do(chromedp.Navigate(url))
	p.wait(`!document.querySelector("main").hidden`)
}

// refresh waits until the page has drawn a status that it asked for after the call.
func (p *tab) refresh() {
	p.t.Helper()
	deadline, before := time.Now().Add(time.Minute), p.polls.Load()
	for tick := time.Tick(10 * time.Millisecond); p.polls.Load() < before+2; <-tick {
		if time.Now().After(deadline) {
			p.t.Fatal("the page has stopped polling")
		}
	}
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
	for tick := time.Tick(20 * time.Millisecond); !evaluate[bool](p, "Boolean("+condition+")"); <-tick {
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

// wantCount waits until a selector has so many matches.
func (p *tab) wantCount(selector string, n int) {
	p.t.Helper()
	p.wait(fmt.Sprintf(`document.querySelectorAll(%s).length === %d`, p.quote(selector), n))
}

func (p *tab) click(selector string) {
	p.t.Helper()
	p.do(chromedp.Click(chromedp.CSS(selector)))
}

func (p *tab) quote(text string) string {
	quoted, err := json.Marshal(text)
	if err != nil {
		p.t.Fatal(err)
	}
	return string(quoted)
}

func (p *tab) change(change func(*bridge.Fleet)) {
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
