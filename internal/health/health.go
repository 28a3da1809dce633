package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
)

// Health is the one word for whether a link can be left alone. It is a metric label.
type Health string

// The healths.
const (
	Failing   Health = "failing"   // the link cannot move messages
	Attention Health = "attention" // it can, but something is or may be lost, or waits for a person
	OK        Health = "ok"
	Unknown   Health = "unknown" // another sidecar runs the link, and nothing is heard of it
)

// Healths lists every health of a process's own links, the worst first.
var Healths = []Health{Failing, Attention, OK}

// FleetHealths lists every health of a link that may run elsewhere, the worst first.
var FleetHealths = []Health{Failing, Attention, Unknown, OK}

const (
	// DefaultMaxLag outlasts a broker's restart and the catching up after it.
	DefaultMaxLag = 5 * time.Minute
	// EventLife is how long an event asks for attention: long enough for an alert to reach a person.
	EventLife = time.Hour
)

// Event is a concern about something that has happened, and that nothing will undo.
type Event struct {
	Concern
	Time time.Time
}

// GapNotice starts the notice of a gap.
const GapNotice = "possible gap: "

// NewGap returns the event that messages may be missing. The link has carried on, and no broker has them.
func NewGap(at time.Time, reason string) Event {
	return Event{Concern{Gap, reason, "Compare the destination with the application's records up to that time, and publish again what is missing."}, at}
}

// Recalled returns an event of which only the time is known, since another process saw it.
func Recalled(cause Cause, at time.Time) Event {
	const where = "; the log of the replica that ran the link then has the cause"
	event := NewGap(at, "messages may have gone missing"+where)
	if cause != Gap {
		event.Cause, event.Reason = cause, "messages were discarded, or the buffer was full"+where
	}
	return event
}

// Stands reports whether the event still asks for attention.
func (e Event) Stands(now time.Time) bool { return now.Sub(e.Time) < EventLife }

// Link is what is known of a link.
type Link struct {
	Name     string
	State    State
	Lag      time.Duration // or a lower bound of it
	MaxLag   time.Duration // 0 is DefaultMaxLag
	Parked   int
	Pause    PauseNote
	Concerns []Concern // that stand now
	Events   []Event
}

// Verdict is what a link's figures mean.
type Verdict struct {
	Health Health
	// Attention has the gravest cause first. A failing link has its causes too.
	Attention []Event // Time is zero for a standing concern
}

// Assess gives a link its health. Everything that shows or alerts on health goes by it.
func Assess(now time.Time, link Link) Verdict {
	var found []Event
	for _, event := range link.Events {
		if event.Stands(now) {
			found = append(found, event)
		}
	}
	for _, concern := range slices.Concat(link.concerns(), link.Concerns) {
		found = append(found, Event{Concern: concern})
	}
	slices.SortStableFunc(found, func(a, b Event) int { return cmp.Compare(gravity(b.Cause), gravity(a.Cause)) })

	switch {
	case link.State.failing():
		return Verdict{Failing, found}
	case len(found) > 0:
		return Verdict{Attention, found}
	}
	return Verdict{Health: OK}
}

// concerns are those that follow from the link's figures.
func (l Link) concerns() (concerns []Concern) {
	if l.Parked > 0 {
		concerns = append(concerns, Concern{
			Parked, english.Plural(l.Parked, "message is", "messages are") + " parked",
			fmt.Sprintf("Run `wanbridge parked list %s` for the reasons. Remove the cause and `parked replay`, or `parked purge`.", l.Name),
		})
	}
	if limit := cmp.Or(l.MaxLag, DefaultMaxLag); l.Lag > limit {
		concerns = append(concerns, Concern{Lag, fmt.Sprintf("the oldest message has waited longer than max_lag, %v", limit), lagRemedy(l.State)})
	}
	if l.State == Halted {
		concerns = append(concerns, l.Pause.Concern(l.Name))
	}
	return concerns
}

// lagRemedy is empty for a link that is not moving, since the remedy of its state is the one to follow.
func lagRemedy(state State) string {
	switch state {
	case Throttled:
		return "Raise `rate_limit`, or `max_lag` if the wait is intended."
	case Running:
		return "Nothing, if the backlog is shrinking. If it is not, see WanbridgeLagHigh in docs/operations.md to find the limit."
	}
	return ""
}

// gravity is higher for a graver cause, and highest for one that only a later version knows.
func gravity(cause Cause) int { return len(Causes) - slices.Index(Causes, cause) }

// Severity orders links: the higher, the sooner an operator should hear of the link. Failing links go
// by their state, and the others by their gravest cause first.
func (v Verdict) Severity(state State) int {
	grade := 0
	switch {
	case v.Health == Failing:
		grade = gravity("") + 1
	case len(v.Attention) > 0:
		grade = gravity(v.Attention[0].Cause)
	}
	return grade*(len(States)+2) + len(States) - slices.Index(States, state)
}
