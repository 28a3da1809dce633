package main

import (
	"time"

	"github.com/wanbridge/wanbridge/bridge"
)

// burstLength is past the 20 returns that a quorum queue allows a message by default.
const burstLength = 23

// burst stops, kills and reloads the lone sidecar many times while its destination takes nothing. Each
// blow lands while refunds holds messages, and so gives them back to their quorum queue.
func (w *world) burst() {
	blows := []func(){
		func() { w.lone.Stop(); w.lone.Restart() },
		w.lone.Restart,
		func() {
			w.loneFile.edits++
			w.lone.Reload(w.loneFile.String())
		},
	}
	refunds := w.link("refunds")
	var last time.Time
	blocked := func(l bridge.LinkStatus) bool { return l.State == "blocked" && l.Since.After(last) }
	emptied := func(l bridge.LinkStatus) bool {
		return l.State == "running" && l.LagKnown && l.BacklogMessages == 0 && refunds.published()
	}
	for range burstLength {
		link := w.lone.WaitLink("refunds", "blocked or empty", func(l bridge.LinkStatus) bool { return blocked(l) || emptied(l) })
		if !blocked(link) { // the round's messages crossed before the fault began, or have all been parked
			w.eu.Send(refunds.ledger, "refunds", 10)
			w.lone.WaitLink("refunds", "blocked", blocked)
		}
		last = time.Now()
		blows[w.random.IntN(len(blows))]()
	}
}
