package test

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab"
)

// Goroutines inherit a profiler label, which tells the bridge's from those of the tests beside it.
func TestBridgeInAnotherProgramLeavesNoGoroutineBehind(t *testing.T) {
	t.Parallel()
	s, moved, copied := newSites(t, atSource), lab.NewLedger(), lab.NewLedger()
	s.eu.Queue("out", lab.Quorum)
	s.eu.Exchange("events", "topic")
	s.us.Exchange("nowhere", "topic")
	cfg, err := config.Parse(filepath.Join(t.TempDir(), "links.yaml"), []byte(s.file(
		withKeys(moveLink, "lanes: 2"),
		`{name: copy, from: {cluster: eu, exchange: events, bindings: ["#"]}, to: {cluster: us, exchange: nowhere}, on_unroutable: park}`,
	)), config.Options{Site: "eu"})
	lab.Must(t, err)

	b := bridge.New(bridge.Options{})
	b.Apply(cfg)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { pprof.Do(ctx, pprof.Labels("embedded", "bridge"), b.Run) })
	defer running.Wait()
	defer stop()

	lab.Until(t, "both links run", func() error {
		if links := b.Status().Links; len(links) != 2 || links[0].State != "running" || links[1].State != "running" {
			return fmt.Errorf("they are %+v", links)
		}
		return nil
	})
	s.eu.Publish(copied, lab.Traffic{Exchange: "events", Count: 5})
	s.eu.TakeParked("copy", copied, 5)
	for range 3 {
		s.eu.Send(moved, "out", 300)
		s.line.Reset()
	}
	s.us.Receive("in", moved)
	moved.WantInOrder(t)
	if embeddedGoroutines() == "" {
		t.Fatal("the label finds no goroutine of a bridge that is running")
	}

	stop()
	running.Wait()
	lab.Until(t, "the bridge's goroutines have ended", func() error {
		if left := embeddedGoroutines(); left != "" {
			return fmt.Errorf("these are left:\n%s", left)
		}
		return nil
	})
}

func embeddedGoroutines() (stacks string) {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	for stack := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(stack, `"embedded":"bridge"`) {
			stacks += stack + "\n"
		}
	}
	return stacks
}
