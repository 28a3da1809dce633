package engine

import (
	"errors"
	"time"
)

// provenAfter is how long a connection must last to have worked even if it moved nothing.
const provenAfter = 5 * time.Second

// lostConnection is the failure of a connection that had opened.
type lostConnection struct {
	cause  error
	worked bool
}

func (l lostConnection) Error() string { return l.cause.Error() }
func (l lostConnection) Unwrap() error { return l.cause }

// connectionLost wraps the error that ended a connection, with whether the connection had worked.
func connectionLost(cause error, lasted time.Duration, moved bool) error {
	return lostConnection{cause, moved || lasted > provenAfter}
}

// wasInterrupted reports whether err ended a connection that had been working. The link then tries
// again at once, and is not down unless that fails too.
func wasInterrupted(err error) bool {
	lost, ok := errors.AsType[lostConnection](err)
	return ok && lost.worked
}

// isUnproven reports whether err ended a connection that opened but never worked. That the next one
// opens too is then no sign that the fault is gone.
func isUnproven(err error) bool {
	lost, ok := errors.AsType[lostConnection](err)
	return ok && !lost.worked
}
