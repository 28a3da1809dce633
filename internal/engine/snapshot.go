package engine

import (
	"errors"
	"time"

	"github.com/wanbridge/wanbridge/internal/health"
)

// Snapshot is a link at one moment.
type Snapshot struct {
	Condition
	Counts
	Since    time.Time
	Notices  []Notice
	Concerns []health.Concern
	Events   []health.Event

	Bottleneck Bottleneck

	Lag               time.Duration
	LagKnown          bool
	Backlog           int  // waiting at the source, and held
	BacklogKnown      bool // the source is in sight
	AwaitingDemand    int  // at the source of an on_demand link, and not in the backlog
	Held              int
	HeldBytes         int64
	MemoryBytes       int64 // the heap that the held messages take
	MeanSize          float64
	Window            int
	RTT               time.Duration
	MessagesPerSecond float64
	BytesPerSecond    float64
	ParkedDepth       int
	ParkedReasons     map[string]int64 // of the messages in the parked queue
	PauseNote         health.PauseNote
	Replies           map[string]int64 // by outcome; nil unless the link returns them
	ReplyAddresses    int
}

// Snapshot reads the link and changes nothing. A standby replica reports no lag or backlog, which only
// the active replica can know.
func (l *Link) Snapshot() (snap Snapshot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	condition, since := l.conditionAt(now)
	snap = Snapshot{
		Condition:   condition,
		Counts:      l.spec.Log.meter.Counts(),
		Since:       since,
		Notices:     l.spec.Log.Notices(now),
		Concerns:    l.spec.Log.Concerns(),
		Events:      l.spec.Log.Events(),
		Bottleneck:  l.bottleneck(),
		MeanSize:    l.traffic.meanSize,
		Window:      l.traffic.window.Target(),
		RTT:         l.traffic.window.RTT(),
		ParkedDepth: l.sample.Parked,
		PauseNote:   l.sample.PauseNote,
	}
	snap.ParkedReasons = l.spec.Log.meter.stillParked.read(snap.ParkedDepth)
	if l.spec.Replies != nil {
		snap.Replies, snap.ReplyAddresses = l.spec.Log.meter.readReplies(), l.spec.Replies.Addresses()
	}
	snap.MessagesPerSecond, snap.BytesPerSecond = l.speed.read()
	if errors.Is(l.sourceError, ErrStandby) {
		return snap
	}
	snap.Backlog, snap.BacklogKnown = l.traffic.lag.Backlog(), l.traffic.lag.Seen(now)
	snap.Lag, snap.LagKnown = l.traffic.lag.Read(now)
	if oldest := l.sample.Oldest; !oldest.IsZero() && snap.Backlog > 0 {
		snap.Lag, snap.LagKnown = max(0, now.Sub(oldest)), l.sampleError == nil
	}
	if s := l.session; s != nil {
		if s.noDemand() {
			snap.AwaitingDemand = l.sample.Ready
		}
		snap.Held, snap.HeldBytes = s.pipe.held, s.pipe.heldBytes
		snap.MemoryBytes = s.memory.share.Held()
		if head := s.pipe.acks.head; head != nil {
			snap.Lag = max(snap.Lag, now.Sub(head.arrived)) // later messages may have overtaken it
		}
	}
	return snap
}

// speedometer keeps a reading of the meter for each of the last few seconds.
type speedometer struct {
	readings []reading
}

type reading struct {
	at              time.Time
	messages, bytes int64
}

func (s *speedometer) record(now time.Time, m *Meter) {
	const span = 5
	n := len(s.readings)
	if n > 0 && now.Sub(s.readings[n-1].at) < idleTick-busyTick/2 {
		return
	}
	if n > 0 && s.readings[0].messages == s.readings[n-1].messages {
		s.readings[n-1].at = now.Add(-idleTick) // an idle link's last reading may be long ago
		s.readings, n = s.readings[n-1:], 1
	}
	s.readings = append(s.readings[max(0, n-span):], reading{now, m.forwarded.Load(), m.forwardedBytes.Load()})
}

func (s *speedometer) read() (messages, bytes float64) {
	if len(s.readings) < 2 {
		return 0, 0
	}
	first, last := s.readings[0], s.readings[len(s.readings)-1]
	seconds := last.at.Sub(first.at).Seconds()
	return float64(last.messages-first.messages) / seconds, float64(last.bytes-first.bytes) / seconds
}
