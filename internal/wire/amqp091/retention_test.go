package amqp091

import (
	"maps"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func TestRetentionIsNeverShorterThanTheFileSays(t *testing.T) {
	for retention, want := range map[config.Retention]amqp.Table{
		{}:                                {},
		{MaxAge: 400 * time.Millisecond}:  {"x-max-age": "1s"},
		{MaxAge: 1400 * time.Millisecond}: {"x-max-age": "2s"},
		{MaxAge: time.Hour, MaxBytes: 2, MaxSegmentBytes: 1}: {"x-max-age": "3600s", "x-max-length-bytes": int64(2), "x-stream-max-segment-size-bytes": int64(1)},
	} {
		if got := RetentionArguments(retention); !maps.Equal(got, want) {
			t.Errorf("%+v: got %v, want %v", retention, got, want)
		}
	}
}
