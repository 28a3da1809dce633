package scripts

import (
	"slices"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/ops/parked"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/parking"
)

// The scripts here follow should_delay and return_one in rabbit_fifo.erl, and get_delayed_retry_config in
// rabbit_quorum_queue.erl, at v4.3.5.

const parkedQueue = "wanbridge.l.parked"

var delayedRetry = scripted.Table{"delayed-retry-type": "all", "delayed-retry-min": int64(200)}

// endDelays plays the broker's timer for a queue.
func endDelays(t *testing.T, b *scripted.Broker, queue string) {
	ticker, done := time.NewTicker(300*time.Millisecond), make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for {
			select {
			case <-ticker.C:
				b.Reveal(queue)
			case <-t.Context().Done():
				return
			}
		}
	}()
}

func wantParked(t *testing.T, link config.Link, want int) {
	t.Helper()
	if listed, err := parked.List(t.Context(), link, network(), parked.Selection{}, 2, func(*parking.Message) error { return nil }); listed.Parked != want || err != nil {
		t.Fatalf("%d are listed as parked, want %d: %v", listed.Parked, want, err)
	}
}

func TestNoPolicyHidesMessagesInAQueueThatTheLinkDeclares(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Queue("out", nil)
	s := run(t, eu.Cluster("app"), us.Cluster("app"), queueLink)
	eventually(t, "the parked queue is declared", func() bool { return eu.Look(parkedQueue).Exists })
	s.stop()
	eu.SetPolicy(parkedQueue, delayedRetry)
	eu.Send(parkedQueue, 5)
	for range 3 {
		wantParked(t, load(t, eu.Cluster("app"), us.Cluster("app"), queueLink).Links[0], 5)
	}
}

func TestParkedListWaitsOutADelayInAnOlderQueue(t *testing.T) {
	t.Parallel()
	eu := scripted.Start(t, "4.3.5")
	eu.Queue(parkedQueue, quorum)
	eu.SetPolicy(parkedQueue, scripted.Table{"delayed-retry-type": "all", "delayed-retry-min": int64(1000)})
	eu.Send(parkedQueue, 5)
	endDelays(t, eu, parkedQueue)
	for range 2 {
		wantParked(t, load(t, eu.ManagedCluster("app"), eu.Cluster("app"), queueLink).Links[0], 5)
	}
}

func TestParkedListSpendsNoDeliveryOn43(t *testing.T) {
	t.Parallel()
	eu := scripted.Start(t, "4.3.5")
	eu.Queue(parkedQueue, quorum)
	eu.SetPolicy(parkedQueue, scripted.Table{"delivery-limit": int64(0)})
	sent := eu.Send(parkedQueue, 5)
	for range 3 {
		wantParked(t, load(t, eu.Cluster("app"), eu.Cluster("app"), queueLink).Links[0], 5)
	}
	if got := eu.Look(parkedQueue).Bodies(); !slices.Equal(got, sent) {
		t.Errorf("%v are left", got)
	}
}

func TestCheckNamesDelayedRetryOnTheSource(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Queue("out", quorum)
	eu.SetPolicy("out", delayedRetry)
	wantText(t, check(t, load(t, eu.ManagedCluster("app"), us.Cluster("app"), queueLink)), "delayed-retry-type")
}

// This follows assert_args_equivalence in rabbit_amqqueue.erl at v4.3.5.
func TestBufferOfTheReleaseIsTakenAsItIsOn43(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Exchange("x", "topic")
	eu.Queue("wanbridge.l", quorum)
	eu.On("queue.declare", func(c scripted.Call) scripted.Answer {
		if c.Name != "wanbridge.l" || c.Arguments["x-consumer-disconnected-timeout"] == nil {
			return nil
		}
		return scripted.CloseChannel(406, "PRECONDITION_FAILED - inequivalent arg 'x-consumer-disconnected-timeout' for queue 'wanbridge.l' in vhost '/'")
	})
	sent := eu.Send("wanbridge.l", 3)
	us.Queue("in", nil)
	s := run(t, eu.Cluster("app"), us.Cluster("app"), exchangeToQueueLink)
	wantEmptied(t, eu, "wanbridge.l")
	if wantBodies(t, us, "in", sent); len(s.Status().Links[0].Notices) > 0 {
		t.Errorf("notices: %v", s.Status().Links[0].Notices)
	}
}

const exchangeToQueueLink = "{name: l, from: {cluster: eu, exchange: x, bindings: [k]}, to: {cluster: us, queue: in}}"
