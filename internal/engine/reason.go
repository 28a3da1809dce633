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

// DropReasons and ParkReasons are the labels whose series exist from the start.
var (
	DropReasons = []Reason{ReasonCycle, ReasonHopLimit, ReasonRetry, ReasonFiltered, ReasonUnroutable, ReasonExpired, ReasonRejected}
	ParkReasons = []Reason{
		ReasonCycle, ReasonHopLimit, ReasonFiltered, ReasonUnroutable, ReasonRefused, ReasonUndecodable, ReasonFilterError,
		ReasonDeliveryLimit,
	}
)
