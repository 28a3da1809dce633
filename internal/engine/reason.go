package engine

// Reason says why a message was dropped or parked. It is a metric label.
type Reason string

// The reasons.
const (
	ReasonCycle         Reason = "cycle"
	ReasonHopLimit      Reason = "hop_limit"
	ReasonRetry         Reason = "retry"
	ReasonFiltered      Reason = "filtered"
	ReasonUnroutable    Reason = "unroutable"
	ReasonExpired       Reason = "expired"
	ReasonRejected      Reason = "rejected"
	ReasonRefused       Reason = "refused"
	ReasonUndecodable   Reason = "undecodable"
	ReasonFilterError   Reason = "filter_error"
	ReasonDeliveryLimit Reason = "delivery_limit"
)

// reasons says what can become of a message for each reason. A meter reports these counts from the
// start, at zero, so that an alert on their increase sees the first message.
var reasons = map[Reason]struct{ dropped, parked bool }{
	ReasonCycle:         {dropped: true, parked: true},
	ReasonHopLimit:      {dropped: true, parked: true},
	ReasonRetry:         {dropped: true},
	ReasonFiltered:      {dropped: true, parked: true},
	ReasonUnroutable:    {dropped: true, parked: true},
	ReasonExpired:       {dropped: true},
	ReasonRejected:      {dropped: true},
	ReasonRefused:       {parked: true},
	ReasonUndecodable:   {parked: true},
	ReasonFilterError:   {parked: true},
	ReasonDeliveryLimit: {parked: true},
}
