package queue

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// testPatience is spent only by a test that fails.
const testPatience = 30 * time.Second

// harness stands in for the engine: it runs one feed from the queue "out", and records what the feed reports.
type harness struct {
	share  *memory.Share
	t      *testing.T
	broker *scripted.Broker
	source *Source
	feed   *feed
	stop   func() error // ends Run, and returns its result
	ended  chan struct{}

	mu         sync.Mutex
	calls      []string // what the broker was asked about consumers and acks, in order
	deliveries []engine.Delivery
	stops      int
	revoked    []error
	notices    []string
}

func newHarness(t *testing.T, version string, arguments scripted.Table) *harness {
	t.Helper()
	t.Parallel()
	h := &harness{t: t, broker: scripted.Start(t, version), ended: make(chan struct{})}
	h.broker.Queue("out", arguments)
	return h
}

// link returns a link from "out" to "in", on the one broker, with further keys.
func (h *harness) link(keys string) config.Link {
	h.t.Helper()
	cfg, err := config.Parse("links.yaml", fmt.Appendf(nil,
		"clusters: {eu: %s}\nlinks: [{name: l, from: {cluster: eu, queue: out}, to: {cluster: eu, queue: in}, %s}]\n",
		h.broker.Cluster("app"), keys), config.Options{})
	h.must(err)
	return cfg.Links[0]
}

func testNetwork() amqp091.Network { return amqp091.Network{Dialer: dial.New(nil)} }

// run opens the source and runs its feed.
func (h *harness) run(keys string) {
	h.t.Helper()
	link := h.link(keys)
	h.share = cmp.Or(h.share, memory.Alone(link.MaxInflightBytes))
	h.source = NewSource(control.New(link, control.Layout{Active: !link.Ordered || link.OnDemand}, testNetwork(), h))
	opened, err := h.source.Open(h.t.Context())
	h.must(err)
	h.feed = opened.(*feed)
	h.recordCalls()
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(h.ended)
		err = h.feed.Run(ctx, h)
	}()
	h.stop = func() error { cancel(); <-h.ended; return err }
	h.t.Cleanup(func() { _ = h.stop() })
}

func (h *harness) recordCalls() {
	for _, method := range []string{"basic.consume", "basic.cancel", "basic.ack", "basic.nack", "basic.reject", "channel.close"} {
		h.broker.On(method, func(c scripted.Call) scripted.Answer {
			_, call, _ := strings.Cut(c.Method, ".")
			switch {
			case !strings.HasSuffix(c.Connection, " consume"):
				return nil
			case call == "consume" && c.Name != "out":
				call += " " + c.Name
			case call != "cancel" && call != "close":
				call += fmt.Sprint(" ", c.Count)
			}
			h.locked(func() { h.calls = append(h.calls, call) })
			return nil
		})
	}
}

// consume adds an application's consumer to a queue. It acks nothing.
func (h *harness) consume(queue string) {
	h.t.Helper()
	conn, err := amqp.Dial(h.broker.URI("other"))
	h.must(err)
	h.t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	h.must(err)
	_, err = ch.Consume(queue, "other", false, false, false, false, nil)
	h.must(err)
}

func (h *harness) Deliver(d engine.Delivery) {
	h.locked(func() { h.deliveries = append(h.deliveries, d) })
}
func (h *harness) Memory() *memory.Share        { return h.share }
func (h *harness) Stopped()                     { h.locked(func() { h.stops++ }) }
func (h *harness) Revoked(cause error)          { h.locked(func() { h.revoked = append(h.revoked, cause) }) }
func (h *harness) Notice(text string)           { h.locked(func() { h.notices = append(h.notices, text) }) }
func (h *harness) Gap(text string, _ int64)     { h.t.Errorf("a gap: %s", text) }
func (h *harness) Raise(string, health.Concern) {}
func (h *harness) Clear(string)                 {}

func (h *harness) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *harness) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// await waits for a condition, which may read the harness's records.
func (h *harness) await(what string, holds func() bool) {
	h.t.Helper()
	for deadline, done := time.Now().Add(testPatience), false; ; time.Sleep(2 * time.Millisecond) {
		var calls []string
		if h.locked(func() { done, calls = holds(), slices.Clone(h.calls) }); done {
			return
		}
		if time.Now().After(deadline) {
			h.t.Fatalf("never happened: %s; the calls were %q", what, calls)
		}
	}
}

func (h *harness) awaitDeliveries(n int) (deliveries []engine.Delivery) {
	h.t.Helper()
	h.await(fmt.Sprint(n, " deliveries"), func() bool {
		deliveries = slices.Clone(h.deliveries)
		return len(deliveries) >= n
	})
	return deliveries
}

// wantFirstDeliveries checks that the messages 1 to n have come in order, and that none was redelivered.
func (h *harness) wantFirstDeliveries(n int) {
	h.t.Helper()
	deliveries := h.awaitDeliveries(n)
	for i, d := range deliveries {
		if body(d) != fmt.Sprint(i+1) || d.Redelivered || len(deliveries) != n {
			h.t.Fatalf("delivery %d of %d is %q, redelivered %t; want %d", i+1, len(deliveries), body(d), d.Redelivered, n)
		}
	}
}

// wantCalls waits for as many calls as are wanted, and compares them.
func (h *harness) wantCalls(want ...string) {
	h.t.Helper()
	var got []string
	h.await(fmt.Sprintf("the calls %q", want), func() bool {
		got = slices.Clone(h.calls)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		h.t.Fatalf("the calls were %q, want %q", got, want)
	}
}

func (h *harness) awaitNotice(text string) {
	h.t.Helper()
	h.await("a notice of "+text, func() bool { return strings.Contains(fmt.Sprint(h.notices), text) })
}

func body(d engine.Delivery) string {
	publishing, _ := d.Message.Publishing()
	return string(publishing.Body)
}
