package main

import (
	"time"

	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// renamed is a link of each kind: from a queue, an exchange and a stream.
var renamed = []string{"payments", "orders", "audit"}

// renameByReload gives links new names, and lets the sidecars work out that they are the same links.
// The replicas hear of it one by one, so for a moment the old name runs beside the new.
func (w *world) renameByReload() {
	for _, queue := range renamed {
		l := w.link(queue)
		l.renames, l.renamedFrom = l.renames+1, ""
	}
	w.reload()
}

// renameAcrossRestart gives links new names while the sidecars are down, and a backlog builds up.
func (w *world) renameAcrossRestart() {
	active := w.active("payments")
	for _, queue := range renamed {
		l := w.link(queue)
		l.renames, l.renamedFrom = l.renames+1, l.name()
	}
	// A standby is ended first, or it would take over only to be ended too, which may reorder.
	end := []func(*sidecar.Sidecar){(*sidecar.Sidecar).Stop, (*sidecar.Sidecar).Kill}[w.random.IntN(2)]
	for _, s := range w.sharers {
		if s != active {
			end(s)
		}
	}
	end(active)
	w.pause(time.Second, 2*time.Second)
	for _, s := range w.sharers {
		s.Rewrite(w.shared.String())
		s.Restart()
	}
}
