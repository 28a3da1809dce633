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

// Stream is the third type.
const Stream = "stream"

// TakesPolicy reports whether a policy with this apply-to and these keys can apply to the queues of a type
// on a broker of a version. One key that the type lacks rules the policy out whole.
func TakesPolicy(queueType, version, applyTo string, hasKey func(string) bool) bool {
	own := queueType + "_queues"
	if queueType == Stream {
		own = "streams"
	}
	return slices.Contains([]string{"", "all", "queues", own}, applyTo) && !slices.ContainsFunc(unsupportedKeys(queueType, version), hasKey)
}

// unsupportedKeys follows capabilities() in rabbit_classic_queue.erl and rabbit_quorum_queue.erl, as of 3.10.8,
// 3.13.7 and 4.2.5. A key that a version in between may accept is taken as accepted.
func unsupportedKeys(queueType, version string) []string {
	classicOnly := []string{"max-priority", "queue-mode", "queue-master-locator",
		"ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure"}
	if queueType == Stream { // from rabbit_stream_queue.erl, as of 3.13.7 and 4.2.5
		return append(classicOnly, "expires", "message-ttl", "dead-letter-exchange", "dead-letter-routing-key", "dead-letter-strategy",
			"max-length", "max-in-memory-length", "max-in-memory-bytes", "overflow", "delivery-limit", "target-group-size")
	}
	keys := []string{"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"}
	if queueType == Quorum {
		return append(keys, classicOnly...)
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
