package test

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestAReloadRestartsTheRelayOnlyForWhatItUses(t *testing.T) {
	t.Parallel()
	r, source, destination := newRelayRig(t, usNode, "source")
	relay, s, ledger := r.startRelay(), r.startLink("near"), lab.NewLedger()
	s.WaitRunning()

	unused := strings.Replace(r.yaml("localhost"), "local: {", `local: {heartbeat: 7s, management: "`+usNode.ManagementURL()+`", `, 1)
	relay.Reload(unused)
	source.Send(ledger, "out", 10)
	destination.Receive("in", ledger)
	if starts := strings.Count(relay.Log(), "Relay is listening"); starts != 1 || s.Link("a").Reconnects != 0 {
		t.Errorf("the relay started %d times, and the link is %+v", starts, s.Link("a"))
	}

	relay.Reload(strings.Replace(unused, "allow: near", "allow: stranger", 1))
	relay.WaitLog("reason=not_allowed")
	s.WaitState("a", "down")
}
