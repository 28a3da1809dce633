package amqp10

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab"
)

func unhex(spaced string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(spaced, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func mustParse(t *testing.T, raw []byte) *Message {
	t.Helper()
	m, err := Parse(raw)
	if err != nil {
		t.Fatalf("%x: %v", raw, err)
	}
	return &m
}

// withHeader is a message whose one application property, "h", has an encoded value.
func withHeader(encoded []byte) []byte {
	members := append(unhex("00000002 a10168"), encoded...)
	n := len(members)
	return append(append(unhex("005374 d1"), byte(n>>24), byte(n>>16), byte(n>>8), byte(n)), members...)
}

var malformed = map[string]string{
	"nothing":             "",
	"text":                "7b7d",
	"a cut body":          "005375 a005 61",
	"a cut size":          "005375 b000",
	"bytes after it":      "005375 a000 00",
	"an unknown section":  "005379 40",
	"a repeated section":  "005372 c10100 005372 c10100",
	"a list for a map":    "005372 45",
	"a map for a list":    "005373 c10100",
	"text for data":       "005375 a100",
	"a key with no value": "005372 c1 02 01 40",
	"a wrong count":       "005372 c1 03 04 4040",
	"no such code":        "005377 3f",
}

func TestMalformedMessagesAreRefused(t *testing.T) {
	for name, raw := range malformed {
		if _, err := Parse(unhex(raw)); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestValuesTakeTheirAMQP091Form(t *testing.T) {
	for encoded, want := range map[string]any{
		"41": true, "5600": false, "5601": true, "50ff": uint8(255), "51ff": int8(-1), "60ffff": uint16(65535), "61ffff": int16(-1),
		"43": uint32(0), "52ff": uint32(255), "54ff": int32(-1), "71fffffffe": int32(-2), "44": int64(0), "53ff": int64(255), "55ff": int64(-1),
		"723fc00000": float32(1.5), "823ff8000000000000": 1.5, "8300000000000007d0": time.Unix(2, 0),
		"a00161": "a", "b100000001 61": "a", "a30161": "a",
		"45":                       []any{},
		"c0 08 02 7300000061 5001": []any{uint8(1)}, // a char has no such form
		"e0 04 02 54 01ff":         []any{int32(1), int32(-1)},
		"e0 02 02 41":              []any{true, true},
		"c1 06 02 a3016b 5001":     amqp.Table{"k": uint8(1)},
		"f0 00000005 ffffffff 40":  nil, // four billion nulls
		"00 5301 41":               nil,
	} {
		if got := mustParse(t, withHeader(unhex(encoded))).Header("h"); !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %#v, want %#v", encoded, got, want)
		}
	}
}

func TestNestingCannotExhaustTheStack(t *testing.T) {
	const depth = 1 << 20
	mustParse(t, withHeader(append(make([]byte, depth), bytes.Repeat([]byte{codeNull}, depth+1)...)))

	var lists []byte
	for size := 9*1000 - 4; size > 0; size -= 9 {
		lists = append(lists, codeList32, 0, 0, byte(size>>8), byte(size), 0, 0, 0, 1)
	}
	levels := 0
	for list, _ := mustParse(t, withHeader(append(lists, codeNull))).Header("h").([]any); len(list) > 0; levels++ {
		list, _ = list[0].([]any)
	}
	if levels != maxDepth-1 {
		t.Errorf("%d levels were converted", levels)
	}
}

func TestMessagesOfOldBrokersKeepTheirProperties(t *testing.T) {
	raw, err := (&streamamqp.Message{
		Annotations:           streamamqp.Annotations{"x-basic-priority": uint8(3), "x-basic-delivery-mode": uint8(2), "x-basic-expiration": "50"},
		ApplicationProperties: map[string]any{"x-basic-type": "t", "x-basic-app-id": "a", "x-own": "kept"},
		Data:                  [][]byte{[]byte("body")},
	}).MarshalBinary()
	lab.Must(t, err)
	want := amqp.Publishing{Headers: amqp.Table{"x-own": "kept"}, Priority: 3, DeliveryMode: 2, Expiration: "50", Type: "t", AppId: "a", Body: []byte("body")}
	if got := mustParse(t, raw).Publishing(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v", got)
	}
}

func TestDeadLettersKeepTheirHistory(t *testing.T) {
	when := time.Unix(1000, 0)
	raw, err := (&streamamqp.Message{Annotations: streamamqp.Annotations{"x-opt-deaths": []any{
		map[string]any{"queue": "q", "count": uint64(2), "first-time": when, "last-time": when.Add(time.Hour), "ttl": uint32(5)},
	}}}).MarshalBinary()
	lab.Must(t, err)
	want := amqp.Table{"x-death": []any{amqp.Table{"queue": "q", "count": int64(2), "time": when, "original-expiration": "5"}}}
	if got := mustParse(t, raw).Publishing().Headers; !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v", got)
	}
}

func TestPatchIsReadByTheClientLibrary(t *testing.T) {
	raw, err := (&streamamqp.Message{
		Properties:            &streamamqp.MessageProperties{Subject: "kept", MessageID: "old"},
		ApplicationProperties: map[string]any{"x-hops": "as an old broker stores it", "gone": true, "kept": int16(1)},
		Data:                  [][]byte{[]byte("body")},
	}).MarshalBinary()
	lab.Must(t, err)
	var patch Patch
	lab.Must(t, patch.SetHeader("x-hops", "first"))
	lab.Must(t, patch.SetHeader("x-hops", "second"))
	lab.Must(t, patch.SetHeader("gone", nil))
	lab.Must(t, patch.SetHeader("added", "\xff"))
	lab.Must(t, patch.SetHeader("table", amqp.Table{}))
	lab.Must(t, patch.SetProperties(config.Properties{MessageID: new("new"), Expiration: new("50")}, "4.2.5"))

	patched := patch.Append(nil, mustParse(t, raw))
	var got streamamqp.Message
	lab.Must(t, got.UnmarshalBinary(patched))
	if bytes.Contains(patched, []byte("first")) || !reflect.DeepEqual(got.Annotations, streamamqp.Annotations{"x-hops": "second"}) ||
		!reflect.DeepEqual(got.ApplicationProperties, map[string]any{"kept": int16(1), "added": []byte{0xff}}) ||
		got.Properties.MessageID != "new" || got.Properties.Subject != "kept" || got.Header.TTL != 50*time.Millisecond || string(got.GetData()) != "body" {
		t.Errorf("got %+v with %+v", got, got.Properties)
	}
}

func FuzzPatchChangesOnlyWhatItNames(f *testing.F) {
	for _, raw := range malformed {
		f.Add(unhex(raw))
	}
	f.Add(unhex("005370 c0 04 02 41 5009 005372 c1 0b 02 a306782d686f7073 41 005373 45 005374 40 005375 a00161 005375 a00162 005378 c10100"))
	f.Add(append(withHeader(unhex("e0 06 02 c1 0100 0100")), unhex("00 a311 616d71703a616d71702d76616c75653a2a 40")...))
	f.Fuzz(func(t *testing.T, raw []byte) {
		original := bytes.Clone(raw)
		m, err := Parse(raw)
		if err != nil {
			return
		}
		var patch Patch
		if same := patch.Append(nil, &m); !bytes.Equal(same, original) {
			t.Fatalf("an empty patch made %x", same)
		}
		lab.Must(t, patch.SetHeader("x-hops", "here"))
		patched := mustParse(t, patch.Append(nil, &m))
		if hops := patched.Header("x-hops"); hops != "here" {
			t.Fatalf("the header is %#v", hops)
		}
		if !reflect.DeepEqual(bare(&m), bare(patched)) {
			t.Fatalf("other sections changed: %x", patched.raw)
		}
		lab.Must(t, m.Publishing().Headers.Validate())
		if !bytes.Equal(raw, original) {
			t.Fatal("reading the message changed it")
		}
	})
}

// bare returns the sections that a patch of headers leaves alone.
func bare(m *Message) (sections [][]byte) {
	for s := range m.sections {
		if s.kind != annotations && s.kind != applicationProperties {
			sections = append(sections, s.raw)
		}
	}
	return sections
}
