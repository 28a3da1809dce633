package bindings

import (
	"maps"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// bindingSet is every binding that a buffer may have, and so a superset of those that the broker has.
type bindingSet map[amqp091.Binding]*bindingState

type bindingState struct {
	wanted     bool
	inherited  bool      // from the record, and not checked since
	boundAt    time.Time // when it was last known to be bound; zero if it is not
	unlisted   bool      // the management API listed the buffer's bindings without it
	refusal    error     // of the last attempt to bind or unbind it
	refusedAt  time.Time
	neverBound bool // every attempt to bind it was refused
}

func (s *bindingState) toBind() bool   { return s.wanted && s.boundAt.IsZero() }
func (s *bindingState) toUnbind() bool { return !s.wanted }

func (set bindingSet) all() []amqp091.Binding { return slices.Collect(maps.Keys(set)) }

// want marks exactly these bindings as wanted, and reports whether any is new to the set.
func (set bindingSet) want(bindings []amqp091.Binding) (added bool) {
	for _, s := range set {
		s.wanted = false
	}
	for _, b := range bindings {
		if set[b] == nil {
			set[b], added = &bindingState{}, true
		}
		set[b].wanted = true
	}
	return added
}

// due returns up to limit bindings that need work, less those that were refused a moment ago.
// Those that the broker has never had come first, and those that it has refused last.
func (set bindingSet) due(now time.Time, limit int, needsWork func(*bindingState) bool) []amqp091.Binding {
	var fresh, inherited, refused []amqp091.Binding
	for b, s := range set {
		switch {
		case !needsWork(s), now.Sub(s.refusedAt) < rebindPeriod:
		case s.refusal != nil:
			refused = append(refused, b)
		case s.inherited:
			inherited = append(inherited, b)
		default:
			fresh = append(fresh, b)
		}
	}
	due := slices.Concat(fresh, inherited, refused)
	return due[:min(limit, len(due))]
}

// oldest returns the bindings that have gone longest without being bound again.
func (set bindingSet) oldest(limit int) []amqp091.Binding {
	bound := slices.DeleteFunc(set.all(), func(b amqp091.Binding) bool { return set[b].toBind() || set[b].toUnbind() })
	slices.SortFunc(bound, func(a, b amqp091.Binding) int { return set[a].boundAt.Compare(set[b].boundAt) })
	return bound[:min(limit, len(bound))]
}

// markAllUnbound has every wanted binding bound again.
func (set bindingSet) markAllUnbound() {
	for _, s := range set {
		s.boundAt, s.inherited, s.unlisted = time.Time{}, false, false
	}
}

// noteRefusals takes in the outcomes of binding or unbinding, and returns the bindings for which that is done.
func (set bindingSet) noteRefusals(now time.Time, outcomes amqp091.Outcomes) (done []amqp091.Binding) {
	for b, refusal := range outcomes {
		s := set[b]
		// A binding that was never allowed does not exist, so it is gone even if unbinding it is refused too.
		if refusal == nil || !s.wanted && s.neverBound {
			done = append(done, b)
			continue
		}
		s.neverBound = s.wanted && (s.neverBound || s.boundAt.IsZero() && !s.inherited)
		s.boundAt, s.refusal, s.refusedAt = time.Time{}, refusal, now
	}
	return done
}

// compare takes in what the broker listed no earlier than at. A binding that is missing is bound again, and
// is returned once a later listing has it: only that proves that it was deleted, and not just listed in a
// form that does not compare equal.
func (set bindingSet) compare(at time.Time, listed map[amqp091.Binding]bool) (restored []amqp091.Binding) {
	for b, s := range set {
		switch {
		case !s.wanted, s.boundAt.After(at):
		case listed[b]:
			if s.unlisted {
				restored = append(restored, b)
			}
			*s = bindingState{wanted: true, boundAt: at}
		case s.inherited || !s.boundAt.IsZero():
			*s = bindingState{wanted: true, unlisted: true}
		}
	}
	return restored
}

// counts divides a set by the state of its bindings.
type counts struct {
	bound, pending, refused int
	refusal                 error // of the refused binding with the lowest key, so that a status does not flicker
}

func (set bindingSet) count() (c counts) {
	var lowest string
	for b, s := range set {
		switch {
		case s.refusal != nil:
			if c.refused++; c.refusal == nil || b.Key < lowest {
				lowest, c.refusal = b.Key, s.refusal
			}
		case s.toBind(), s.toUnbind():
			c.pending++
		default:
			c.bound++
		}
	}
	return c
}
