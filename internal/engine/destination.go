package engine

import (
	"context"
	"time"
)

// Destination is the end that a link publishes to. Each lane opens its own publisher.
type Destination interface {
	Open(ctx context.Context, lane int) (Publisher, error)
}

// Publisher is one connection to a destination. One goroutine calls Publish and another Await.
type Publisher interface {
	// Broker is the cluster name that the destination reports.
	Broker() string
	// Publish sends messages in order, and may block. Await reports its failures.
	Publish(batch []Outgoing)
	// Await blocks until it can append the outcomes of the oldest unanswered messages, in the order
	// of publishing. After an error, the messages still unanswered are in doubt.
	Await(outcomes []Outcome) ([]Outcome, error)
	// Resume makes the publisher usable, with nothing unanswered, after Await returned a *Refusal.
	Resume() error
	// Blocked returns the broker's reason while it is not reading. It does not block.
	Blocked() string
	// Sent counts the bytes that have left so far. It does not block.
	Sent() int64
	// Close drops the connection promptly, which releases Publish and Await.
	Close()
}

// Resumer is a Publisher or a Feed whose connection can outlast a cut, with nothing in doubt afterwards.
type Resumer interface {
	// Cut returns why the connection waits to resume, or nil if it does not. It does not block.
	Cut() error
}

// DepthReader is a Publisher that may be able to see how full its destination is.
type DepthReader interface {
	// Depth counts the messages that wait in the destination queue. It fails if there is no one such queue.
	Depth(ctx context.Context) (int, error)
}

// Outgoing is a message to publish.
type Outgoing struct {
	Message Message
	Edit    *Edit
	Resent  bool // the destination may hold a copy already
	// TTL replaces the message's expiration, unless it is 0. It is fixed here, since a return is matched by content.
	TTL time.Duration
}

// Outcome is the destination's answer to one message.
type Outcome struct {
	Result  Result
	Detail  string // why it was refused or, if the destination said, returned
	InDoubt bool   // it may have been routed, and a message like it returned
}

// Result classifies an outcome.
type Result int

// The results.
const (
	Confirmed Result = iota // stored and routed
	Nacked                  // try again later: a queue is full or failing
	Returned                // routed nowhere
	Refused                 // can never be published as it is
)

// Refusal is the error of a destination that gave up on one of the unanswered messages without
// saying which. The link finds it by sending them again, starting with one alone.
type Refusal struct {
	Detail     string
	Unroutable bool // the message is sound, but its exchange is missing or closed to the link
}

// Outcome is that of the message, once it is found.
func (r *Refusal) Outcome() Outcome {
	if r.Unroutable {
		return Outcome{Result: Returned, Detail: r.Detail}
	}
	return Outcome{Result: Refused, Detail: r.Detail}
}

func (r *Refusal) Error() string { return "the destination refused a message: " + r.Detail }

// SuspectedPoison is the error of a connection that one of the unanswered messages may have ended,
// though the fault may also be one that all messages would meet. The publisher cannot be resumed.
type SuspectedPoison struct {
	Err     error
	Outcome Outcome // of the message, if it is to blame
	// Corroborated says that the one unanswered message is of a kind known to do this, and that the
	// destination has since answered a probe.
	Corroborated bool
}

func (s *SuspectedPoison) Error() string { return s.Err.Error() }
func (s *SuspectedPoison) Unwrap() error { return s.Err }
