package engine

import (
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
)

// This file is on_unroutable: auto. A message that nobody subscribes to looks like one whose subscriber
// has yet to bind, so it is dropped only while the destination is seen to route others. Until then the
// link keeps all that it has, and sends a few in rounds: the oldest alone, which keeps the order if the
// binding has come, and if that is returned again, one of each other routing class.

const (
	roundCeiling = time.Second
	// retriedClasses bounds the messages that a round sends although they were returned before.
	retriedClasses = 16
	// maxRoutedKeys bounds the memory of routed keys, which starts again when it is full.
	maxRoutedKeys = 512
	// variedKeys is how many routed keys show that the next may well be a new one, as where each names an order.
	variedKeys = 8
)

var errNoRoute = fault.With(errors.New("the exchange routes none of the link's messages, so they wait for a binding"),
	"Bind a queue at the destination, or they are parked after stall_timeout. If it is normal to have no subscriber, use `bindings: follow`.")

// routeVerdict is what the link has concluded about the destination's bindings.
type routeVerdict int

const (
	undecided routeVerdict = iota
	routes                 // the destination has routed a message, so what it returns has no subscriber
	unbound                // it routed none for a whole stall_timeout: what it returns is parked
)

// routingState is what the wait for a binding knows of one message.
type routingState struct {
	sentUnder int    // the number of the verdict at its last send
	returned  bool   // at least once
	class     uint64 // equal for messages that every exchange routes alike; 0 until it is needed
}

// bindingWait is a pipeline's state for on_unroutable: auto.
type bindingWait struct {
	verdict  routeVerdict
	verdicts int // numbers the verdicts, so that a return of a message sent under an earlier one is known to be out of date
	// keys are those that have been routed: true if always, false if only with some headers.
	keys map[string]bool
	// A destination that has routed varied keys and left none out has lost a binding if it returns any.
	varied, selective bool

	since     time.Time // zero unless the link is waiting
	kept      []*entry  // held back from the lanes while the link waits
	oldestOut bool      // the round's first step is under way
	roundAt   time.Time
	rounds    backoff.Backoff
}

func (w *bindingWait) waiting() bool { return !w.since.IsZero() }

func (w *bindingWait) routesEverything() bool { return w.verdict == routes && w.varied && !w.selective }

// reconnected forgets the verdict: the exchange may have been deleted, or its broker restarted.
func (w *bindingWait) reconnected(now time.Time) {
	if w.verdict = undecided; w.waiting() {
		w.since = now
	}
}

// onRouted notes a confirmed message, which ends any wait.
func (p *pipeline) onRouted(key string) {
	w := &p.bindingWait
	if _, known := w.keys[key]; !known {
		if len(w.keys) == maxRoutedKeys {
			clear(w.keys)
		}
		w.keys[key] = true
		w.varied = w.varied || len(w.keys) >= variedKeys
	}
	if w.verdict != routes {
		p.endBindingWait(routes)
	}
}

// endBindingWait ends the wait. All that was kept is sent once more, since a binding may have come meanwhile.
func (p *pipeline) endBindingWait(verdict routeVerdict) {
	w := &p.bindingWait
	for _, e := range w.kept {
		p.laneOf(e.message).putBack(e)
	}
	*w = bindingWait{verdict: verdict, verdicts: w.verdicts + 1, keys: w.keys, varied: w.varied, selective: w.selective}
}

// onReturned deals with a returned message.
func (p *pipeline) onReturned(now time.Time, l *lane, e *entry) {
	w, key := &p.bindingWait, e.edit.Route.Key
	if _, known := w.keys[key]; e.routing.sentUnder == w.verdicts && (w.keys[key] || !known && w.routesEverything()) {
		if !e.routing.returned {
			delete(w.keys, key) // its binding has gone, perhaps with all others
			w.verdict = undecided
		} else if known {
			w.keys[key] = false
		}
	}
	e.routing.returned = true
	switch {
	case w.verdict == undecided:
		p.awaitBinding(now, e)
	case e.routing.sentUnder != w.verdicts:
		l.putBack(e)
	case w.verdict == routes && !e.onlyCopy:
		w.selective = true
		p.log.logFirstDrop(ReasonUnroutable, unroutable(e.edit.Route))
		p.divert(now, e, Verdict{Action: config.Drop, Reason: ReasonUnroutable})
	default:
		w.selective = w.selective || w.verdict == routes
		p.divert(now, e, Verdict{Action: config.Park, Reason: ReasonUnroutable, Detail: unroutable(e.edit.Route)})
	}
}

// awaitBinding holds a message back. The first one starts the wait, and takes all unsent messages with it.
func (p *pipeline) awaitBinding(now time.Time, e *entry) {
	w := &p.bindingWait
	if w.kept = append(w.kept, e); w.waiting() {
		return
	}
	w.since, w.rounds = now, backoff.Backoff{Ceiling: min(roundCeiling, p.config.ReconnectDelay)}
	w.roundAt = now.Add(w.rounds.Next())
	for _, l := range p.lanes {
		w.kept = append(w.kept, l.withdraw(func(*entry) bool { return true })...)
	}
}

// probeBindings takes the next step of the wait, once the last has been answered.
func (p *pipeline) probeBindings(now time.Time) {
	w := &p.bindingWait
	if inflight, unsent := p.load(); !w.waiting() || inflight+unsent > 0 {
		return
	}
	switch {
	case len(w.kept) == 0: // they have expired, or been refused
		w.since, w.oldestOut = time.Time{}, false
	case now.Sub(w.since) >= p.config.StallTimeout:
		p.endBindingWait(unbound)
	case w.oldestOut:
		w.oldestOut, w.roundAt = false, now.Add(w.rounds.Next())
		p.sendOtherClasses()
	case !now.Before(w.roundAt):
		slices.SortFunc(w.kept, byTag)
		p.laneOf(w.kept[0].message).putBack(w.kept[0])
		w.kept, w.oldestOut = w.kept[1:], true
	}
}

// sendOtherClasses is a round's second step: it sends the oldest message of each class but the oldest's own.
func (p *pipeline) sendOtherClasses() {
	w := &p.bindingWait
	slices.SortFunc(w.kept, byTag)
	seen := map[uint64]bool{p.routingClass(w.kept[0]): true}
	w.kept = slices.DeleteFunc(w.kept, func(e *entry) bool {
		class := p.routingClass(e)
		send := !seen[class] && (!e.routing.returned || len(seen) <= retriedClasses)
		if seen[class] = true; send {
			p.laneOf(e.message).putBack(e)
		}
		return send
	})
}

// routingClass hashes what an exchange can route by. Headers exchanges pass over the names that start with x-.
func (p *pipeline) routingClass(e *entry) uint64 {
	if e.routing.class == 0 {
		publishing, _ := e.message.Publishing() // one that cannot be read is refused when it is sent
		headers := maps.Clone(publishing.Headers)
		maps.DeleteFunc(headers, func(name string, _ any) bool { return strings.HasPrefix(name, "x-") })
		e.routing.class = maphash.String(p.seed, fmt.Sprint(e.edit.Route, headers))
	}
	return e.routing.class
}
