package parked

import (
	"fmt"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/wanbridge/wanbridge/internal/message"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/parking"
)

// Columns head the cells of Row.
var Columns = []string{"#", "PARKED", "REASON", "EXCHANGE", "KEY", "MESSAGE ID", "SIZE", "BODY", "DETAIL"}

// Row sums a message up.
func Row(m *parking.Message) []string {
	const previewRunes, previewBytes = 32, 32 * utf8.UTFMax
	at, detail := "", m.Detail
	if !m.At.IsZero() {
		at = m.At.UTC().Format(time.RFC3339)
	}
	if m.Unrestorable != nil {
		detail = "cannot be replayed: " + m.Unrestorable.Error()
	}
	return []string{
		strconv.Itoa(m.Position), at, m.Reason, m.Route.Exchange, m.Route.Key, m.MessageId, humanize.IBytes(uint64(len(m.Body))),
		fmt.Sprintf("%.*s", previewRunes, m.Body[:min(len(m.Body), previewBytes)]), detail,
	}
}

// Record is all of a message, for JSON.
type Record struct {
	Link         string     `json:"link"`
	Position     int        `json:"position"`
	ParkedAt     any        `json:"parked_at"`
	Reason       string     `json:"reason"`
	Detail       string     `json:"detail"`
	Unrestorable string     `json:"cannot_replay,omitempty"`
	Exchange     string     `json:"exchange"`
	RoutingKey   string     `json:"routing_key"`
	Properties   properties `json:"properties"`
	Headers      any        `json:"headers"`
	Body         *string    `json:"body,omitempty"`
	BodyBase64   []byte     `json:"body_base64,omitempty"`   // in place of a body that is not UTF-8
	AMQP10       []byte     `json:"amqp10_base64,omitempty"` // all of a message that came over AMQP 1.0, of which the rest is a conversion
}

type properties struct {
	ContentType     string `json:"content_type,omitempty"`
	ContentEncoding string `json:"content_encoding,omitempty"`
	DeliveryMode    uint8  `json:"delivery_mode,omitempty"`
	Priority        uint8  `json:"priority,omitempty"`
	CorrelationID   string `json:"correlation_id,omitempty"`
	ReplyTo         string `json:"reply_to,omitempty"`
	Expiration      string `json:"expiration,omitempty"`
	MessageID       string `json:"message_id,omitempty"`
	Timestamp       any    `json:"timestamp,omitempty"`
	Type            string `json:"type,omitempty"`
	UserID          string `json:"user_id,omitempty"`
	AppID           string `json:"app_id,omitempty"`
}

// NewRecord returns the record of a link's message.
func NewRecord(m *parking.Message, link string) Record {
	r := Record{
		Link: link, Position: m.Position, ParkedAt: jsonValue(m.At), Reason: m.Reason, Detail: m.Detail,
		Exchange: m.Route.Exchange, RoutingKey: m.Route.Key, Headers: jsonValue(m.Headers), AMQP10: m.Encoded(),
		Properties: properties{
			ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, DeliveryMode: m.DeliveryMode, Priority: m.Priority,
			CorrelationID: m.CorrelationId, ReplyTo: m.ReplyTo, Expiration: m.Expiration, MessageID: m.MessageId,
			Timestamp: jsonValue(m.Timestamp), Type: m.Type, UserID: m.UserId, AppID: m.AppId,
		},
	}
	if m.Unrestorable != nil {
		r.Unrestorable = m.Unrestorable.Error()
	}
	if utf8.Valid(m.Body) {
		r.Body = new(string(m.Body))
	} else {
		r.BodyBase64 = m.Body
	}
	return r
}

// jsonValue turns into text what a message may hold and JSON may not: times past the year 9999, NaN and infinities.
func jsonValue(value any) any {
	switch v := value.(type) {
	case message.Table:
		table := make(map[string]any, len(v))
		for name, field := range v {
			table[name] = jsonValue(field)
		}
		return table
	case []any:
		array := make([]any, len(v))
		for i, element := range v {
			array[i] = jsonValue(element)
		}
		return array
	case time.Time:
		if v.IsZero() {
			return nil
		}
		return v.UTC().Format(time.RFC3339)
	case float32:
		return jsonValue(float64(v))
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v)
		}
	}
	return value
}
