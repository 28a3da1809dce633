package filter

import (
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/message"
)

var order = message.Publishing{
	ContentType: "application/json", ContentEncoding: "gzip", DeliveryMode: 2, Priority: 7, CorrelationId: "c",
	ReplyTo: "r", Expiration: "9", MessageId: "m", Type: "t", UserId: "u", AppId: "a",
	Timestamp: time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC),
	Headers: message.Table{
		"region": "eu", "tiny": int8(3), "amount": int64(1200), "rate": float32(0.5), "urgent": true,
		"x-death": []any{message.Table{"routing-keys": []any{"a", "b"}}},
	},
}

func TestMatchSeesRoutingPropertiesAndHeaders(t *testing.T) {
	for source, want := range map[string]bool{
		`exchange == "orders" && routing_key startsWith "order."`:                                    true,
		`routing_key matches "^invoice"`:                                                             false,
		`properties.content_type + properties.content_encoding == "application/jsongzip"`:            true,
		`properties.delivery_mode == 2 && properties.priority in 5..9`:                               true,
		`properties.correlation_id + properties.reply_to + properties.expiration == "cr9"`:           true,
		`properties.message_id + properties.type + properties.user_id + properties.app_id == "mtua"`: true,
		`properties.timestamp > date("2026-01-01")`:                                                  true,
		`headers.region in ["eu", "uk"]`:                                                             true,
		`headers.tiny == 3 && headers.amount > 1000 && headers.rate < 1`:                             true,
		`headers.tiny in [1, 2, 3] && headers.amount in [1200]`:                                      true,
		`headers.urgent`:            true,
		`headers.absent`:            false,
		`headers.absent == "x"`:     false,
		`(headers.absent ?? 0) < 1`: true,
		`"region" in headers`:       true,
		`any(headers["x-death"], any(#["routing-keys"], # == "b"))`: true,
	} {
		f, err := Compile(source)
		if err != nil {
			t.Errorf("%s: %v", source, err)
			continue
		}
		if got, err := f.Match("orders", "order.created", order); got != want || err != nil {
			t.Errorf("%s = %v, %v; want %v", source, got, err, want)
		}
	}
}

func TestCompileRefusesInOneLine(t *testing.T) {
	for source, want := range map[string]string{
		``:                                      "unexpected token",
		`routing_key ==`:                        "unexpected token",
		`routingkey == "a"`:                     "unknown name routingkey",
		`properties.colour == "a"`:              "no field colour",
		`properties.priority == "high"`:         "mismatched types",
		`routing_key`:                           "expected bool",
		`routing_key matches "("`:               "missing closing )",
		`reduce(1..99, #acc + #acc, "x") == ""`: "",
		strings.Repeat("all(1..9, ", 200) + "true" + strings.Repeat(")", 200): "more than 2 loops",
		strings.Repeat("true && ", maxLength) + "true":                        "longer than",
	} {
		_, err := Compile(source)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.40s: got %v, want one line with %q", source, err, want)
		}
	}
}

func TestMatchFailsRatherThanGuesses(t *testing.T) {
	for _, source := range []string{
		`headers.absent > 5`, `headers.region > 5`, `headers.region`, `len(1..headers.amount * 1000) > 0`,
	} {
		f, err := Compile(source)
		if err != nil {
			t.Fatalf("%s: %v", source, err)
		}
		if got, err := f.Match("", "", order); err == nil {
			t.Errorf("%s = %v, want an error", source, got)
		}
	}
}
