// Package scripts runs links in this process against scripted brokers. It needs no RabbitMQ.
package scripts

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

// patience is spent only by a test that fails.
const patience = 30 * time.Second

const queueLink = "{name: l, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}}"

var (
	quorum = scripted.Table{"x-queue-type": "quorum"}
	stream = scripted.Table{"x-queue-type": "stream"}
)

// load reads a file with the clusters eu and us, and one link. It has no reports, so that a script meets only the link's calls.
func load(t *testing.T, eu, us, link string) *config.Config {
	t.Helper()
	eu, us = strings.Replace(eu, "{", "{reports: false, ", 1), strings.Replace(us, "{", "{reports: false, ", 1)
	cfg, err := config.Parse("links.yaml", fmt.Appendf(nil, "clusters: {eu: %s, us: %s}\nlinks: [%s]\n", eu, us, link), config.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// sidecar is a bridge that runs until it is stopped or the test ends.
type sidecar struct {
	*bridge.Bridge
	t    *testing.T
	stop func()
}

func run(t *testing.T, eu, us, link string) sidecar {
	t.Helper()
	return runWith(t, bridge.Options{Log: slog.New(slog.NewTextHandler(t.Output(), nil))}, load(t, eu, us, link))
}

func runWith(t *testing.T, options bridge.Options, cfg *config.Config) sidecar {
	b := bridge.New(options)
	b.Apply(cfg)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		b.Run(ctx)
	}()
	s := sidecar{b, t, func() { cancel(); <-done }}
	t.Cleanup(s.stop)
	return s
}

// await waits until the first link's status satisfies a condition.
func (s sidecar) await(what string, holds func(bridge.LinkStatus) bool) (link bridge.LinkStatus) {
	s.t.Helper()
	defer func() {
		if s.t.Failed() {
			s.t.Logf("the link's last status: %+v", link)
		}
	}()
	eventually(s.t, what, func() bool {
		links := s.Status().Links
		if len(links) > 0 {
			link = links[0]
		}
		return len(links) > 0 && holds(link)
	})
	return link
}

// says waits until the link's reason, its remedy or a notice contains a text.
func (s sidecar) says(text string) bridge.LinkStatus {
	s.t.Helper()
	return s.await(fmt.Sprintf("the link says %q", text), func(link bridge.LinkStatus) bool {
		return strings.Contains(fmt.Sprint(link.Reason, link.Remedy, link.Notices), text)
	})
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

// wantBodies waits until a queue holds as many messages as are wanted, and compares them.
func wantBodies(t *testing.T, b *scripted.Broker, queue string, want []string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%d messages in %q", len(want), queue), func() bool { return len(b.Look(queue).Ready) >= len(want) })
	if got := b.Look(queue).Bodies(); !slices.Equal(got, want) {
		t.Fatalf("queue %q holds %v, want %v", queue, got, want)
	}
}

func wantEmptied(t *testing.T, b *scripted.Broker, queue string) {
	t.Helper()
	eventually(t, fmt.Sprintf("queue %q is empty", queue), func() bool {
		state := b.Look(queue)
		return len(state.Ready)+state.Unacked+state.Hidden == 0
	})
}
