package engine

import (
	"errors"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// crash is the end of a connection over a publish, with no sign of whose fault it was.
func (w *world) crash(l *lane) {
	w.p.onSuspectedPoison(w.now, l, &SuspectedPoison{Err: errors.New("541"), Outcome: Outcome{Result: Refused}})
	w.p.onDisconnect(w.now, l)
	w.connect(l)
}

// The destination ends the connection over poison, and for a while over every message. Confirms that
// were on their way are lost with it, or not.
func TestOnlyTheMessageThatEndsConnectionsIsBlamed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, config.OnConfirm)
		w.unbound = false
		outageFrom, outageLength := rapid.IntRange(0, 20).Draw(t, "outage from"), max(0, rapid.IntRange(-150, 150).Draw(t, "outage length"))
		for step := range 2000 {
			broken := step >= outageFrom && step < outageFrom+outageLength
			for len(w.ready) > 0 {
				w.deliver()
			}
			for _, l := range w.lanes() {
				w.send(l)
				wire := w.wires[l]
				if broken && l != w.p.parking && len(wire.unread) > 0 {
					w.crash(l)
					continue
				}
				for len(wire.unread) > 0 && !wire.refused {
					w.receive(l, false, false)
				}
				if !wire.refused || rapid.Bool().Draw(t, "confirms arrive") {
					w.p.onOutcomes(w.now, l, wire.answers)
				}
				if wire.answers = nil; wire.refused {
					w.crash(l)
				}
			}
			if w.tick(time.Second); len(w.unacked) == 0 {
				break
			}
		}
		inOrder := slices.IsSortedFunc(w.arrivals, func(a, b numbered) int { return a.n - b.n })
		if link := w.spec.Link; !inOrder && outageLength == 0 && link.Lanes == 1 && link.OnUnroutable != config.Auto {
			t.Fatalf("good messages overtook each other: %v", w.arrivals)
		}
		for _, m := range w.all {
			if m.fate == good && (!w.stored[m.n] || w.rejected[m.n] || w.parked[m.n]) {
				t.Fatalf("good message %d: stored %v, rejected %v, parked %v", m.n, w.stored[m.n], w.rejected[m.n], w.parked[m.n])
			}
		}
	})
}
