// Package health says what a link's figures mean. It does no I/O and keeps no state.
package health

// Cause is why a link that moves still needs a person. It is a metric label.
type Cause string

// The causes.
const (
	Gap         Cause = "gap"         // messages may have gone missing outside the link
	Discarding  Cause = "discarding"  // messages are being thrown away, and not as a matter of routine
	Policy      Cause = "policy"      // a broker's policy could discard from the link's own queues
	Parked      Cause = "parked"      // messages wait in the parked queue
	Orphan      Cause = "orphan"      // a former link has left a buffer or parked messages
	Bindings    Cause = "bindings"    // the bindings cannot do what the file says
	Replies     Cause = "replies"     // replies cannot be returned, or some were lost
	Lag         Cause = "lag"         // the oldest message is older than max_lag
	Paused      Cause = "paused"      // an operator has paused the link
	Credentials Cause = "credentials" // the next connection will be refused
	Relay       Cause = "relay"       // the site's relay is not serving
	Audit       Cause = "audit"       // the audit log has lost lines
	Unprotected Cause = "unprotected" // no lease keeps a second replica from running the link
)

// Causes lists every cause, the gravest first.
var Causes = []Cause{Gap, Discarding, Policy, Parked, Orphan, Bindings, Replies, Lag, Paused, Credentials, Relay, Audit, Unprotected}

// Concern is one case of a cause: what is the matter, and what to do.
type Concern struct {
	Cause  Cause
	Reason string
	Remedy string
}
