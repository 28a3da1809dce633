package stream_test

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
)

// patience is spent only by a test that fails.
const patience = 30 * time.Second

var streamType = scripted.Table{"x-queue-type": "stream"}

// sites are two scripted brokers. The one called eu has the stream "out".
type sites struct {
	t      *testing.T
	eu, us *scripted.Broker
	sent   []string // the bodies written to "out", which count from 1
}

func newSites(t *testing.T) *sites {
	t.Parallel()
	s := &sites{t: t, eu: scripted.Start(t, "4.2.5"), us: scripted.Start(t, "4.2.5")}
	s.eu.Queue("out", streamType)
	return s
}

// send writes n more messages to "out", and returns their bodies.
func (s *sites) send(n int) []string {
	for range n {
		body := strconv.Itoa(len(s.sent) + 1)
		s.sent = append(s.sent, body)
		s.eu.Publish(scripted.Message{Key: "out", Body: []byte(body)})
	}
	return slices.Clone(s.sent[len(s.sent)-n:])
}

func (s *sites) recreateSource() {
	s.eu.DeleteStream("out")
	s.eu.Queue("out", streamType)
}

func (s *sites) load(link string) *config.Config {
	s.t.Helper()
	file := fmt.Appendf(nil, "clusters: {eu: %s, us: %s}\nlinks: [%s]\n", s.eu.Cluster("app"), s.us.Cluster("app"), link)
	cfg, err := config.Parse("links.yaml", file, config.Options{})
	if err != nil {
		s.t.Fatal(err)
	}
	return cfg
}

// sidecar is a bridge that runs until it is stopped or the test ends.
type sidecar struct {
	*bridge.Bridge
	t    *testing.T
	stop func()
}

func (s *sites) run(link string) sidecar {
	s.t.Helper()
	b := bridge.New(bridge.Options{Log: slog.New(slog.NewTextHandler(s.t.Output(), nil))})
	b.Apply(s.load(link))
	ctx, cancel := context.WithCancel(s.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		b.Run(ctx)
	}()
	car := sidecar{b, s.t, func() { cancel(); <-done }}
	s.t.Cleanup(car.stop)
	return car
}

// await waits until some link's status satisfies a condition.
func (c sidecar) await(what string, holds func(bridge.LinkStatus) bool) (link bridge.LinkStatus) {
	c.t.Helper()
	eventually(c.t, what, func() bool {
		return slices.ContainsFunc(c.Status().Links, func(l bridge.LinkStatus) bool { link = l; return holds(l) })
	})
	return link
}

// says waits until a link's reason, its remedy or a notice contains a text.
func (c sidecar) says(text string) bridge.LinkStatus {
	c.t.Helper()
	return c.await(fmt.Sprintf("a link says %q", text), func(l bridge.LinkStatus) bool {
		return strings.Contains(fmt.Sprint(l.Reason, l.Remedy, l.Notices), text)
	})
}

func (c sidecar) forwards(n int64) {
	c.t.Helper()
	c.await(fmt.Sprint(n, " are forwarded"), func(l bridge.LinkStatus) bool { return l.ForwardedMessages >= n })
}

// stopAfter stops the sidecar once a link has forwarded n messages.
func (c sidecar) stopAfter(n int64) {
	c.t.Helper()
	c.forwards(n)
	c.stop()
}

// acceptance waits until a link finds its source replaced, and returns the key that its remedy asks for.
func (c sidecar) acceptance() string {
	c.t.Helper()
	return regexp.MustCompile(`accept_recreated: m-[0-9a-f]+`).FindString(c.says("accept_recreated").Remedy)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

// wantStream waits until a stream holds as many messages as are wanted, and compares their bodies.
func (s *sites) wantStream(b *scripted.Broker, stream string, want []string) {
	s.t.Helper()
	s.want(stream, want, func() (bodies []string) {
		for _, raw := range b.Stored(stream) {
			m, err := amqp10.Parse(raw)
			if err != nil {
				s.t.Fatal(err)
			}
			bodies = append(bodies, string(m.Publishing().Body))
		}
		return bodies
	})
}

// wantQueue is wantStream for a queue.
func (s *sites) wantQueue(b *scripted.Broker, queue string, want []string) {
	s.t.Helper()
	s.want(queue, want, func() []string { return b.Look(queue).Bodies() })
}

func (s *sites) want(name string, want []string, bodies func() []string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("%d messages in %q", len(want), name), func() bool { return len(bodies()) >= len(want) })
	if got := bodies(); !slices.Equal(got, want) {
		s.t.Fatalf("%q holds %.20q, want %.20q", name, got, want)
	}
}
