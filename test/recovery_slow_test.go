//go:build slow

package test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/streams"
)

func TestSlowRecoverySiteRefillsARebuiltPrimary(t *testing.T) {
	r := newRecoverySite(t)
	r.car = sidecar.Start(t, r.clusters+r.links)
	stopAtUS := r.failOver()
	lab.Must(t, streams.Connect(t, r.eu).DeleteStream("payments"))
	r.toEU.Heal()
	r.awaitFenced()
	wantText(t, r.run(recoveryBlocks(t, "Refill a rebuilt primary", "sh")[0]), "resumed")
	accept := regexp.MustCompile(`accept_recreated: m-[0-9a-f]+`).FindString(streamWantDown(r.car, "out", "created again", "accept_recreated").Remedy)
	r.car.Reload(r.clusters + strings.Replace(r.links, "from: {cluster: eu,", "from: {cluster: eu, "+accept+",", 1))
	r.car.WaitState("out", "running")
	r.returnHome(stopAtUS, 1) // what never crossed went with the stream

	// Both sites hold the same messages, once each, and the consumer is carried to us again.
	r.awaitCarried("out", r.eu)
	var atEU, atUS []*lab.Ledger
	for _, ledger := range r.ledgers {
		atEU, atUS = append(atEU, ledger.Copy()), append(atUS, ledger.Copy())
	}
	for site, ledgers := range map[*lab.VHost][]*lab.Ledger{r.eu: atEU, r.us: atUS} {
		stop := streams.Connect(t, site).Application("reader", "payments", false, func(body []byte) {
			for _, ledger := range ledgers {
				ledger.Arrived(body, false)
			}
		})
		lab.Eventually(t, "the end of the stream", func() bool { return ledgers[2].Missing() == 0 })
		stop()
		ledgers[1].WantExactlyOnce(t)
	}
	if eu, us := atEU[0].Tally(), atUS[0].Tally(); eu != us || eu.Duplicated > 0 || eu.Lost == eu.Sent {
		t.Errorf("of the first messages, eu has %v, and us has %v", eu, us)
	}
}
