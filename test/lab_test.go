package test

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// Every other test trusts the lab to notice what a link does wrong.
func TestLabAccountsForWhatABrokerDelivers(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]lab.Object{"classic": lab.Classic, "quorum": lab.Quorum, "stream": lab.Stream} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eu, ledger := euNode.VHost(t), lab.NewLedger()
			eu.Queue("q", kind)
			eu.Send(ledger, "q", 3000)
			if missing := ledger.Missing(); missing != 3000 {
				t.Errorf("%d messages are missing before any is read, want 3000", missing)
			}
			eu.Receive("q", ledger)
			ledger.WantExactlyOnce(t)
		})
	}
}
