package queue

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

var (
	quorumQueue  = scripted.Table{"x-queue-type": "quorum"}
	singleActive = scripted.Table{"x-single-active-consumer": true}
)

// counts answers a passive declare of "out".
func counts(messages, consumers byte) scripted.Answer {
	return scripted.Method(50, 11, 3, 'o', 'u', 't', 0, 0, 0, messages, 0, 0, 0, consumers)
}

func TestFirstConsumerTakesOneMessageFromAQueueWithADeliveryLimit(t *testing.T) {
	h := newHarness(t, "4.2.5", quorumQueue)
	h.broker.Send("out", 10)
	h.run("")
	h.feed.Want(5)
	h.wantCalls("consume 1", "consume 5", "cancel")
	h.wantFirstDeliveries(6)
	if got := h.awaitDeliveries(1)[0].MaxDeliveries; got != 21 {
		t.Errorf("a message may be delivered %d times, want 21", got)
	}
}

func TestFirstConsumerHasTheWholePrefetchBefore4(t *testing.T) {
	h := newHarness(t, "3.13.7", quorumQueue)
	h.broker.Send("out", 10)
	h.run("")
	h.feed.Want(5)
	h.wantFirstDeliveries(5)
	h.wantCalls("consume 5")
}

func TestResizeStartsTheSuccessorBeforeItCancels(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	h.broker.Send("out", 20)
	h.run("")
	h.feed.Want(3)
	h.wantFirstDeliveries(3)
	h.feed.Want(8)
	h.wantCalls("consume 3", "consume 8", "cancel")
	h.wantFirstDeliveries(11)
	h.feed.Settle(11, engine.AckThrough)
	h.wantFirstDeliveries(19)
}

func TestConsumerWithCreditLeftIsResizedOnlyOnceItHasNone(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	h.broker.Send("out", 2)
	h.run("")
	h.feed.Want(3)
	h.wantFirstDeliveries(2)
	h.feed.Want(8)
	h.await("a second try", func() bool { return len(h.broker.Calls("basic.qos")) >= 3 })
	h.wantCalls("consume 3")
	h.broker.Send("out", 2)
	h.wantCalls("consume 3", "consume 8", "cancel")
}

func TestSingleActiveConsumerIsResizedIfNobodyElseWaits(t *testing.T) {
	h := newHarness(t, "4.2.5", singleActive)
	h.broker.Send("out", 20)
	h.run("")
	h.feed.Want(3)
	h.wantFirstDeliveries(3)
	h.feed.Want(8)
	h.wantFirstDeliveries(11)
	h.wantCalls("consume 3", "consume 8", "cancel")
}

func TestSingleActiveConsumerIsKeptIfItsSuccessorMightNotBeServed(t *testing.T) {
	for name, version := range map[string]string{"another consumer waits": "4.2.5", "before 4.0": "3.13.7"} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, version, singleActive)
			h.broker.Send("out", 20)
			h.run("")
			h.feed.Want(3)
			h.wantFirstDeliveries(3)
			if version == "4.2.5" {
				h.consume("out")
			}
			h.feed.Want(8)
			h.awaitNotice("the prefetch cannot follow the window")
			h.feed.Settle(3, engine.AckThrough)
			h.wantCalls("consume 3", "consume 8", "cancel", "ack 3")
			h.wantFirstDeliveries(6) // by the first consumer's prefetch
		})
	}
}

func TestSuccessorOutranksTheConsumersThatAQuorumQueueHides(t *testing.T) {
	h := newHarness(t, "4.2.5", singleActive)
	h.broker.Send("out", 20)
	h.run("")
	h.broker.On("queue.declare-passive", scripted.Always(counts(17, 1)))
	h.feed.Want(3)
	h.wantFirstDeliveries(3)
	h.feed.Want(8)
	h.wantCalls("consume 3", "consume 8", "cancel", "consume 8", "cancel")
	h.wantFirstDeliveries(11)
	consumes := h.broker.Calls("basic.consume")
	if got := consumes[len(consumes)-1].Arguments["x-priority"]; got != int64(1) {
		t.Errorf("the successor's priority is %v, want 1", got)
	}
}

func TestOverflowIsRequeuedAfterTheAcksAndTakenAgainSlowly(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	const size = 400 << 10
	for _, letter := range "abcde" {
		h.broker.Publish(scripted.Message{Key: "out", Body: []byte(strings.Repeat(string(letter), size))})
	}
	h.run("max_inflight_bytes: 1MiB")
	h.feed.limiter.NeverPause(true)
	h.feed.Want(5)
	h.wantCalls("consume 5", "cancel")
	for _, settled := range []int{2, 4} {
		h.feed.Release(2 * h.awaitDeliveries(settled)[0].Cost())
		h.feed.Settle(h.awaitDeliveries(settled)[settled-1].Tag, engine.AckThrough)
	}
	var order string
	var redelivered []bool
	for _, d := range h.awaitDeliveries(5) {
		order, redelivered = order+body(d)[size-1:], append(redelivered, d.Redelivered)
	}
	if order != "abcde" || !slices.Equal(redelivered, []bool{false, false, true, true, true}) {
		t.Errorf("got %s, redelivered %v", order, redelivered)
	}
	h.awaitNotice("3 prefetched messages did not fit")
	h.wantCalls("consume 5", "cancel", "ack 2", "close", "consume 2", "ack 2")
}

func TestPauseCancelsTheConsumerAndKeepsItsDeliveries(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	h.broker.Send("out", 10)
	h.run("")
	h.feed.Want(3)
	h.wantFirstDeliveries(3)
	h.feed.Want(0)
	h.await("the feed stops", func() bool { return h.stops == 1 })
	h.feed.Settle(3, engine.AckThrough)
	h.wantCalls("consume 3", "cancel", "ack 3")
	h.feed.Want(2)
	h.wantFirstDeliveries(5)
	if h.must(h.stop()); h.stops != 1 {
		t.Errorf("one pause was reported %d times", h.stops)
	}
}

func TestConsumerCancelledByTheBrokerIsReportedOnceAndNotReplaced(t *testing.T) {
	h := newHarness(t, "4.3.5", scripted.Table{"x-queue-type": "quorum"})
	h.broker.Send("out", 1)
	h.run("")
	h.feed.Want(1)
	h.wantFirstDeliveries(1)
	h.broker.TimeOut("out", 1)
	h.await("the consumer is revoked", func() bool { return len(h.revoked) > 0 })
	h.feed.Settle(1, engine.AckThrough)
	h.wantCalls("consume 1", "cancel", "ack 1")
	if h.must(h.stop()); len(h.revoked) != 1 || !errors.Is(h.revoked[0], errCancelled) || len(h.deliveries) != 1 {
		t.Errorf("revoked by %v, after %d deliveries", h.revoked, len(h.deliveries))
	}
}

func TestClosedChannelKeepsTheLease(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	h.broker.Send("out", 1)
	h.run("")
	h.broker.On("basic.ack", scripted.Always(scripted.CloseChannel(406, "PRECONDITION_FAILED - delivery acknowledgement timed out")))
	h.feed.Want(3)
	h.wantFirstDeliveries(1)
	h.feed.Settle(1, engine.AckThrough)
	h.await("the consumer is revoked", func() bool { return len(h.revoked) > 0 })
	leased := h.broker.Look("wanbridge.l.lease").Exists
	if h.must(h.stop()); !leased || len(h.revoked) != 1 || amqp091.Code(h.revoked[0]) != 406 {
		t.Errorf("revoked by %v, with the lease held: %t", h.revoked, leased)
	}
}

func TestLostConnectionEndsTheFeed(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	h.run("")
	h.broker.On("basic.consume", scripted.Always(scripted.CloseConnection(320, "CONNECTION_FORCED - shutdown")))
	h.feed.Want(3)
	<-h.ended
	if err := h.stop(); amqp091.Code(err) != 320 || len(h.revoked) > 0 {
		t.Errorf("ended with %v, and revoked by %v", err, h.revoked)
	}
}

func TestEverySettlementIsSentBeforeTheChannelCloses(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	h.broker.Send("out", 6)
	h.run("")
	h.feed.Want(6)
	h.wantFirstDeliveries(6)
	h.feed.Settle(4, engine.AckOne)
	h.feed.Settle(5, engine.RejectOne)
	h.feed.Settle(2, engine.AckThrough)
	h.must(h.stop())
	h.must(h.feed.CloseErr())
	h.wantCalls("consume 6", "ack 4", "reject 5", "ack 2", "close")
	if left := h.broker.Look("out").Bodies(); !slices.Equal(left, []string{"3", "6"}) {
		t.Errorf("the queue holds %v", left)
	}
}

// A quorum queue counts a cancelled consumer until its last ack is applied, and a busy one can answer 0 to anything.
func TestChannelClosesOnlyAfterTwoCountsOfNoConsumerInARow(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	h.broker.Send("out", 1)
	h.run("")
	h.feed.Want(1)
	h.wantFirstDeliveries(1)
	h.feed.Want(0)
	h.await("the feed stops", func() bool { return h.stops == 1 })
	var looks atomic.Int32
	consumers := []byte{0, 1, 0, 0}
	h.broker.On("queue.declare-passive", func(scripted.Call) scripted.Answer {
		return counts(0, consumers[min(int(looks.Add(1)), len(consumers))-1])
	})
	h.feed.Settle(1, engine.AckThrough)
	h.must(h.stop())
	if h.wantCalls("consume 1", "cancel", "ack 1", "close"); looks.Load() != 4 {
		t.Errorf("closed after %d looks, want 4", looks.Load())
	}
}

func TestStopNacksWhatIsUnackedFrom43(t *testing.T) {
	h := newHarness(t, "4.3.5", quorumQueue)
	h.broker.Send("out", 1)
	h.run("")
	h.feed.Want(1)
	h.wantFirstDeliveries(1)
	h.must(h.stop())
	h.wantCalls("consume 1", "cancel", "nack 0", "close")
}

func TestDeliveriesGatherOnlyWhereThatCostsNeitherLatencyNorRate(t *testing.T) {
	automatic := config.Link{MaxPrefetch: 30000}
	for name, c := range map[string]struct {
		link              config.Link
		prefetch, waiting int
		want              bool
	}{
		"a backlog":              {automatic, 2000, 50000, true},
		"a link that keeps up":   {automatic, 2000, 100, false},
		"little credit":          {automatic, 500, 50000, false},
		"a fixed prefetch":       {config.Link{Prefetch: 2000, MaxPrefetch: 30000}, 2000, 50000, false},
		"at a low max_prefetch":  {config.Link{MaxPrefetch: 2000}, 2000, 50000, false},
		"at the default maximum": {automatic, 30000, 50000, true},
	} {
		if got := mayGather(c.link, c.prefetch, c.waiting); got != c.want {
			t.Errorf("%s: gathers: %v", name, got)
		}
	}
}
