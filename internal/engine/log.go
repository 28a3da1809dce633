package engine

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/wake"
)

const (
	maxNotices = 5
	noticeLife = 24 * time.Hour // long enough for the morning after
	repeatGap  = time.Minute    // between log lines about the same thing
)

// Reporter takes what the ends of a link find out on their own. Any goroutine may call it.
type Reporter interface {
	// Notice logs an event and shows it with the link's status. Repeats are held back.
	Notice(text string)
	// Gap says that messages may be missing, which asks for attention for an hour. It counts them where their number is known.
	Gap(text string, messages int64)
	// Raise asks for attention until the topic is cleared or the link stops. It replaces the topic's last concern.
	Raise(topic string, concern health.Concern)
	Clear(topic string)
}

// Notice is an event on a link.
type Notice struct {
	Time time.Time
	Text string
}

// Log is a link's Reporter, and the one way to its logger: nothing that passes here can flood it.
type Log struct {
	logger   *slog.Logger
	meter    *Meter
	recorded wake.Signal

	mu       sync.Mutex
	notices  []Notice
	concerns map[string]health.Concern     // by topic
	events   map[health.Cause]health.Event // the latest of each
	parkedAt map[Reason]time.Time
	dropped  map[Reason]bool
	states   *rate.Limiter
	logged   Condition
}

// NewLog returns a log that writes to logger and counts on meter.
func NewLog(logger *slog.Logger, meter *Meter) *Log {
	return &Log{
		logger:   logger,
		meter:    meter,
		recorded: wake.New(),
		concerns: map[string]health.Concern{},
		events:   map[health.Cause]health.Event{},
		parkedAt: map[Reason]time.Time{},
		dropped:  map[Reason]bool{},
		states:   rate.NewLimiter(rate.Every(10*time.Second), 12),
	}
}

// Notice implements Reporter.
func (l *Log) Notice(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if i := slices.IndexFunc(l.notices, func(n Notice) bool { return n.Text == text }); i >= 0 {
		if now.Sub(l.notices[i].Time) < repeatGap {
			return
		}
		l.notices = slices.Delete(l.notices, i, i+1)
	}
	l.notices = append(l.notices[max(0, len(l.notices)+1-maxNotices):], Notice{now, text})
	l.logger.Warn(text)
}

// Gap implements Reporter.
func (l *Log) Gap(text string, messages int64) {
	l.meter.gaps.Add(1)
	l.meter.gapMessages.Add(messages)
	l.Notice(health.GapNotice + text)
	l.Record(health.NewGap(time.Now(), text))
}

// Record keeps an event, unless a later one of its cause is known.
func (l *Log) Record(event health.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.events[event.Cause]
	if event.Time.Before(last.Time) {
		return
	}
	if !last.Stands(time.Now()) && event.Stands(time.Now()) {
		l.needsAttention(event.Concern)
	}
	l.events[event.Cause] = event
	l.recorded.Send()
}

// Recorded signals each event that is kept.
func (l *Log) Recorded() <-chan struct{} { return l.recorded }

// Events returns the latest event of each cause, however old.
func (l *Log) Events() []health.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.events))
}

func (l *Log) needsAttention(concern health.Concern) {
	l.logger.Warn("link needs attention", "cause", concern.Cause, "reason", concern.Reason, "remedy", concern.Remedy)
}

// Raise implements Reporter.
func (l *Log) Raise(topic string, concern health.Concern) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.concerns[topic]; !known {
		l.needsAttention(concern)
	}
	l.concerns[topic] = concern
}

// Clear implements Reporter.
func (l *Log) Clear(topic string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.concerns, topic)
}

func (l *Log) clearAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.concerns)
}

// Concerns returns those that stand, in order of topic.
func (l *Log) Concerns() (concerns []health.Concern) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, topic := range slices.Sorted(maps.Keys(l.concerns)) {
		concerns = append(concerns, l.concerns[topic])
	}
	return concerns
}

// Notices returns the recent notices, oldest first.
func (l *Log) Notices(now time.Time) []Notice {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.notices), func(n Notice) bool { return now.Sub(n.Time) > noticeLife })
}

func (l *Log) logPark(now time.Time, reason Reason, detail string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.parkedAt[reason]) >= repeatGap {
		l.parkedAt[reason] = now
		l.logger.Warn("parking a message", "reason", reason, "detail", detail)
	}
}

// logFirstDrop logs the first message that is dropped for a reason. The others are only counted.
func (l *Log) logFirstDrop(reason Reason, detail string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.dropped[reason] {
		l.dropped[reason] = true
		l.logger.Warn("dropping a message; further ones are only counted", "reason", reason, "detail", detail)
	}
}

// logCondition logs a change of state or of remedy. Of a link that flaps, it logs a sample and the last.
func (l *Log) logCondition(now time.Time, c Condition) {
	l.mu.Lock()
	defer l.mu.Unlock()
	same := c.State == l.logged.State && c.Remedy == l.logged.Remedy
	if same || !l.states.AllowN(now, 1) {
		return
	}
	l.logged = c
	level, attrs := slog.LevelInfo, []slog.Attr{slog.String("state", string(c.State))}
	if c.State == Down || c.State == Stalled || c.State == Blocked {
		level = slog.LevelWarn
	}
	if c.Reason != "" {
		attrs = append(attrs, slog.String("reason", c.Reason))
	}
	if c.Remedy != "" {
		attrs = append(attrs, slog.String("remedy", c.Remedy))
	}
	l.logger.LogAttrs(context.Background(), level, "link is "+string(c.State), attrs...)
}

// DiscardLog returns a log for a command that reports its troubles in its result instead.
func DiscardLog() *Log { return NewLog(slog.New(slog.DiscardHandler), NewMeter(func(float64) {})) }
