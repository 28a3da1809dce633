package bridge

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/plan"
)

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
	Kind string `json:"kind"` // of the source: queue, exchange, stream or address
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
	// Pause is set while the link is paused, if it is known by whom.
	Pause *Pause `json:"pause,omitempty"`
	// LimitedBy is what keeps the link from moving its backlog faster.
	LimitedBy Limit `json:"limited_by"`
	// Notices are recent events that an operator should know of in any state, such as a possible gap.
	Notices []Notice `json:"notices,omitempty"`
	// Orphans are the queues that no link reads, and that have more to do with this link than with any other.
	Orphans []Orphan `json:"orphans,omitempty"`

	LagSeconds        float64          `json:"lag_seconds"`
	LagKnown          bool             `json:"lag_known"`
	BacklogMessages   int              `json:"backlog_messages"`
	BacklogKnown      bool             `json:"backlog_known"`            // false while the source is out of sight, and the backlog is the last known
	AwaitingDemand    int              `json:"awaiting_demand_messages"` // at the source of an on_demand link, and not in the backlog
	InflightMessages  int              `json:"inflight_messages"`
	InflightBytes     int64            `json:"inflight_bytes"`
	MemoryBytes       int64            `json:"memory_bytes"` // that the messages in flight take, with their headers
	WindowMessages    int              `json:"window_messages"`
	RTTSeconds        float64          `json:"rtt_seconds"`
	MessagesPerSecond float64          `json:"messages_per_second"` // forwarded, over the last few seconds
	BytesPerSecond    float64          `json:"bytes_per_second"`
	TakenMessages     int64            `json:"taken_messages"`    // always forwarded + dropped + parked + returned + inflight
	ReturnedMessages  int64            `json:"returned_messages"` // to the source, which delivers them again
	ForwardedMessages int64            `json:"forwarded_messages"`
	ForwardedBytes    int64            `json:"forwarded_bytes"`
	ResentMessages    int64            `json:"resent_messages"`
	DroppedMessages   map[string]int64 `json:"dropped_messages"`         // by reason
	ParkedMessages    map[string]int64 `json:"parked_messages"`          // by reason
	ParkedDepth       int              `json:"parked_depth"`             // in the parked queue now
	ParkedReasons     map[string]int64 `json:"parked_reasons,omitempty"` // of those; "unknown" where only `parked list` can tell
	BufferUsageRatio  float64          `json:"buffer_usage_ratio"`       // of a buffer with a limit
	Gaps              int64            `json:"gaps"`                     // times that messages may have gone missing
	GapMessages       int64            `json:"gap_messages"`             // known to be missing
	Reconnects        int64            `json:"reconnects"`
	HandOvers         int64            `json:"handovers"` // times that this replica gave the link up for another

	// Only a link with `replies` has these. An outcome is returned, gone, refused, unconfirmed, expired or evicted.
	Replies        map[string]int64 `json:"replies,omitempty"` // by outcome
	ReplyAddresses int              `json:"reply_addresses,omitempty"`
}

// Attention is one reason why a link needs a person.
type Attention struct {
	// Cause is gap, discarding, policy, parked, orphan, bindings, replies, lag, paused, credentials, relay, audit or unprotected.
	Cause  string    `json:"cause"`
	Reason string    `json:"reason"`
	Remedy string    `json:"remedy,omitempty"`
	Time   time.Time `json:"time,omitzero"` // of an event, which is shown for an hour
}

// Pause says who paused a link, when and why, in that person's own words.
type Pause struct {
	By     string    `json:"by"`
	Reason string    `json:"reason,omitempty"`
	Time   time.Time `json:"time,omitzero"`
}

// Limit is a link's bottleneck. It has no reason or remedy where those of the link's state say it all.
type Limit struct {
	// Cause is nothing, source, window, memory, rate_limit, bandwidth, loss or destination.
	Cause  string `json:"cause"`
	Reason string `json:"reason,omitempty"`
	Remedy string `json:"remedy,omitempty"`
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

// Status returns the state of every link, in order of name. It changes nothing, and never waits for a broker.
func (b *Bridge) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status()
}

// status is for callers that hold the lock.
func (b *Bridge) status() Status {
	status := Status{Time: time.Now(), Links: make([]LinkStatus, 0, len(b.links))}
	if b.config != nil {
		status.Site, status.ConfigHash = b.config.Site, b.config.Hash
	}
	if b.configError != nil {
		status.ConfigError = b.configError.Error()
	}
	orphans, auditEvents := b.orphansByLink(), b.audit.events()
	add := func(link config.Link, snap engine.Snapshot) {
		snap.Concerns = slices.Concat(snap.Concerns, b.siteConcerns(link)) // a copy, so that the link's own slice stays as it is
		snap.Events = slices.Concat(snap.Events, auditEvents)
		status.Links = append(status.Links, linkStatus(status.Time, link, snap, orphans[link.ID]))
	}
	for _, r := range b.links {
		add(r.link, r.snapshot())
	}
	// A pattern or a super stream has a row of its own only while it has no members, or cannot list them.
	for id, set := range b.memberSets {
		if (len(set.members) == 0 || set.state.State != engine.Running) && b.links[id] == nil {
			snap := engine.Snapshot{Condition: set.state, Since: set.since, Counts: engine.NewMeter(nil).Counts()}
			snap.LagKnown = set.state.State == engine.Running
			snap.BacklogKnown = snap.LagKnown
			add(set.link, snap)
		}
	}
	slices.SortFunc(status.Links, func(a, b LinkStatus) int { return strings.Compare(a.Name, b.Name) })
	return status
}

// siteConcerns returns the causes for attention that the site has found on a link's behalf. The links that need the
// relay run at other sites, so every link here shows its trouble. The lock is held.
func (b *Bridge) siteConcerns(link config.Link) (concerns []health.Concern) {
	for _, cluster := range slices.Compact([]string{link.From.Cluster.Name, link.To.Cluster.Name}) {
		if concern, ok := b.badCredentials[cluster]; ok {
			concerns = append(concerns, concern)
		}
	}
	if concern := b.relayConcern.Load(); concern != nil {
		concerns = append(concerns, *concern)
	}
	return concerns
}

// maxOrphanConcerns keeps the orphans of a removed pattern from burying a link's other causes for attention.
const maxOrphanConcerns = 3

func linkStatus(now time.Time, link config.Link, snap engine.Snapshot, orphans []foundOrphan) LinkStatus {
	status := LinkStatus{
		Name:              link.ID,
		Kind:              strings.TrimPrefix(string(link.From.Kind), "super_"),
		From:              place(link.From.Endpoint),
		To:                place(link.To.Endpoint),
		State:             string(snap.State),
		Since:             snap.Since,
		Reason:            snap.Reason,
		Remedy:            snap.Remedy,
		LimitedBy:         Limit{string(cmp.Or(snap.Bottleneck.Limit, health.ByNothing)), snap.Bottleneck.Reason, snap.Bottleneck.Remedy},
		LagSeconds:        snap.Lag.Seconds(),
		LagKnown:          snap.LagKnown,
		BacklogMessages:   snap.Backlog,
		BacklogKnown:      snap.BacklogKnown,
		AwaitingDemand:    snap.AwaitingDemand,
		InflightMessages:  snap.Held,
		InflightBytes:     snap.HeldBytes,
		MemoryBytes:       snap.MemoryBytes,
		WindowMessages:    snap.Window,
		RTTSeconds:        snap.RTT.Seconds(),
		MessagesPerSecond: snap.MessagesPerSecond,
		BytesPerSecond:    snap.BytesPerSecond,
		TakenMessages:     snap.Taken,
		ReturnedMessages:  snap.Returned,
		ParkedReasons:     snap.ParkedReasons,
		ForwardedMessages: snap.Forwarded,
		ForwardedBytes:    snap.ForwardedBytes,
		ResentMessages:    snap.Resent,
		DroppedMessages:   snap.Dropped,
		ParkedMessages:    snap.Parked,
		ParkedDepth:       snap.ParkedDepth,
		BufferUsageRatio:  bufferUsage(link, snap),
		Gaps:              snap.Gaps,
		GapMessages:       snap.GapMessages,
		Reconnects:        snap.Reconnects,
		HandOvers:         snap.HandOvers,
		Replies:           snap.Replies,
		ReplyAddresses:    snap.ReplyAddresses,
	}
	if snap.State == engine.Paused && snap.PauseNote.By != "" {
		status.Pause = new(Pause(snap.PauseNote))
	}
	if link.From.Name == "" {
		status.From.Name = link.From.Pattern
	}
	for _, notice := range snap.Notices {
		status.Notices = append(status.Notices, Notice(notice))
	}
	for i, o := range orphans {
		if status.Orphans = append(status.Orphans, o.status); i < maxOrphanConcerns {
			snap.Concerns = append(snap.Concerns, o.concern)
		}
	}
	verdict := health.Assess(now, health.Link{
		Name: link.ID, State: snap.State, Lag: snap.Lag, MaxLag: link.MaxLag, Parked: snap.ParkedDepth,
		Pause: snap.PauseNote, Concerns: snap.Concerns, Events: snap.Events,
	})
	status.Health, status.Severity, status.Attention = string(verdict.Health), verdict.Severity(snap.State), []Attention{}
	for _, found := range verdict.Attention {
		status.Attention = append(status.Attention, Attention{string(found.Cause), found.Reason, found.Remedy, found.Time})
	}
	return status
}

func place(e config.Endpoint) Place {
	return Place{Cluster: e.Cluster.Name, VHost: e.VHost, Kind: string(e.Kind), Name: e.Name}
}

// bufferUsage is how much of its tighter limit a buffer uses. Brokers count only waiting messages against
// a limit. AMQP does not tell the size of those, so it is estimated from recent messages.
func bufferUsage(link config.Link, snap engine.Snapshot) (ratio float64) {
	if !plan.For(link).Buffered {
		return 0
	}
	waiting := float64(max(0, snap.Backlog-snap.Held))
	if limit := link.Buffer.MaxLength; limit > 0 {
		ratio = waiting / float64(limit)
	}
	if limit := link.Buffer.MaxBytes; limit > 0 {
		ratio = max(ratio, waiting*snap.MeanSize/float64(limit))
	}
	return min(ratio, 1)
}
