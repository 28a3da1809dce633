package inspect

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/wanbridge/wanbridge/internal/engine"
)

func TestTheCacheIsBounded(t *testing.T) {
	var c cache
	for i := range 10_000 {
		c.put(history{key: historyKey{trail: fmt.Sprint(i)}}, engine.Verdict{})
	}
	if n := len(c.entries); n == 0 || n > cacheBytes/entryOverhead {
		t.Errorf("the cache has %d entries", n)
	}
}

func TestTheMemoryOfRetriesIsBounded(t *testing.T) {
	r := newRetryFilter("X")
	for id := range uint64(3 * retryMemory) {
		r.remember(id+1, 0)
	}
	_, oldest := r.recall(retryMemory)
	_, kept := r.recall(retryMemory + 1)
	if oldest || !kept {
		t.Errorf("remembers the third generation: %v, the second: %v", oldest, kept)
	}
}

func TestRenamingAClusterInTheFileIsNoSecondCluster(t *testing.T) {
	names := NewNames(slog.New(slog.DiscardHandler))
	names.Observe("eu", "rabbit@eu")
	names.Define(Topology{Clusters: []string{"europe"}})
	names.Observe("europe", "rabbit@eu")
	if names.identify("europe", "rabbit@eu").Ambiguous {
		t.Error("the renamed cluster is taken for a second one")
	}
}
