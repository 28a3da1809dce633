package parked

import (
	"fmt"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/filter"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/parking"
)

// Selection chooses among parked messages. The zero value chooses all.
type Selection struct {
	reasons []string
	where   *filter.Filter
	// Undecided is told of a message for which the expression fails, or that cannot be restored for it. Such a message is not chosen.
	Undecided func(m *parking.Message, err error)
}

// Select returns the selection of the messages that have one of the reasons, and for which the expression is true. Either may be empty.
func Select(reasons []string, where string) (s Selection, err error) {
	known := engine.ParkingReasons()
	for _, reason := range reasons {
		if !slices.Contains(known, reason) {
			return s, fault.With(fmt.Errorf("no message is parked for the reason %q", reason), "Choose from "+strings.Join(known, ", ")+".")
		}
	}
	if s.reasons = reasons; where == "" {
		return s, nil
	}
	if s.where, err = filter.Compile(where); err != nil {
		return s, fault.With(fmt.Errorf("--where: %w", err), "Write a condition on exchange, routing_key, properties.NAME or headers.NAME.")
	}
	return s, nil
}

// All reports whether every message is chosen.
func (s Selection) All() bool { return len(s.reasons) == 0 && s.where == nil }

// chooses judges a message as it was before it was parked.
func (s Selection) chooses(m *parking.Message) bool {
	if len(s.reasons) > 0 && !slices.Contains(s.reasons, m.Reason) {
		return false
	}
	if s.where == nil {
		return true
	}
	// What cannot be restored would seem to be missing, and so match a condition such as `headers.keep == nil`.
	chosen, err := false, m.Unrestorable
	if err == nil {
		chosen, err = s.where.Match(m.Route.Exchange, m.Route.Key, m.Publishing)
	}
	if err != nil && s.Undecided != nil {
		s.Undecided(m, err)
	}
	return chosen
}
