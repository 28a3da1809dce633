package test

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestBridgeInAnotherProgramLeavesNoGoroutineBehind(t *testing.T) {
	t.Parallel()
	s, moved, copied := newSites(t, atSource), lab.NewLedger(), lab.NewLedger()
	s.eu.Queue("out", lab.Quorum)
	s.eu.Exchange("events", "topic")
	s.us.Exchange("nowhere", "topic")
	b := embed(t, s.file(
		withKeys(moveLink, "lanes: 2"),
		`{name: copy, from: {cluster: eu, exchange: events, bindings: ["#"]}, to: {cluster: us, exchange: nowhere}, on_unroutable: park}`,
	))

	s.eu.Publish(copied, lab.Traffic{Exchange: "events", Count: 5})
	s.eu.TakeParked("copy", copied, 5)
	for range 3 {
		s.eu.Send(moved, "out", 300)
		s.line.Reset()
	}
	s.us.Receive("in", moved)
	moved.WantInOrder(t)
	b.wantCleanEnd()
}

func TestStreamLinkInAnotherProgramLeavesNoGoroutineBehind(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	b := embed(t, s.mirror("", "", ""))
	for round := range int64(3) {
		s.line.Reset()
		s.atEU.Send(ledger, "audit", 300, 0)
		b.waitLinks("caught up", func(l bridge.LinkStatus) bool { return l.ForwardedMessages == 300*(round+1) })
	}
	s.wantExactly(t, "audit", ledger)
	b.wantCleanEnd()
}

// embedded is a bridge that runs inside the test's process.
type embedded struct {
	*bridge.Bridge
	t     *testing.T
	links int
	stop  func()
}

// embed returns once the links run. Goroutines inherit a profiler label, which tells the bridge's from
// those of the tests beside it.
func embed(t *testing.T, file string) *embedded {
	cfg, err := config.Parse(filepath.Join(t.TempDir(), "links.yaml"), []byte(file), config.Options{Site: "eu"})
	lab.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	b := &embedded{Bridge: bridge.New(bridge.Options{}), t: t, links: len(cfg.Links), stop: func() { cancel(); running.Wait() }}
	b.Apply(cfg)
	running.Go(func() { pprof.Do(ctx, pprof.Labels("embedded", t.Name()), b.Run) })
	t.Cleanup(b.stop)
	b.waitLinks("running", func(l bridge.LinkStatus) bool { return l.State == "running" })
	return b
}

func (b *embedded) waitLinks(what string, holds func(bridge.LinkStatus) bool) {
	b.t.Helper()
	lab.Until(b.t, "every link is "+what, func() error {
		links := b.Status().Links
		if len(links) != b.links || slices.ContainsFunc(links, func(l bridge.LinkStatus) bool { return !holds(l) }) {
			return fmt.Errorf("they are %+v", links)
		}
		return nil
	})
}

func (b *embedded) wantCleanEnd() {
	b.t.Helper()
	if b.goroutines() == "" {
		b.t.Fatal("the label finds no goroutine of a bridge that is running")
	}
	b.stop()
	lab.Until(b.t, "the bridge's goroutines have ended", func() error {
		if left := b.goroutines(); left != "" {
			return fmt.Errorf("these are left:\n%s", left)
		}
		return nil
	})
}

func (b *embedded) goroutines() (stacks string) {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	for stack := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(stack, fmt.Sprintf(`"embedded":%q`, b.t.Name())) {
			stacks += stack + "\n"
		}
	}
	return stacks
}
