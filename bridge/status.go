package bridge

import "time"

// Status is a sidecar at one moment. It is the body of /api/links.
type Status struct {
	Site        string       `json:"site"`
	Time        time.Time    `json:"time"`
	ConfigHash  string       `json:"config_hash"`
	ConfigError string       `json:"config_error,omitempty"` // why the file on disk is not the one running
	Links       []LinkStatus `json:"links"`
}

// LinkStatus is a link at one moment. Counts start with the process.
type LinkStatus struct {
	Name string `json:"name"`
	Kind string `json:"kind"` // of the source: queue, exchange or stream
	From Place  `json:"from"`
	To   Place  `json:"to"`

	// Health is failing, attention or ok.
	Health string `json:"health"`
	// Attention is all that is or may be lost, or waits for a person, the gravest first.
	Attention []Attention `json:"attention"`
	// Severity is higher for a link that is worse off. The numbers may change in any release.
	Severity int `json:"severity"`

	// State is connecting, running, standby, blocked, throttled, stalled, paused or down.
	State  string    `json:"state"`
	Since  time.Time `json:"since"`
	Reason string    `json:"reason,omitempty"`
	Remedy string    `json:"remedy,omitempty"`
	// Notices are recent events that an operator should know of in any state, such as a possible gap.
	Notices []Notice `json:"notices,omitempty"`
	// Orphans are the queues that no link reads, and that have more to do with this link than with any other.
	Orphans []Orphan `json:"orphans,omitempty"`

	LagSeconds        float64          `json:"lag_seconds"`
	LagKnown          bool             `json:"lag_known"`
	BacklogMessages   int              `json:"backlog_messages"`
	AwaitingDemand    int              `json:"awaiting_demand_messages"` // at the source of an on_demand link, and not in the backlog
	InflightMessages  int              `json:"inflight_messages"`
	InflightBytes     int64            `json:"inflight_bytes"`
	WindowMessages    int              `json:"window_messages"`
	RTTSeconds        float64          `json:"rtt_seconds"`
	MessagesPerSecond float64          `json:"messages_per_second"` // forwarded, over the last few seconds
	BytesPerSecond    float64          `json:"bytes_per_second"`
	ForwardedMessages int64            `json:"forwarded_messages"`
	ForwardedBytes    int64            `json:"forwarded_bytes"`
	ResentMessages    int64            `json:"resent_messages"`
	DroppedMessages   map[string]int64 `json:"dropped_messages"`   // by reason
	ParkedMessages    map[string]int64 `json:"parked_messages"`    // by reason
	ParkedDepth       int              `json:"parked_depth"`       // in the parked queue now
	BufferUsageRatio  float64          `json:"buffer_usage_ratio"` // of a buffer with a limit
	Gaps              int64            `json:"gaps"`               // times that messages may have gone missing
	GapMessages       int64            `json:"gap_messages"`       // known to be missing
	Reconnects        int64            `json:"reconnects"`
}

// Attention is one reason why a link needs a person.
type Attention struct {
	// Cause is gap, discarding, policy, parked, orphan, bindings, lag, paused, credentials, relay or unprotected.
	Cause  string    `json:"cause"`
	Reason string    `json:"reason"`
	Remedy string    `json:"remedy,omitempty"`
	Time   time.Time `json:"time,omitzero"` // of an event, which is shown for an hour
}

// Place is one end of a link.
type Place struct {
	Cluster string `json:"cluster"`
	VHost   string `json:"vhost"`
	Kind    string `json:"kind"`
	Name    string `json:"name"`
}

// Orphan is a buffer or a parked queue that holds messages, of a link that nobody runs.
type Orphan struct {
	Cluster  string    `json:"cluster"`
	VHost    string    `json:"vhost"`
	Queue    string    `json:"queue"`
	Messages int       `json:"messages"`
	Since    time.Time `json:"since"` // when this sidecar found it
}

// Notice is an event on a link.
type Notice struct {
	Time time.Time `json:"time"`
	Text string    `json:"text"`
}
