package test

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// wantPrefetchGrown waits until the broker shows a consumer whose prefetch is well past the first.
func (r *sites) wantPrefetchGrown(t *testing.T, most int) {
	lab.Until(t, "the broker shows a prefetch that has grown", func() error {
		type consumer struct {
			Prefetch int `json:"prefetch_count"`
		}
		var consumers []consumer
		r.eu.Node.Get(t, "consumers/"+r.eu.Name, &consumers)
		if !slices.ContainsFunc(consumers, func(c consumer) bool { return c.Prefetch > 100 && c.Prefetch <= most }) {
			return fmt.Errorf("the consumers are %+v", consumers)
		}
		return nil
	})
}

func singleActive(kind string) amqp.Table {
	return amqp.Table{"x-queue-type": kind, "x-single-active-consumer": true}
}

// passesOnSingleActive reports whether a queue's single active consumer can be replaced by a chosen one.
func passesOnSingleActive(t *testing.T) bool { return !euNode.Version(t).Is(3) }

func TestResizingLosesNothingAndSpendsNoDelivery(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		runAt     string
		arguments amqp.Table
	}{
		"classic":               {atSource, lab.Classic},
		"quorum":                {atSource, lab.Quorum},
		"quorum, pulled":        {atDestination, lab.Quorum},
		"single active classic": {atSource, singleActive("classic")},
		"single active quorum":  {atSource, singleActive("quorum")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ledger := distantSites(t, 100*time.Millisecond, c.runAt), lab.NewLedger()
			r.eu.Queue("out", c.arguments)
			r.eu.Send(ledger, "out", 4000)
			s := r.start(withKeys(moveLink, "max_prefetch: 300"))
			s.WaitMetric(4000, "wanbridge_forwarded_messages_total")
			r.us.Receive("in", ledger)
			ledger.WantExactlyOnce(t)
			if link := s.WaitIdle("move"); link.ResentMessages != 0 || link.Reconnects != 0 {
				t.Errorf("%d messages were resent, with %d reconnects", link.ResentMessages, link.Reconnects)
			}
			if strings.HasPrefix(name, "single active") && !passesOnSingleActive(t) {
				s.WaitLog("single active one")
			} else {
				r.wantPrefetchGrown(t, 300)
			}
		})
	}
}

func TestResizingKeepsAnAutoDeleteSource(t *testing.T) {
	t.Parallel()
	r, ledger := distantSites(t, 100*time.Millisecond, atSource), lab.NewLedger()
	lab.Must(t, r.eu.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare("out", true, true, false, false, lab.Classic)
		return err
	}))
	r.eu.Send(ledger, "out", 4000)
	r.start(strings.Replace(moveLink, "queue: out", "queue: out, auto_delete: allow", 1)).WaitMetric(4000, "wanbridge_forwarded_messages_total")
	r.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	r.wantPrefetchGrown(t, 30000)
}

func TestResizingNeverHandsTheQueueToAWaitingConsumer(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r, ledger := distantSites(t, 50*time.Millisecond, atSource), lab.NewLedger()
			r.eu.Queue("out", singleActive(kind))
			s := r.start(moveLink)
			r.eu.Send(ledger, "out", 1)
			s.WaitMetric(1, "wanbridge_forwarded_messages_total")
			waiting, err := r.eu.Channel().Consume("out", "", true, false, false, false, nil)
			lab.Must(t, err)

			r.eu.Send(ledger, "out", 3000)
			if kind == "quorum" && passesOnSingleActive(t) {
				r.wantPrefetchGrown(t, 30000)
			} else {
				s.WaitLog("single active one")
			}
			r.us.Receive("in", ledger)
			ledger.WantExactlyOnce(t)
			select {
			case <-waiting:
				t.Error("the waiting consumer was given a message")
			default:
			}
		})
	}
}

// fickleInbox takes a link's place behind a feed, and wants another prefetch every few messages.
type fickleInbox struct {
	t      *testing.T
	feed   engine.Feed
	ledger *lab.Ledger

	mu      sync.Mutex
	lastTag uint64
}

func (in *fickleInbox) Deliver(d engine.Delivery) {
	if d.Tag%3 == 0 {
		time.Sleep(5 * time.Millisecond) // a chance for the next consumer's first to overtake
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if d.Tag <= in.lastTag {
		in.t.Errorf("delivery %d came after %d", d.Tag, in.lastTag)
		return
	}
	in.lastTag = d.Tag
	message, _ := d.Message.Publishing()
	in.ledger.Arrived(message.Body, d.Redelivered)
	in.feed.Want(int(5 + 5*(d.Tag/10%2)))
	in.feed.Release(d.Cost())
	in.feed.Settle(d.Tag, engine.AckThrough)
}

func (*fickleInbox) Memory() *memory.Share  { return memory.Alone(64 << 20) }
func (*fickleInbox) Stopped()               {}
func (in *fickleInbox) Revoked(cause error) { in.t.Errorf("the consumer was revoked: %v", cause) }

func TestResizingOverAndOverKeepsOrder(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	s.eu.Send(ledger, "out", 1000)
	cfg, err := config.Parse(filepath.Join(t.TempDir(), "links.yaml"), []byte(s.file(moveLink)), config.Options{Site: "eu"})
	lab.Must(t, err)
	log := engine.NewLog(slog.New(slog.DiscardHandler), engine.NewMeter(func(float64) {}))
	feed, err := queue.NewSource(plan.For(cfg.Links[0]).ControlQueues(amqp091.Network{Dialer: dial.New(nil)}, log)).Open(t.Context())
	lab.Must(t, err)

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	feed.Want(5)
	running.Go(func() {
		if err := feed.Run(ctx, &fickleInbox{t: t, feed: feed, ledger: ledger}); err != nil {
			t.Errorf("the feed failed: %v", err)
		}
	})
	lab.Eventually(t, "every message is delivered", func() bool { return ledger.Missing() == 0 || t.Failed() })
	ledger.WantExactlyOnce(t)
}
