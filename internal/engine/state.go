package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
)

// State is the one word for what a link is doing.
type State = health.State

// The states.
const (
	Connecting = health.Connecting
	Running    = health.Running
	Standby    = health.Standby
	Blocked    = health.Blocked
	Throttled  = health.Throttled
	Stalled    = health.Stalled
	Paused     = health.Halted
	Down       = health.Down
)

// Condition is a state, with its cause and what to do about it.
type Condition struct {
	State  State
	Reason string
	Remedy string
}

var drained = Condition{Running, "drained: the buffer is empty", "Remove the link from the file, then run `wanbridge prune`."}

// Drained reports whether a draining link has unbound its buffer and delivered the rest.
func (c Condition) Drained() bool { return c == drained }

func (c Condition) orWorse(other Condition) Condition {
	if other.State.Worse(c.State) {
		return other
	}
	return c
}

func errorCondition(state State, where string, err error) Condition {
	return Condition{state, fmt.Sprintf("%s: %v", where, err), fault.Remedy(err)}
}

// unreachable describes an end that has no working connection.
func unreachable(where string, err error) Condition {
	if err == nil {
		return Condition{State: Connecting}
	}
	if wasInterrupted(err) {
		return errorCondition(Connecting, where, err)
	}
	return errorCondition(Down, where, err)
}

// conditionAt returns the link's condition and the time at which its state began. It changes nothing.
func (l *Link) conditionAt(now time.Time) (c Condition, since time.Time) {
	if c = l.assess(now); c.State != l.condition.State {
		return c, now
	}
	return c, l.since
}

// assess derives the link's condition from what is known now.
func (l *Link) assess(now time.Time) Condition {
	link, s := l.spec.Link, l.session
	source := "source " + link.From.Cluster.Name
	standby := errors.Is(l.sourceError, ErrStandby)
	switch {
	case l.stopped || s != nil && s.pipe.closing:
		return l.condition // connections that we are closing ourselves are no news
	case l.sample.Paused && l.sampleError == nil && (standby || s != nil && !s.consuming), // paused only once deliveries have stopped
		l.sample.Paused && s != nil && !s.consuming && l.sourceCondition(now, source).State == Running: // one failed sample does not end a pause
		pause := l.sample.PauseNote.Concern(link.ID)
		return Condition{Paused, pause.Reason, pause.Remedy}
	case standby:
		return l.handOver.standbyCondition(now)
	case s == nil && l.sourceStall.stalled:
		return errorCondition(Stalled, source, errSourceStalled).orWorse(unreachable(source, l.sourceError))
	case s == nil:
		return unreachable(source, l.sourceError)
	}
	c := l.sessionCondition(now, source)
	if s.takingOver(now, c) {
		return Condition{State: Standby, Reason: "taking the link over"}
	}
	return c
}

// sessionCondition describes a link that holds its lease: the worst of its source, its destination and its parking.
func (l *Link) sessionCondition(now time.Time, source string) Condition {
	link, s := l.spec.Link, l.session
	c, destination := l.sourceCondition(now, source), "destination "+link.To.Cluster.Name
	if s.quota != nil && s.quota.err != nil {
		c = c.orWorse(unreachable(destination, s.quota.err))
	}
	for _, lane := range s.pipe.lanes {
		c = c.orWorse(lane.condition(destination, link.StallTimeout))
	}
	if s.pipe.bindingWait.waiting() && now.Sub(s.pipe.bindingWait.since) > stuckAfter {
		c = c.orWorse(errorCondition(Blocked, destination, errNoRoute))
	}
	if parking := s.pipe.parking; parking.len() > 0 && (parking.publisher != nil || parking.dialError != nil) {
		trouble := parking.condition("parking at "+source, link.StallTimeout)
		if trouble.State == Down {
			trouble.State = Blocked // other messages still flow
		}
		c = c.orWorse(trouble)
	}
	return c
}

// sourceCondition describes a source that is connected.
func (l *Link) sourceCondition(now time.Time, where string) Condition {
	s := l.session
	young := now.Sub(s.opened) < provenAfter
	quiet := min(now.Sub(s.opened), now.Sub(s.deliveredAt), now.Sub(l.sampledAt))
	switch cut := s.pipe.sourceCut(); {
	case cut != nil:
		return errorCondition(Down, where, cut)
	case s.earlierFailure != nil && young && s.deliveredAt.IsZero():
		return unreachable(where, s.earlierFailure)
	case s.revoked != nil:
		return errorCondition(Connecting, where, s.revoked)
	case l.sourceStall.stalled:
		return errorCondition(Stalled, where, errSourceStalled)
	case l.sampledAt.IsZero() && young:
		return Condition{State: Connecting}
	case l.sampledAt.IsZero():
		return unreachable(where, l.sampleError)
	case l.sampleError != nil && quiet > s.pipe.config.StallTimeout:
		return errorCondition(Stalled, where, l.sampleError)
	}
	if l.sample.Condition.State != "" {
		return l.sample.Condition.orWorse(l.healthy(now))
	}
	return l.healthy(now)
}

// healthy describes a link with nothing wrong.
func (l *Link) healthy(now time.Time) Condition {
	s := l.session
	switch {
	case l.traffic.throttle.limiting(now):
		return Condition{State: Throttled, Reason: "rate_limit is holding messages back"}
	case s.waitsForMemory(now):
		return Condition{Throttled, "waiting for memory that other links hold", "Restore the links that are stuck, or raise --max-memory."}
	case s.pipe.config.Draining && s.pipe.held == 0 && l.sample.Ready == 0 && l.sampleError == nil:
		return drained
	case s.pipe.config.Draining:
		return Condition{State: Running, Reason: "draining"}
	case s.noDemand():
		return Condition{State: Running, Reason: "no demand at the destination"}
	}
	return Condition{State: Running}
}

func (l *lane) condition(where string, stallTimeout time.Duration) Condition {
	c, cut := Condition{State: Running}, l.cut()
	switch {
	case cut != nil:
		return errorCondition(Down, where, cut)
	case l.publisher != nil && l.publisher.Blocked() != "":
		return Condition{
			Blocked, fmt.Sprintf("%s: the broker has an alarm: %s", where, l.publisher.Blocked()),
			"Free memory or disk on that broker, or raise its limit; the link resumes by itself.",
		}
	case l.publisher == nil || l.dialError != nil:
		c = unreachable(where, l.dialError)
	case l.backoffCause != nil:
		c = errorCondition(Blocked, where, l.backoffCause)
	}
	if l.stall.stalled {
		c = c.orWorse(Condition{
			Stalled, fmt.Sprintf("%s: no confirm for %v", where, stallTimeout),
			"Check that the queues there have a leader and a quorum, and any proxy on the path; the link keeps reconnecting.",
		})
	}
	return c
}
