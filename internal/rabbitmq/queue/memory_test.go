package queue

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// crowded runs a feed on three messages, with a budget that another link has used up, turn and all.
func crowded(t *testing.T, limit int) (h *harness, other *memory.Share) {
	h = newHarness(t, "3.13.7", scripted.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(limit)})
	budget := memory.NewBudget(1 << 20)
	h.share, other = budget.Join(64<<20), budget.Join(64<<20)
	other.Take(2 << 20)
	budget.Join(64 << 20).Take(1 << 20)
	for _, letter := range "abc" {
		h.broker.Publish(scripted.Message{Key: "out", Body: []byte(strings.Repeat(string(letter), 100<<10))})
	}
	h.run("")
	h.feed.settings.maxDeliveries = limit + 1 // the harness has no management API to show it
	h.feed.limiter.NeverPause(true)
	h.feed.Want(3)
	return h, other
}

func TestMessagesThatOverflowForOtherLinksGoBackOnlyOnce(t *testing.T) {
	h, other := crowded(t, 20)
	h.wantCalls("consume 3", "cancel", "close")
	h.awaitNotice("3 prefetched messages did not fit")
	other.Release(2 << 20)
	for i, letter := range "abc" {
		d := h.awaitDeliveries(i + 1)[i]
		if body(d)[0] != byte(letter) || d.Count != 1 {
			t.Fatalf("delivery %d is %.1s, and has gone back %d times", i, body(d), d.Count)
		}
		if letter == 'a' && other.Take(2<<20) {
			t.Fatal("two messages are outside the budget")
		}
		h.feed.Release(d.Cost())
		h.feed.Settle(d.Tag, engine.AckThrough)
	}
}

func TestMessagesThatCannotBearAReturnAreKeptWhateverOtherLinksHold(t *testing.T) {
	h, _ := crowded(t, 0)
	if slices.ContainsFunc(h.awaitDeliveries(3), func(d engine.Delivery) bool { return d.Redelivered }) {
		t.Error("a message went back")
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// heapOfADelivery lets go of the deliveries a fifth at a time, and takes the median of what that frees.
// The runtime frees the connections of an ended test at a moment of its own, which spoils one of the measures.
func (h *harness) heapOfADelivery() int {
	const parts = 5
	var held [][]engine.Delivery
	h.locked(func() {
		for part := range slices.Chunk(h.deliveries, len(h.deliveries)/parts) {
			held = append(held, slices.Clone(part))
		}
		h.deliveries = nil
	})
	freed := make([]int, parts)
	before := liveHeap()
	for i := range parts {
		count := len(held[i])
		held[i] = nil
		after := liveHeap()
		freed[i], before = (before-after)/count, after
	}
	slices.Sort(freed)
	return freed[parts/2]
}

// It measures the whole process's heap, and so is not parallel.
func TestCostIsWhatAMessageTakesInTheHeap(t *testing.T) {
	many := func(n int, value any) amqp.Table {
		table := amqp.Table{}
		for i := range n {
			table[fmt.Sprint("header-", i)] = value
		}
		return table
	}
	for name, c := range map[string]struct {
		count, size int
		headers     amqp.Table
	}{
		"bare":                {4000, 10, nil},
		"one long header":     {2000, 10, many(1, strings.Repeat("x", 3800))},
		"many short headers":  {1000, 10, many(113, "a short value")},
		"tables in the table": {500, 10, many(50, many(1, int64(1000)))},
		"a body over a frame": {30, 140 << 10, nil},
		"a body of a MiB":     {10, 1 << 20, nil},
	} {
		t.Run(name, func(t *testing.T) {
			h := &harness{t: t, broker: scripted.Start(t, "4.2.5"), ended: make(chan struct{})}
			h.broker.Queue("out", nil)
			for range c.count {
				h.broker.Publish(scripted.Message{Key: "out", Properties: amqp091.AppendTable([]byte{0x20, 0}, c.headers), Body: make([]byte, c.size)})
			}
			h.run("")
			h.feed.Want(c.count)
			cost := h.awaitDeliveries(c.count)[0].Cost()
			if heap := h.heapOfADelivery(); heap > cost || cost > 2*heap+memory.PerMessage {
				t.Errorf("a message takes %d bytes, and counts as %d", heap, cost)
			} else {
				t.Logf("a message takes %d bytes, and counts as %d", heap, cost)
			}
		})
	}
}
