// Package queuetype says which policies a broker applies to each type of queue.
package queuetype

import (
	"slices"
	"strings"
)

// The types of queue that can be federated, and that a link's own queues have.
const (
	Classic = "classic"
	Quorum  = "quorum"
)

// TakesPolicy reports whether a policy with this apply-to and these keys can apply to classic queues, or to quorum queues,
// on a broker of a version. One key that the type lacks rules the policy out whole.
func TakesPolicy(queueType, version, applyTo string, hasKey func(string) bool) bool {
	return slices.Contains([]string{"", "all", "queues", queueType + "_queues"}, applyTo) && !slices.ContainsFunc(unsupportedKeys(queueType, version), hasKey)
}

// unsupportedKeys follows capabilities() in rabbit_classic_queue.erl and rabbit_quorum_queue.erl, as of 3.10.8,
// 3.13.7 and 4.2.5. A key that a version in between may accept is taken as accepted.
func unsupportedKeys(queueType, version string) []string {
	keys := []string{"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"}
	if queueType == Quorum {
		return append(keys, "max-priority", "queue-mode", "queue-master-locator",
			"ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure")
	}
	keys = append(keys, "delivery-limit", "dead-letter-strategy")
	is3 := strings.HasPrefix(version, "3.")
	if is3 {
		keys = append(keys, "queue-leader-locator")
	}
	if !is3 || strings.HasPrefix(version, "3.13.") {
		keys = append(keys, "max-in-memory-length", "max-in-memory-bytes", "target-group-size")
	}
	return keys
}
