package control

import (
	"strings"
	"testing"
)

func TestOnlyALinksDurableQueuesAreRecognized(t *testing.T) {
	var names []string
	for _, q := range DurableQueues("l") {
		if got, ok := ParseQueueName(q.Name); got != q || !ok {
			t.Errorf("%q is taken for %v", q.Name, got)
		}
		names = append(names, strings.TrimPrefix(q.Name, "wanbridge."))
	}
	if got := strings.Join(names, " "); got != "l l.parked l.pause l.origin l.active l.events l.bindings l.lineage" {
		t.Errorf("the stored names are now %s", got)
	}
	for _, name := range []string{"l", "l.parked", "wanbridge.", "wanbridge.l.other", LeaseQueue("l"), RosterQueue, ReplicasQueue("eu", nil), DemandMarkerQueue("q")} {
		if got, ok := ParseQueueName(name); ok {
			t.Errorf("%q is taken for %v", name, got)
		}
	}
}
