package health

// Limit is what keeps a link from moving its backlog faster. It is a metric label.
type Limit string

// The limits.
const (
	ByNothing     Limit = "nothing"     // the link keeps up, or is not meant to move messages
	BySource      Limit = "source"      // the source delivers no faster
	ByWindow      Limit = "window"      // a setting bounds the messages in flight
	ByMemory      Limit = "memory"      // a setting bounds the bytes in flight
	ByRateLimit   Limit = "rate_limit"  // the link's own rate_limit
	ByBandwidth   Limit = "bandwidth"   // the line is full
	ByLoss        Limit = "loss"        // TCP slows down for lost packets, on a line that has room
	ByDestination Limit = "destination" // the destination confirms no faster
)

// Limits lists every limit. Nothing is last, so that a standby's verdict never hides the active replica's.
var Limits = []Limit{BySource, ByWindow, ByMemory, ByRateLimit, ByBandwidth, ByLoss, ByDestination, ByNothing}
