package health

import "slices"

// State is the one word for what a link is doing.
type State string

// The states.
const (
	Down       State = "down"
	Stalled    State = "stalled"
	Blocked    State = "blocked"
	Connecting State = "connecting"
	Halted     State = "paused"
	Throttled  State = "throttled"
	Running    State = "running"
	Standby    State = "standby"
)

// Unheard takes the place of a state for another sidecar's link, of which nothing is heard.
const Unheard State = "unknown"

// States lists every state, the one that an operator most needs to hear of first.
var States = []State{Down, Stalled, Blocked, Connecting, Halted, Throttled, Running, Standby}

// Worse reports whether an operator needs to hear of s before other. A state that only a later
// version knows is the worst.
func (s State) Worse(other State) bool { return slices.Index(States, s) < slices.Index(States, other) }

// failing reports whether a link in this state cannot move messages although it should.
func (s State) failing() bool { return s.Worse(Halted) }
