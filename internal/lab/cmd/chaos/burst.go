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
	var last time.Time
	for dealt := range burstLength {
		link := w.lone.WaitLink("refunds", "blocked anew", func(l bridge.LinkStatus) bool {
			emptied := l.State == "running" && l.LagKnown && l.BacklogMessages == 0 && w.link("refunds").published()
			return l.Since.After(last) && l.State == "blocked" || emptied
		})
		if link.State != "blocked" { // the run has very few messages, or the broker has discarded them
			w.t.Logf("refunds has nothing left to hold after %d of %d blows", dealt, burstLength)
			return
		}
		last = time.Now()
		blows[w.random.IntN(len(blows))]()
	}
}
