package bridge

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/logwriter"
)

// auditBacklog holds the lines of the largest window, whose confirms can come all at once.
const auditBacklog = 16 << 20

// auditLog writes a line of JSON for the fate of each message. A nil one writes nothing.
type auditLog struct{ writer *logwriter.Writer }

func newAuditLog(out io.Writer, reg prometheus.Registerer) (a *auditLog) {
	if out != nil {
		a = &auditLog{logwriter.New(out, auditBacklog)}
	}
	promauto.With(reg).NewCounterFunc(prometheus.CounterOpts{
		Namespace: namespace, Name: "audit_lines_lost_total", Help: "Lines of the audit log that were lost because its file was slow, full or closed.",
	}, func() float64 { return float64(a.loss().Lines) })
	return a
}

// start begins to write. The function that it returns waits a short while for the last lines.
func (a *auditLog) start(log *slog.Logger) (stop func()) {
	if a == nil {
		return func() {}
	}
	flush := a.writer.Start()
	return func() {
		if lost := flush() + a.loss().Lines; lost > 0 {
			log.Warn("the audit log is incomplete", "lines_lost", lost)
		}
	}
}

func (a *auditLog) loss() logwriter.Loss {
	if a == nil {
		return logwriter.Loss{}
	}
	return a.writer.Loss()
}

// events returns the last loss. The links share the log, so it concerns each of them.
func (a *auditLog) events() []health.Event {
	loss, why := a.loss(), "it is written too slowly"
	if loss.Lines == 0 {
		return nil
	} else if loss.Err != nil {
		why = loss.Err.Error()
	}
	return []health.Event{{Time: loss.Last, Concern: health.Concern{
		Cause:  health.Audit,
		Reason: fmt.Sprintf("the audit log has lost %s: %s", english.Plural(int(loss.Lines), "line", ""), why),
		Remedy: "Make room on its disk, or move it to a faster one. The messages themselves are not affected.",
	}}}
}

// auditLine is part of the stable interface. JSON replaces the bytes of a text that are not UTF-8, so an id
// that has any is also given whole, in base64.
type auditLine struct {
	Time                string        `json:"time"`
	Link                string        `json:"link"`
	Outcome             engine.Fate   `json:"outcome"`
	Reason              engine.Reason `json:"reason,omitempty"`
	MessageID           string        `json:"message_id,omitempty"`
	MessageIDBase64     []byte        `json:"message_id_base64,omitempty"`
	CorrelationID       string        `json:"correlation_id,omitempty"`
	CorrelationIDBase64 []byte        `json:"correlation_id_base64,omitempty"`
	Exchange            string        `json:"exchange"`
	RoutingKey          string        `json:"routing_key"`
	Size                int           `json:"size"` // of the body
	Resent              bool          `json:"resent,omitempty"`
}

// auditor returns the auditor of one engine, which calls it from one goroutine at a time.
func (a *auditLog) auditor(link config.Link, reporter engine.Reporter) engine.Auditor {
	if a == nil {
		if link.Audit == config.AuditAll {
			reporter.Notice("`audit: all` has no effect, because the sidecar runs without --audit-log")
		}
		return nil
	}
	var line auditLine
	encoder := json.NewEncoder(a.writer)
	encoder.SetEscapeHTML(false)
	return func(r engine.AuditRecord) {
		content, _ := r.Message.Publishing() // a message that cannot be read still gets its line
		route := r.Message.Route()
		line = auditLine{
			Time: r.Time.UTC().Format(auditTimeLayout), Link: link.ID, Outcome: r.Fate, Reason: r.Reason,
			MessageID: content.MessageId, MessageIDBase64: unlessUTF8(content.MessageId),
			CorrelationID: content.CorrelationId, CorrelationIDBase64: unlessUTF8(content.CorrelationId),
			Exchange: route.Exchange, RoutingKey: route.Key, Size: len(content.Body), Resent: r.Resent,
		}
		_ = encoder.Encode(&line) // neither such a line nor the writer can fail
	}
}

// auditTimeLayout is time.RFC3339 with milliseconds, at a fixed width so that times sort as text.
const auditTimeLayout = "2006-01-02T15:04:05.000Z07:00"

func unlessUTF8(text string) []byte {
	if utf8.ValidString(text) {
		return nil
	}
	return []byte(text)
}
