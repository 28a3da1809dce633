package queue

import (
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// holdings is every binding that a buffer may have. It is a superset of what the broker has.
type holdings map[amqp091.Binding]*holding

type holding struct {
	wanted     bool
	inherited  bool      // from the record, and not checked since
	boundAt    time.Time // when it was last known to be bound; zero if it is not
	lost       bool      // the broker listed the buffer's bindings without it
	refusal    error     // of the last attempt to bind or unbind it
	refusedAt  time.Time
	neverBound bool // every attempt to bind it was refused
}

// want marks the bindings that should exist, and returns those that are new.
func (hs holdings) want(bindings []amqp091.Binding) (fresh []amqp091.Binding) {
	for _, h := range hs {
		h.wanted = false
	}
	for _, b := range bindings {
		if hs[b] == nil {
			hs[b], fresh = &holding{}, append(fresh, b)
		}
		hs[b].wanted = true
	}
	return fresh
}

func (h *holding) toBind() bool   { return h.wanted && h.boundAt.IsZero() }
func (h *holding) toUnbind() bool { return !h.wanted }

// due returns up to limit bindings that need work, less those that were refused a moment ago.
// Those that the broker has never had come first, and those that it has refused last.
func (hs holdings) due(now time.Time, limit int, needs func(*holding) bool) []amqp091.Binding {
	var fresh, inherited, refused []amqp091.Binding
	for b, h := range hs {
		switch {
		case !needs(h), now.Sub(h.refusedAt) < rebindPeriod:
		case h.refusal != nil:
			refused = append(refused, b)
		case h.inherited:
			inherited = append(inherited, b)
		default:
			fresh = append(fresh, b)
		}
	}
	due := slices.Concat(fresh, inherited, refused)
	return due[:min(limit, len(due))]
}

// oldest returns the bindings that have gone longest without being bound again.
func (hs holdings) oldest(limit int) []amqp091.Binding {
	var bound []amqp091.Binding
	for b, h := range hs {
		if h.wanted && !h.boundAt.IsZero() {
			bound = append(bound, b)
		}
	}
	slices.SortFunc(bound, func(a, b amqp091.Binding) int { return hs[a].boundAt.Compare(hs[b].boundAt) })
	return bound[:min(limit, len(bound))]
}

// doubt has everything bound again.
func (hs holdings) doubt() {
	for _, h := range hs {
		h.boundAt, h.inherited, h.lost = time.Time{}, false, false
	}
}

// audit compares the holdings with what the broker listed, no earlier than at. A binding that is
// missing is bound again, and returned by the audit that then finds it: only that proves that it was
// gone, and not just shown in a way that we do not recognise.
func (hs holdings) audit(at time.Time, listed map[amqp091.Binding]bool) (restored []amqp091.Binding) {
	for b, h := range hs {
		switch {
		case !h.wanted, h.boundAt.After(at):
		case listed[b]:
			if h.lost {
				restored = append(restored, b)
			}
			*h = holding{wanted: true, boundAt: at}
		case h.inherited || !h.boundAt.IsZero():
			*h = holding{wanted: true, lost: true}
		}
	}
	return restored
}

// tally counts the work that is left.
type tally struct {
	bound, toBind, toUnbind, refused int
	refusal                          error
}

func (hs holdings) tally() (t tally) {
	var example amqp091.Binding
	for b, h := range hs {
		switch {
		case h.refusal != nil:
			if t.refused++; t.refusal == nil || b.Key < example.Key { // the same one each time
				example, t.refusal = b, h.refusal
			}
		case h.toUnbind():
			t.toUnbind++
		case h.toBind():
			t.toBind++
		default:
			t.bound++
		}
	}
	return t
}
