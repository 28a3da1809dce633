package memory

import (
	"math"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// DefaultBound is the bound of a process that is given none, and has no lower limit around it.
	DefaultBound = 512 << 20
	// MinBound leaves a few links something to work with.
	MinBound = 64 << 20

	// program is what is resident outside Go's memory limit: the pages of the executable.
	program = 32 << 20
	// idleProcess is the runtime, the dashboard and the least garbage that is worth collecting.
	idleProcess = 12 << 20
	// perLink is the goroutines, connections and buffers of a link with one lane, and perLane those of each further lane.
	perLink = 512 << 10
	perLane = 128 << 10

	// The links get at least this much for messages, even where the bound then gives way. Under a limit that
	// the idle links alone exceed, the process would do nothing but collect garbage.
	leastUnderLimit = 4 << 20
	leastByDefault  = 128 << 20
)

// Bound is what a process may have resident.
type Bound struct {
	Bytes int64
	Firm  bool // somebody has set it, so that it is not simply raised for a file that needs more
}

// FindBound returns the bound that is asked for, or if that is 0 the least of DefaultBound, GOMEMLIMIT and most of
// the cgroup's limit. A cgroup is also charged for the kernel's socket buffers.
func FindBound(asked int64) Bound {
	if asked > 0 {
		return Bound{asked, true}
	}
	around := debug.SetMemoryLimit(-1)
	if limit, err := memlimit.FromCgroup(); err == nil && limit < math.MaxInt64 {
		around = min(around, int64(limit)/10*9)
	}
	return Bound{min(around, DefaultBound), around <= DefaultBound}
}

// Sessions is the part of the bound for the windows of the relay's sessions.
func (b Bound) Sessions() int64 { return b.Bytes / 8 }

// Load is what a site runs.
type Load struct {
	Links, Lanes int
	Sharing      bool  // some link draws on the budget
	Own          int64 // the max_inflight_bytes of the links that do not
}

// Plan is how a bound is spent.
type Plan struct {
	Bound    int64 // more than was asked for, if the load cannot run in that
	Messages int64 // the budget
}

// Divide plans for a load. Messages get two thirds of what is left for them, and their garbage the rest.
func (b Bound) Divide(load Load) Plan {
	fixed := program + idleProcess + b.Sessions() + int64(load.Links)*perLink + int64(load.Lanes-load.Links)*perLane
	own := min(load.Own, math.MaxInt64/4)
	var least int64
	switch {
	case load.Sharing && b.Firm:
		least = leastUnderLimit
	case load.Sharing:
		least = leastByDefault
	}
	if messages := (b.Bytes-fixed)/3*2 - own; messages >= least {
		return Plan{Bound: b.Bytes, Messages: messages}
	}
	return Plan{Bound: fixed + (own+least)/2*3, Messages: least}
}

// GoLimit is the memory limit for Go's runtime that keeps the process within the plan.
func (p Plan) GoLimit() int64 { return p.Bound - program }
