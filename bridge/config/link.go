package config

import "time"

// Link moves messages from one endpoint to another.
type Link struct {
	Name string // names the link's queues; unique per source vhost
	ID   string // labels logs and metrics: Name, qualified by the source if the file repeats it
	From Source
	To   Destination

	RenamedFrom string // the Name that the link had before, if any

	RunAt            Placement
	AckMode          AckMode
	Prefetch         int // 0 sizes it automatically
	MaxPrefetch      int
	MaxInflightBytes int64
	MaxHops          int
	OnUnroutable     Action // Auto, Drop, Park or Hold
	OnCycle          Action // Drop, Park or Forward
	OnRetry          Action // Drop or Forward
	OnRefused        Action // Park or Reject
	OnFiltered       Action // Drop, Park or Reject
	Expiration       Expiration
	ReconnectDelay   time.Duration
	StallTimeout     time.Duration
	MaxLag           time.Duration // 0 is five minutes
	Buffer           Buffer
	RateLimit        RateLimit
	Lanes            int
	LaneHeader       string
	Ordered          bool
	Filter           string
	SetHeaders       Table
	SetProperties    Properties
	TrustUserID      bool
	ForwardedAt      bool
	Audit            Audit
	OnDemand         bool
	Draining         bool
	ConsumerOffsets  []string // names of stream consumers, or regular expressions that start with ^
	Replies          bool
	ReplyTimeout     time.Duration // 0 is DefaultReplyTimeout

	statesDefaultInflight bool // the file sets max_inflight_bytes, and to the value that it would have anyway
}

// DefaultReplyTimeout outlasts the timeouts of most callers.
const DefaultReplyTimeout = 5 * time.Minute

// SetsMaxInflightBytes reports whether MaxInflightBytes was chosen, and not left to the default.
func (l Link) SetsMaxInflightBytes() bool {
	return l.statesDefaultInflight || l.MaxInflightBytes != 0 && l.MaxInflightBytes != defaultInflightBytes
}

// Site returns the name of the cluster beside which the link runs.
func (l Link) Site() string {
	if l.RunAt == AtDestination {
		return l.To.Cluster.Name
	}
	return l.From.Cluster.Name
}

// Endpoint is a queue, exchange or stream in a vhost of a cluster, or an AMQP 1.0 address.
type Endpoint struct {
	Cluster   Cluster
	VHost     string
	Kind      Kind
	Name      string // empty while the link is a pattern
	Declare   Declare
	Arguments Table // for a queue that the link declares

	Protocol     Protocol
	Capabilities []string // what to ask of an AMQP 1.0 address, such as "queue"
}

// TakesReports reports whether this end of a link lets sidecars exchange reports at its cluster.
func (e Endpoint) TakesReports() bool {
	if e.Kind == AMQP10Address {
		return false
	}
	if e.Cluster.Reports != nil {
		return *e.Cluster.Reports
	}
	return e.Declare != DeclareNothing
}

// Source is where a link takes messages from.
type Source struct {
	Endpoint
	Pattern           string   // makes a link for each matching queue or exchange
	Except            []string // patterns of names that Pattern leaves out
	Bindings          []Binding
	FollowBindings    bool
	ConsumerArguments Table
	AllowAutoDelete   bool // consume a queue that the broker deletes when its last consumer goes
	Start             Start
	End               End
	AcceptRecreated   []string // marks of recreated source streams with which the link may carry on
}

// Destination is where a link publishes.
type Destination struct {
	Endpoint
	RoutingKey   *string // nil keeps each message's own
	KeepExchange bool    // publish each message to the exchange it was first published to
	Mandatory    *bool   // whether the broker is to return what it cannot route; nil lets the link choose
	Retention    Retention
	FilterValue  string // the header or property that holds a message's stream filter value
}

// Table holds AMQP arguments or headers. Values are string, bool, int64, float64, nil, []any or Table.
type Table map[string]any

// Binding selects messages of a source exchange.
type Binding struct {
	Key       string
	Arguments Table
}

// Buffer describes the queue that holds an exchange link's messages at the source.
type Buffer struct {
	QueueType          string // "quorum" or "classic"
	MessageTTL         time.Duration
	MaxLength          int64
	MaxBytes           int64
	Overflow           string
	DeadLetterExchange *string
}

// RateLimit is a ceiling per second; zero means none.
type RateLimit struct {
	Messages float64
	Bytes    int64
}

// Properties replace a message's own where they are not nil.
type Properties struct {
	ContentType     *string
	ContentEncoding *string
	DeliveryMode    *uint8
	Priority        *uint8
	CorrelationID   *string
	ReplyTo         *string
	Expiration      *string
	MessageID       *string
	Timestamp       *time.Time
	Type            *string
	UserID          *string
	AppID           *string
}

// Start is where a stream link begins when it has no position yet. The zero value is the first message.
type Start struct {
	Next   bool
	Offset uint64
	Time   time.Time
}

// End is where a stream link stops: before an offset, or before what was written from a time on. The zero value is never.
type End struct {
	Offset uint64
	Time   time.Time
}

// Retention limits a stream that the link creates; zero means no limit.
type Retention struct {
	MaxAge          time.Duration
	MaxBytes        int64
	MaxSegmentBytes int64
}

// Kind is the kind of object at an endpoint.
type Kind string

// The kinds of endpoint.
const (
	Queue       Kind = "queue"
	Exchange    Kind = "exchange"
	Stream      Kind = "stream"
	SuperStream Kind = "super_stream"

	AMQP10Address Kind = "address" // whatever a cluster with the protocol AMQP10 knows by that name
)

// Declare says what a link may create at an endpoint.
type Declare int

// The values of an endpoint's declare key.
const (
	DeclareDefault       Declare = iota // the link's own queues and a missing destination, but no source
	DeclareMissing                      // `declare: true`: a missing source queue too
	DeclareNothing                      // `declare: false`: the broker belongs to someone else
	DeclareByDefinitions                // no `declare`, at a destination that the file's definitions are to create
)

// Placement is the end of a link at which it runs.
type Placement string

// The values of run_at.
const (
	AtSource      Placement = "source"
	AtDestination Placement = "destination"
)

// AckMode says when the source is acked.
type AckMode string

// The values of ack_mode.
const (
	OnConfirm AckMode = "on-confirm"
	OnPublish AckMode = "on-publish"
	NoAck     AckMode = "no-ack"
)

// Action is what becomes of a message that is not delivered.
type Action string

// The values of on_unroutable, on_cycle, on_retry, on_refused and on_filtered.
const (
	// Auto drops an unroutable message only where the destination is seen to route others. Otherwise it parks.
	Auto    Action = "auto"
	Forward Action = "forward"
	Drop    Action = "drop"
	Park    Action = "park"
	Hold    Action = "hold"
	Reject  Action = "reject"
)

// Audit says which of a link's messages get a line in the audit log.
type Audit string

// The values of audit.
const (
	AuditUndelivered Audit = "undelivered" // those that are dropped or parked
	AuditAll         Audit = "all"
)

// Expiration says what becomes of a message's time to live as it crosses.
type Expiration string

// The values of expiration.
const (
	ExpirationRemaining Expiration = "remaining" // less the time that the link has held the message
	ExpirationKeep      Expiration = "keep"      // whole, so that it starts again at the destination
)
