package inspect

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wanbridge/wanbridge/loopguard"
)

// Names knows the file's topology, and which names the brokers report. Any goroutine may use it.
type Names struct {
	log     *slog.Logger
	version atomic.Uint64 // rises with whatever could change a verdict

	mu        sync.Mutex
	topology  Topology            // replaced, never modified
	reporters map[string][]string // by reported name: the clusters that have reported it
}

// NewNames returns the one Names of a process.
func NewNames(log *slog.Logger) *Names {
	return &Names{log: log, reporters: map[string][]string{}}
}

// Define sets the file's topology, at the start and at each reload. It forgets the clusters that are not
// in it, so that renaming a cluster in the file does not look like a second one.
func (n *Names) Define(topology Topology) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.topology = topology
	for reported, reporters := range n.reporters {
		n.reporters[reported] = slices.DeleteFunc(reporters, func(c string) bool { return !slices.Contains(topology.Clusters, c) })
	}
	maps.DeleteFunc(n.reporters, func(_ string, reporters []string) bool { return len(reporters) == 0 })
	n.version.Add(1)
}

// Observe notes the name that a cluster's broker reported, and warns once if another has reported it.
func (n *Names) Observe(cluster, reported string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if reported == "" || slices.Contains(n.reporters[reported], cluster) {
		return
	}
	n.reporters[reported] = append(n.reporters[reported], cluster)
	reporters := n.reporters[reported]
	if len(reporters) != 2 {
		return
	}
	n.version.Add(1)
	n.log.Warn("Two clusters report the same cluster name, so the loop guard tells them apart by their names in the file",
		"clusters", slices.Sorted(slices.Values(reporters)), "reported", reported,
		"remedy", "If they are different brokers, give each its own cluster_name in rabbitmq.conf, or in the cluster operator's additionalConfig.")
}

// identify returns a cluster as the loop guard should see it.
func (n *Names) identify(cluster, reported string) loopguard.Cluster {
	n.mu.Lock()
	defer n.mu.Unlock()
	return loopguard.Cluster{Name: cluster, Reported: reported, Ambiguous: len(n.reporters[reported]) > 1}
}

func (n *Names) defined() Topology {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.topology
}
