package engine

import (
	"context"
	"errors"
	"time"

	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/memory"
)

// ErrStandby is what Source.Open returns while another replica holds the link's lease.
var ErrStandby = errors.New("another replica holds the lease")

// Source is the end that a link takes messages from.
type Source interface {
	// Open connects and takes the lease. It starts no deliveries.
	Open(ctx context.Context) (Feed, error)
	// Watch reports a sample of the source about once a second until ctx ends, on a connection that is never
	// paused. It runs in standby replicas too.
	Watch(ctx context.Context, report func(Sample))
}

// Feed is one connection to a source. No method but Run blocks.
type Feed interface {
	// Broker is the cluster name that the source reports.
	Broker() string
	// Run passes deliveries to the inbox, in order and within the inbox's memory, until
	// the connection fails. When ctx ends it sends what has been settled, closes and returns nil.
	Run(ctx context.Context, inbox Inbox) error
	// Want sets about how many deliveries may be unsettled. It starts at 0, and is first raised once
	// the destination is connected. After each return to 0 the feed calls Inbox.Stopped.
	Want(prefetch int)
	// Release says that the link no longer holds deliveries of this cost.
	Release(bytes int)
	// Settle disposes of a delivery.
	Settle(tag uint64, how Settlement)
	// Received counts the bytes read so far, so that a large message on a slow line is no stall.
	Received() int64
}

// Pinner is a Feed whose consumer may not be replaceable by another replica's.
type Pinner interface {
	// Pinned reports whether ending the consumer could lose messages, or the link's turn at the source.
	Pinned() bool
}

// Inbox takes a feed's events. No method blocks.
type Inbox interface {
	// Memory is what the feed takes each delivery's cost from, before it reads the message.
	Memory() *memory.Share
	Deliver(d Delivery)
	// Stopped follows the last delivery after Want(0).
	Stopped()
	// Revoked says that the broker took the consumer away but the lease stands. The link delivers
	// what it holds and then opens a new feed.
	Revoked(cause error)
}

// Delivery is a message and the tag that settles it. Tags rise, and need not be consecutive.
type Delivery struct {
	Message     Message
	Overhead    int // the heap that the message takes beyond its payload
	Tag         uint64
	Redelivered bool  // an earlier attempt may have reached the destination
	Undecodable error // the message can only be parked

	Count         int            // earlier deliveries, where the source counts them
	MaxDeliveries int            // the source discards a message that comes back from so many; 0 if it never does
	TTL           *time.Duration // to count down while the link holds the message; nil if there is none
	OnlyCopy      bool           // without the link's binding, an alternate exchange might have had it
}

// Cost is the memory that holding the delivery takes.
func (d Delivery) Cost() int { return d.Message.Size() + d.Overhead }

// Settlement is a way to dispose of a delivery.
type Settlement int

// The settlements.
const (
	AckThrough Settlement = iota // this delivery and all before it
	AckOne
	RejectOne // to the source's dead-letter exchange
)

// Sample is the state of a source at one moment.
type Sample struct {
	Err       error         // the source could not be seen, and nothing else is set
	Ready     int           // messages not yet delivered
	Uncounted bool          // the source does not say how many those are
	Oldest    time.Time     // when the oldest unsettled message arrived, if the source keeps times
	CallTime  time.Duration // the round trip to the source
	// Holds is for an empty source that would deliver any message at once. No further sample is due for so long, unless it does.
	Holds     time.Duration
	Parked    int
	Paused    bool
	PauseNote health.PauseNote
	// Condition, unless it is zero, is what the source has to say of itself, such as that a buffer's bindings have failed.
	Condition Condition
}
