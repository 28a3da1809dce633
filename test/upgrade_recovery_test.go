//go:build upgrade

package test

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestUpgradeCarriesAConsumerIntoWhatTheReleaseCopied(t *testing.T) {
	r := newRecoverySite(t)
	released := sidecar.Released.Start(t, r.clusters+"  - {name: out, from: {cluster: eu, stream: payments}, to: {cluster: us}}\n")
	stopPublisher, stopConsumer := r.publish(r.eu), r.consume(r.eu)
	r.awaitMore(r.ledgers[0])
	r.awaitHandled(0)
	stopConsumer()
	r.awaitMore(r.ledgers[0])
	stopPublisher()
	streamWaitForwarded(released, "out", int64(r.ledgers[0].Sent()))
	released.Stop()

	r.car = sidecar.Start(t, r.clusters+r.links)
	r.awaitCarried("out", r.eu)
	r.toEU.Cut()
	r.run(recoveryBlocks(t, "Fail over", "sh")[0])
	stopConsumer = r.consume(r.us)
	r.awaitHandled(0)
	stopConsumer()
	// The ids that the release sent are not known, so the place may be rounded down within a chunk.
	if repeats := countRepeats(r.handled); repeats > 20 {
		t.Errorf("the application repeated %d of %d messages", repeats, len(r.handled))
	}
}

func countRepeats(handled map[string]int) (n int) {
	for _, times := range handled {
		n += times - 1
	}
	return n
}
