package scripts

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/ops/move"
	"github.com/wanbridge/wanbridge/internal/ops/prune"
)

// The scripts here follow rabbit_fifo.erl, and handle_queue_actions in rabbit_channel.erl, at v4.3.5.

// refuseUntil makes a destination nack all that is published, until the flag is set.
func refuseUntil(b *scripted.Broker) *atomic.Bool {
	var open atomic.Bool
	b.On("basic.publish", func(c scripted.Call) scripted.Answer {
		if open.Load() || c.Key != "in" {
			return nil
		}
		return scripted.Nack
	})
	return &open
}

// hide gives a queue's messages back once, which under delayed retry hides them.
func hide(t *testing.T, b *scripted.Broker, queue string, policy scripted.Table, n int) []string {
	t.Helper()
	b.Queue(queue, quorum)
	b.SetPolicy(queue, policy)
	sent := b.Send(queue, n)
	conn, _, err := open(t, b)
	lab.Must(t, err)
	ch, err := conn.Channel()
	lab.Must(t, err)
	_, err = ch.Consume(queue, "c", false, false, false, false, nil)
	lab.Must(t, err)
	lab.Must(t, conn.Close())
	return sent
}

var twoSecondRetry = scripted.Table{"delayed-retry-type": "failed", "delayed-retry-min": int64(2000)}

func TestConsumerTimeoutIsNamedAndItsConsumerEnded(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Queue("out", quorum)
	eu.SetPolicy("out", scripted.Table{"delivery-limit": int64(1 << 30)})
	open := refuseUntil(us)
	sent := eu.Send("out", 5)
	s := run(t, eu.ManagedCluster("app"), us.Cluster("app"), queueLink)
	eventually(t, "the link holds them", func() bool { return eu.Look("out").Unacked == 5 })

	eu.TimeOut("out", 2)
	eventually(t, "the consumer is gone", func() bool { return eu.Look("out").Consumers == 0 })
	open.Store(true)
	wantEmptied(t, eu, "out")
	got := us.Look("in")
	if !slices.Equal(got.Bodies(), append(sent, "1", "2")) || got.Ready[5].Headers()["x-wanbridge-resent"] != true || got.Ready[5].Headers()["x-acquired-count"] != nil {
		t.Errorf("got %v, the first repeat with %v", got.Bodies(), got.Ready[5].Headers())
	}
	s.await("the link runs", func(link bridge.LinkStatus) bool { return link.State == "running" })
}

func TestCleanStopSpendsNoDeliveryOn43(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Queue("out", quorum)
	eu.SetPolicy("out", scripted.Table{"delivery-limit": int64(0)}) // unseen, and one counted return discards
	refuseUntil(us)
	sent := eu.Send("out", 5)
	s := run(t, eu.Cluster("app"), us.Cluster("app"), queueLink)
	eventually(t, "the link holds some", func() bool { return eu.Look("out").Unacked > 0 })
	s.stop()
	wantBodies(t, eu, "out", sent)
}

func TestTakeoverWaitsForTheMessagesOfAStrandedConsumer(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Queue("out", quorum)
	eu.SetPolicy("out", scripted.Table{"consumer-disconnected-timeout": int64(4000)})
	sent := eu.Send("out", 10)
	eu.Strand("out", 5)
	// The dead node's lease stays locked and does not answer: on_node_down in rabbit_amqqueue.erl.
	onLease := func(answer scripted.Answer) scripted.Hook {
		return func(c scripted.Call) scripted.Answer {
			if strings.Contains(c.Name, ".lease") && !strings.HasSuffix(c.Name, ".spare") {
				return answer
			}
			return nil
		}
	}
	eu.On("queue.declare", onLease(scripted.CloseChannel(405, "RESOURCE_LOCKED")))
	eu.On("queue.declare-passive", onLease(scripted.Silence))

	run(t, eu.ManagedCluster("app"), us.Cluster("app"), queueLink).says("consumer_disconnected_timeout")
	eu.Reveal("out")
	wantBodies(t, us, "in", sent)
}

func TestMoveWaitsForWhatDelayedRetryHides(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	sent := hide(t, eu, "out", twoSecondRetry, 5)
	endDelays(t, eu, "out")
	link := load(t, eu.ManagedCluster("app"), us.Cluster("app"), queueLink).Links[0]
	result, err := move.Job{From: link.From, To: link.To, Timeout: patience}.Run(t.Context(), network(), func(move.Progress) {})
	if err != nil || !slices.Equal(us.Look("in").Bodies(), sent) {
		t.Errorf("moved %d: %v", result.Moved, err)
	}
}

func TestPruneKeepsAQueueThatOnlyLooksEmpty(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	hide(t, eu, "wanbridge.old", twoSecondRetry, 5)
	endDelays(t, eu, "wanbridge.old")
	pruner := prune.Pruner{Config: load(t, eu.ManagedCluster("app"), us.Cluster("app"), queueLink), Network: network(), Cluster: "eu"}
	if err := pruner.Delete(t.Context(), []string{"wanbridge.old"}, false, func(prune.Queue) {}); err == nil || !eu.Look("wanbridge.old").Exists {
		t.Errorf("it was deleted: %v", err)
	}
}

func TestRenamedLinkDeliversOrReportsWhatItsFormerBufferHides(t *testing.T) {
	t.Parallel()
	renamed := strings.Replace(exchangeToQueueLink, "l,", "l, renamed_from: old,", 1)
	start := func(t *testing.T) (eu, us *scripted.Broker, sent []string) {
		t.Parallel()
		eu, us = scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
		eu.Exchange("x", "topic")
		return eu, us, hide(t, eu, "wanbridge.old", twoSecondRetry, 5)
	}
	t.Run("with management", func(t *testing.T) {
		eu, us, sent := start(t)
		endDelays(t, eu, "wanbridge.old")
		run(t, eu.ManagedCluster("app"), us.Cluster("app"), renamed)
		wantBodies(t, us, "in", sent)
	})
	t.Run("without", func(t *testing.T) {
		eu, us, _ := start(t)
		run(t, eu.Cluster("app"), us.Cluster("app"), renamed).await("a gap of 5", func(link bridge.LinkStatus) bool { return link.GapMessages == 5 })
	})
}
