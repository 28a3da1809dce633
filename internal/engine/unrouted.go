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
// binding has come, and if that is returned again, one of each other kind.

const (
	roundCeiling = time.Second
	// retriedKinds bounds the messages that a round sends although they were returned before.
	retriedKinds = 16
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
	routes                 // it has routed a message: what it returns is not wanted
	unbound                // it routed none for a whole stall_timeout: what it returns is parked
)

// routing is a message's part in the wait.
type routing struct {
	sentUnder int    // the number of the verdict at its last send
	returned  bool   // at least once
	kind      uint64 // equal for messages that every exchange routes alike; 0 until it is needed
}

// unrouted is the wait for a binding.
type unrouted struct {
	verdict  routeVerdict
	verdicts int
	// keys are those that have been routed: true if always, false if only with some headers.
	keys map[string]bool
	// A destination that has routed varied keys and left none out has lost a binding if it returns any.
	varied, selective bool

	since     time.Time // zero unless the link is waiting
	kept      []*entry
	oldestOut bool // the round's first step is under way
	roundAt   time.Time
	rounds    backoff.Backoff
}

func (u *unrouted) waiting() bool { return !u.since.IsZero() }

func (u *unrouted) takesAll() bool { return u.verdict == routes && u.varied && !u.selective }

// reconnected forgets the verdict: the exchange may have been deleted, or its broker restarted.
func (u *unrouted) reconnected(now time.Time) {
	if u.verdict = undecided; u.waiting() {
		u.since = now
	}
}

func (p *pipeline) routed(key string) {
	u := &p.unrouted
	if _, known := u.keys[key]; !known {
		if len(u.keys) == maxRoutedKeys {
			clear(u.keys)
		}
		u.keys[key] = true
		u.varied = u.varied || len(u.keys) >= variedKeys
	}
	if u.verdict != routes {
		p.conclude(routes)
	}
}

// conclude ends the wait. All that was kept is sent once more, since a binding may have come meanwhile.
func (p *pipeline) conclude(verdict routeVerdict) {
	u := &p.unrouted
	for _, e := range u.kept {
		p.laneOf(e.message).putBack(e)
	}
	*u = unrouted{verdict: verdict, verdicts: u.verdicts + 1, keys: u.keys, varied: u.varied, selective: u.selective}
}

// notRouted deals with a returned message.
func (p *pipeline) notRouted(now time.Time, l *lane, e *entry) {
	u, key := &p.unrouted, e.edit.Route.Key
	if _, known := u.keys[key]; e.sentUnder == u.verdicts && (u.keys[key] || !known && u.takesAll()) {
		if !e.returned {
			delete(u.keys, key) // its binding has gone, perhaps with all others
			u.verdict = undecided
		} else if known {
			u.keys[key] = false
		}
	}
	e.returned = true
	switch {
	case u.verdict == undecided:
		p.keep(now, e)
	case e.sentUnder != u.verdicts:
		l.putBack(e)
	case u.verdict == routes && !e.onlyCopy:
		u.selective = true
		p.journal.dropping(ReasonUnroutable, unroutable(e.edit.Route))
		p.divert(now, e, Verdict{Action: config.Drop, Reason: ReasonUnroutable})
	default:
		u.selective = u.selective || u.verdict == routes
		p.divert(now, e, Verdict{Action: config.Park, Reason: ReasonUnroutable, Detail: unroutable(e.edit.Route)})
	}
}

func (p *pipeline) keep(now time.Time, e *entry) {
	u := &p.unrouted
	if u.kept = append(u.kept, e); u.waiting() {
		return
	}
	u.since, u.rounds = now, backoff.Backoff{Ceiling: min(roundCeiling, p.link.ReconnectDelay)}
	u.roundAt = now.Add(u.rounds.Next())
	for _, l := range p.lanes {
		u.kept = append(u.kept, l.withdraw(func(*entry) bool { return true })...)
	}
}

// retryUnrouted takes the next step of the wait, once the last has been answered.
func (p *pipeline) retryUnrouted(now time.Time) {
	u := &p.unrouted
	if inflight, unsent := p.load(); !u.waiting() || inflight+unsent > 0 {
		return
	}
	switch {
	case len(u.kept) == 0: // they have expired, or been refused
		u.since, u.oldestOut = time.Time{}, false
	case now.Sub(u.since) >= p.link.StallTimeout:
		p.conclude(unbound)
	case u.oldestOut:
		u.oldestOut, u.roundAt = false, now.Add(u.rounds.Next())
		p.sendOtherKinds()
	case !now.Before(u.roundAt):
		slices.SortFunc(u.kept, byTag)
		p.laneOf(u.kept[0].message).putBack(u.kept[0])
		u.kept, u.oldestOut = u.kept[1:], true
	}
}

func (p *pipeline) sendOtherKinds() {
	u := &p.unrouted
	slices.SortFunc(u.kept, byTag)
	seen := map[uint64]bool{p.kindOf(u.kept[0]): true}
	u.kept = slices.DeleteFunc(u.kept, func(e *entry) bool {
		kind := p.kindOf(e)
		send := !seen[kind] && (!e.returned || len(seen) <= retriedKinds)
		if seen[kind] = true; send {
			p.laneOf(e.message).putBack(e)
		}
		return send
	})
}

// kindOf hashes what an exchange can route by. Headers exchanges pass over the names that start with x-.
func (p *pipeline) kindOf(e *entry) uint64 {
	if e.kind == 0 {
		message, _ := e.message.Publishing() // one that cannot be read is refused when it is sent
		headers := maps.Clone(message.Headers)
		for name := range headers {
			if strings.HasPrefix(name, "x-") {
				delete(headers, name)
			}
		}
		e.kind = maphash.String(p.seed, fmt.Sprint(e.edit.Route, headers))
	}
	return e.kind
}
