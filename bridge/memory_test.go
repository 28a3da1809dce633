package bridge

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

type heapLimit int64

func (h *heapLimit) LimitHeap(bytes int64) { *h = heapLimit(bytes) }

func TestLinkThatSetsItsBoundKeepsItUnlessTheProcessIsGivenOne(t *testing.T) {
	const ends = "from: {cluster: eu, queue: %s}, to: {cluster: eu, queue: in}"
	cfg, err := config.Parse("links.yaml", fmt.Appendf(nil, "clusters: {eu: {uri: 'amqp://localhost'}}\nlinks:\n"+
		"- {name: plain, "+ends+"}\n- {name: stated, max_inflight_bytes: 64MiB, "+ends+"}\n- {name: large, max_inflight_bytes: 2GiB, "+ends+"}\n",
		"a", "b", "c"), config.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, asked := range []int64{0, 256 << 20} {
		var heap int64
		m := newMemoryPlanner(Options{Log: slog.New(slog.DiscardHandler), MaxMemory: asked, Heap: (*heapLimit)(&heap)})
		var links []trackedLink
		for _, link := range cfg.Links {
			links = append(links, trackedLink{link: link})
			if shares := m.budgetOf(link) != nil; shares != (asked > 0 || link.Name == "plain") {
				t.Errorf("with %d asked for, %s shares the budget: %v", asked, link.Name, shares)
			}
		}
		if m.planFor(links); asked == 0 && heap < 2<<30 || asked > 0 && (heap > asked || heap < asked/2) {
			t.Errorf("with %d asked for, the heap is limited to %d", asked, heap)
		}
	}
}
