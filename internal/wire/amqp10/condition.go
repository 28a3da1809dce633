package amqp10

import (
	"errors"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/internal/fault"
)

// Scope is what a peer has ended or refused.
type Scope string

// The scopes, each with the words for its end.
const (
	Connection Scope = "closed the connection"
	Session    Scope = "ended the session"
	Link       Scope = "detached the link"
	Transfer   Scope = "rejected the message"
)

// maxDescription keeps a stack trace out of a link's status, and out of a parked message's headers.
const maxDescription = 500

var errLoginRefused = errors.New("login refused")

// Error is a peer's reason for ending or refusing something. It need not have a condition.
type Error struct {
	Scope       Scope
	Condition   string
	Description string
}

func (e *Error) Error() string {
	description := strings.ToValidUTF8(e.Description[:min(len(e.Description), maxDescription)], "")
	return strings.Join(slices.DeleteFunc([]string{"the broker " + string(e.Scope), e.Condition, description}, func(s string) bool { return s == "" }), ": ")
}

// BlamesMessage reports whether the same message would be refused again, and another might not.
func (e *Error) BlamesMessage() bool {
	const activeMQCannotConvert = "failed" // it has standard conditions for a full queue and for a missing permission
	return e.Scope == Transfer && e.Condition == activeMQCannotConvert || slices.Contains([]string{
		"amqp:link:message-size-exceeded", "amqp:decode-error", "amqp:invalid-field",
		"com.microsoft:argument-error", "com.microsoft:argument-out-of-range",
	}, e.Condition)
}

// MayBlameMessage reports whether brokers give this condition both for one message and for a fault of their own.
func (e *Error) MayBlameMessage() bool {
	return slices.Contains([]string{"amqp:internal-error", "amqp:not-allowed", "amqp:not-implemented", "amqp:precondition-failed"}, e.Condition)
}

// refusesIdleTimeout goes by the text, since Service Bus has no condition for a timeout below its minimum.
func (e *Error) refusesIdleTimeout() bool {
	return e.Scope == Connection && strings.Contains(strings.ToLower(e.Description), "idle")
}

const (
	remedyAddress = "Correct the address, or create it at the broker; messages wait until then."
	remedyWait    = "Nothing, unless it lasts: the link connects again by itself."
	remedyMoved   = "Put the address that the broker names into the file; the link follows no redirect."
)

var remedies = map[string]string{
	"amqp:not-found":                  remedyAddress,
	"amqp:resource-deleted":           remedyAddress,
	"amqp:unauthorized-access":        "Allow the user to send to this address or to receive from it, or renew its credentials; messages wait until then.",
	"amqp:resource-limit-exceeded":    "Make room at the broker, or raise the limit that it names; the link retries by itself.",
	"amqp:resource-locked":            "Stop the other consumer that has the address to itself.",
	"amqp:connection:forced":          remedyWait,
	"amqp:link:detach-forced":         remedyWait,
	"amqp:connection:redirect":        remedyMoved,
	"amqp:link:redirect":              remedyMoved,
	"amqp:link:message-size-exceeded": "Raise the broker's maximum message size.",
	"com.microsoft:server-busy":       "Raise the namespace's capacity, or give the link a rate_limit; the link retries by itself.",
	"com.microsoft:entity-disabled":   "Enable the queue, topic or subscription; messages wait until then.",
}

// Explained returns the error with its remedy.
func (e *Error) Explained() error {
	if remedy := remedies[e.Condition]; remedy != "" {
		return fault.With(e, remedy)
	}
	return fault.With(e, "Look in the broker's log for the reason; the link retries by itself.")
}
