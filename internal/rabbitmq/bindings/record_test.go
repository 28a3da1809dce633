package bindings

import (
	"bytes"
	"compress/gzip"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// firstRecord is the first format, which every later release must read.
const firstRecord = `[{"exchange":"events","key":"a.#","arguments":"AAAAAwFuVg=="}]`

func zip(text string) []byte {
	var body bytes.Buffer
	w := gzip.NewWriter(&body)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return body.Bytes()
}

func TestRecordFormat(t *testing.T) {
	want := []amqp091.Binding{amqp091.NewBinding("events", "a.#", amqp.Table{"n": nil})}
	if got, err := decodeRecord("wanbridge.bindings.v1", zip(firstRecord)); !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := decodeRecord("wanbridge.bindings.v2", zip(firstRecord)); err == nil {
		t.Error("a later format was read as this one")
	}
	if _, err := decodeRecord(recordType, zip(`[{"arguments":"AAAA"}]`)); err == nil {
		t.Error("arguments that are cut short were accepted")
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(firstRecord)
	f.Fuzz(func(t *testing.T, text string) {
		read, err := decodeRecord(recordType, zip(text))
		if err != nil {
			return
		}
		body, _ := encodeRecord(read)
		if again, err := decodeRecord(recordType, body); err != nil || !slices.Equal(again, read) {
			t.Errorf("%q came back as %q, %v", read, again, err)
		}
	})
}
