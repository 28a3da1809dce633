package engine

import (
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/message"
	"github.com/wanbridge/wanbridge/loopguard"
)

// Message is a payload as its source delivered it. Nothing ever changes it, so that it can be
// sent again, or parked as it was.
type Message interface {
	// Size is the number of payload bytes.
	Size() int
	// Route is how the message was published at the source.
	Route() Route
	// Header returns a header's value as a message.Table holds it, or nil.
	Header(name string) any
	// Checksum tells the message from another that was given its headers. It is the same in every protocol.
	Checksum() loopguard.Checksum
	// Publishing returns the message in the form that all ends share, converting it if need be. Its headers and body are shared.
	Publishing() (message.Publishing, error)
}

// Route is an exchange and a routing key. A queue or stream is the default exchange and its name.
type Route struct {
	Exchange string
	Key      string
}

// Edit is what a destination changes as it publishes a message. Messages may share one.
type Edit struct {
	Route      Route
	Headers    []Header
	Properties *config.Properties // may be nil
	Checksum   bool               // the hop header is to end in the checksum of each message as it is published
	Resent     bool               // the destination may have had the message before
}

// The headers that keep what a destination would not: who published a message, and how.
const (
	UserIDHeader           = "x-wanbridge-user-id"
	OriginalExchangeHeader = "x-original-exchange" // these two are also queue federation's
	OriginalKeyHeader      = "x-original-routing-key"
)

// Header is a header to set, or with a nil value to remove.
type Header struct {
	Name  string
	Value any
}

// Brokers are the cluster names that the two ends of a link report.
type Brokers struct {
	Source      string
	Destination string
}

// Inspector decides what becomes of each message. One goroutine calls it.
type Inspector interface {
	Inspect(m Message, brokers Brokers) Verdict
}

// Verdict forwards a message with Edit or, where that is nil, applies Action to it.
type Verdict struct {
	Edit   *Edit
	Action config.Action // Drop, Park or Reject
	Reason Reason
	Detail string // for the header of a parked message
}
