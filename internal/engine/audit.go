package engine

import (
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// Fate is what has become of a message for good.
type Fate string

// The fates.
const (
	Forwarded Fate = "forwarded"
	Dropped   Fate = "dropped"
	Parked    Fate = "parked"
)

// AuditRecord is the fate of one message, at the moment that it is counted.
type AuditRecord struct {
	Time    time.Time
	Fate    Fate
	Reason  Reason // empty if it was forwarded
	Resent  bool   // an earlier attempt may have reached the destination
	Message Message
}

// Auditor takes a link's records. It is called with the link's lock held, so it must not block.
type Auditor func(AuditRecord)

func (p *pipeline) audit(now time.Time, e *entry, fate Fate, reason Reason) {
	if p.auditor != nil && (fate != Forwarded || p.config.Audit == config.AuditAll) {
		p.auditor(AuditRecord{now, fate, reason, e.resent, e.message})
	}
}
