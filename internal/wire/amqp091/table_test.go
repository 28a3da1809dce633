package amqp091

import (
	"maps"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
)

var tableOfEveryType = amqp.Table{
	"S": "text", "x": []byte{0, 1}, "t": true, "b": int8(-1), "B": uint8(200), "s": int16(-2), "u": uint16(60000),
	"I": int32(-3), "i": uint32(1 << 31), "l": int64(-4), "f": float32(1.5), "d": 2.5, "D": amqp.Decimal{Scale: 2, Value: -5},
	"T": time.Unix(1700000000, 0), "V": nil, "A": []any{"one", []any{}, amqp.Table{"": int32(1)}}, "F": amqp.Table{},
}

func TestParseTableKeepsValuesAndTypes(t *testing.T) {
	got, err := ParseTable(AppendTable(nil, tableOfEveryType))
	if err != nil || !reflect.DeepEqual(got, tableOfEveryType) {
		t.Errorf("got %#v, %v", got, err)
	}
}

func TestTableSizeIsTheLengthOfTheEncoding(t *testing.T) {
	if got, want := TableSize(tableOfEveryType), len(AppendTable(nil, tableOfEveryType)); got != want {
		t.Errorf("got %d, want %d", got, want)
	}
}

func FuzzParseTable(f *testing.F) {
	f.Add(AppendTable(nil, tableOfEveryType))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		table, err := ParseTable(encoded)
		if err != nil {
			return
		}
		if again, err := ParseTable(AppendTable(nil, table)); err != nil || len(again) != len(table) {
			t.Errorf("%v came back as %v, %v", table, again, err)
		}
	})
}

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
