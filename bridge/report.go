package bridge

import (
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/plan"
)

// Status returns the state of every link, in order of name. It never waits for a broker.
func (b *Bridge) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	status := Status{Time: time.Now(), Links: []LinkStatus{}}
	if b.config != nil {
		status.Site, status.ConfigHash = b.config.Site, b.config.Hash
	}
	if b.configError != nil {
		status.ConfigError = b.configError.Error()
	}
	orphans := b.orphansByLink()
	add := func(link config.Link, snap engine.Snapshot) {
		snap.Concerns = append(snap.Concerns, b.concerns.of(link)...)
		status.Links = append(status.Links, describe(status.Time, link, snap, orphans[link.ID]))
	}
	for _, r := range b.links {
		add(r.link, r.snapshot())
	}
	for id, f := range b.families {
		if f.visible() && b.links[id] == nil {
			snap := engine.Snapshot{Condition: f.state, Since: f.since, Counts: engine.NewMeter(nil).Counts()}
			snap.LagKnown = f.state.State == engine.Running
			add(f.link, snap)
		}
	}
	slices.SortFunc(status.Links, func(a, b LinkStatus) int { return strings.Compare(a.Name, b.Name) })
	return status
}

func describe(now time.Time, link config.Link, snap engine.Snapshot, orphans []foundOrphan) LinkStatus {
	status := LinkStatus{
		Name:              link.ID,
		Kind:              strings.TrimPrefix(string(link.From.Kind), "super_"),
		From:              place(link.From.Endpoint),
		To:                place(link.To.Endpoint),
		State:             string(snap.State),
		Since:             snap.Since,
		Reason:            snap.Reason,
		Remedy:            snap.Remedy,
		LagSeconds:        snap.Lag.Seconds(),
		LagKnown:          snap.LagKnown,
		BacklogMessages:   snap.Backlog,
		AwaitingDemand:    snap.AwaitingDemand,
		InflightMessages:  snap.Held,
		InflightBytes:     snap.HeldBytes,
		WindowMessages:    snap.Window,
		RTTSeconds:        snap.RTT.Seconds(),
		MessagesPerSecond: snap.MessagesPerSecond,
		BytesPerSecond:    snap.BytesPerSecond,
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
	}
	if link.From.Name == "" {
		status.From.Name = link.From.Pattern
	}
	for _, notice := range snap.Notices {
		status.Notices = append(status.Notices, Notice(notice))
	}
	for i, o := range orphans {
		if status.Orphans = append(status.Orphans, o.Orphan); i < maxOrphanConcerns {
			snap.Concerns = append(snap.Concerns, o.concern)
		}
	}
	verdict := health.Assess(now, health.Link{
		Name: link.ID, State: snap.State, Lag: snap.Lag, MaxLag: link.MaxLag, Parked: snap.ParkedDepth,
		Concerns: snap.Concerns, Events: snap.Events,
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

// bufferUsage is how much of its tighter limit a buffer uses. Brokers count only the messages that
// wait, and AMQP does not tell their size, so that is taken from recent ones.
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
