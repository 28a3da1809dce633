package test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/streams"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
	"github.com/wanbridge/wanbridge/loopguard"
)

func streamHex(t *testing.T, spaced string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(spaced, " ", ""))
	lab.Must(t, err)
	return b
}

// streamDial opens a connection that shows chunks as they are stored, which the client library cannot.
func streamDial(t *testing.T, v *lab.VHost) *streamwire.Conn {
	cluster := config.Cluster{Stream: config.Service{Addresses: []config.Address{{HostPort: v.Node.Stream}}}}
	socket, err := dial.New(nil).Dial(t.Context(), cluster, dial.Stream, 0)
	lab.Must(t, err)
	conn, err := streamwire.Open(t.Context(), socket, streamwire.Options{
		VHost: v.Name, Username: lab.User, Password: config.NewSecret(lab.Password), Heartbeat: time.Minute, MaxChunk: 1 << 24,
	})
	lab.Must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// streamStored returns the bytes of a stream's first messages.
func streamStored(t *testing.T, v *lab.VHost, name string, count int) (stored [][]byte) {
	conn := streamDial(t, v)
	for next := uint64(0); len(stored) < count; {
		chunk, found, err := conn.Peek(t.Context(), name, streamwire.AtOffset(next))
		if !found {
			t.Fatalf("%s holds %d messages, want %d (%v)", name, len(stored), count, err)
		}
		for record := range chunk.Records(next, 1<<24) {
			stored = append(stored, record.Data)
		}
		next = chunk.End
	}
	return stored
}

// streamRead reads a stream's first messages over AMQP 0-9-1, as the broker converts them.
func streamRead(t *testing.T, v *lab.VHost, name string, count int) (read []amqp.Delivery) {
	ch := v.Channel()
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	lab.Must(t, ch.Qos(count, 0, false))
	deliveries, err := ch.Consume(name, "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
	lab.Must(t, err)
	for range count {
		select {
		case d, open := <-deliveries:
			if !open {
				t.Fatalf("read %s: %v", name, <-closed)
			}
			read = append(read, d)
		case <-time.After(lab.Patience):
			t.Fatalf("%s holds %d messages, want %d", name, len(read), count)
		}
	}
	return read
}

// streamContent is what a publisher put into a message.
func streamContent(d amqp.Delivery) amqp.Publishing {
	headers := amqp.Table{}
	for name, value := range d.Headers {
		if name != "x-stream-offset" && name != loopguard.Header {
			headers[name] = value
		}
	}
	return amqp.Publishing{
		Headers: headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration,
		MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}
}

func TestStreamKeepsEveryAMQP10SectionByteForByte(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	// Each is the sections before the message annotations, those annotations' members, and the sections after.
	messages := [][3]string{
		{"", "", "005375 a000"}, // an empty body
		{"", "", "005375 a00161 005375 a00162 005378 c1 06 02 a30166 5407"}, // two data sections and a footer
		{"", "", "005377 40"},                         // a null value
		{"", "", "005376 c0 04 02 41 5005 005376 45"}, // sequences
		{"", "", "005374 c1 11 04 a10163 730001f600 a10164 7422500001 005375 a00161"},              // a char and a decimal32
		{"", "", "005373 c0 13 0a 404040404040404040 837fffffffffff0000 005377 a3 03 73796d"},      // a time past 2262, and a symbol
		{"005370 c0 04 02 41 5009 005371 c1 01 00", "5307 e0 06 02 c1 0100 0100", "005375 a00161"}, // a ulong key, and an array of maps
	}
	var posted []message.StreamMessage
	for _, m := range messages {
		annotations := ""
		if members := len(streamHex(t, m[1])); members > 0 {
			annotations = fmt.Sprintf("005372 c1 %02x 02 %s", members+1, m[1])
		}
		posted = append(posted, streams.Raw(streamHex(t, m[0]+annotations+m[2])))
	}
	s.atEU.Post("audit", nil, posted...)
	streamWaitForwarded(sidecar.Start(t, s.mirror("", "", "")), "audit", int64(len(messages)))

	for i, stored := range streamStored(t, s.us, "audit", len(messages)) {
		m := messages[i]
		rest, before := bytes.CutPrefix(stored, streamHex(t, m[0]+"005372 d1"))
		annotations, after := bytes.CutSuffix(rest, streamHex(t, m[2]))
		if !before || !after || !bytes.HasPrefix(annotations[8:], streamHex(t, m[1])) || !bytes.Contains(annotations, []byte(loopguard.Header)) {
			t.Errorf("message %d is stored as %x", i, stored)
		}
	}
}

// Both copies are compared with the broker's own conversion of the source.
func TestStreamMessagesReadAlikeOverAMQP091AtEveryDestination(t *testing.T) {
	t.Parallel()
	s, when := newStreamSites(t), time.Unix(1_700_000_000, 0)
	s.eu.Post("", "audit", amqp.Publishing{
		Headers: amqp.Table{
			"bool": true, "int8": int8(-8), "uint8": uint8(8), "int16": int16(-16), "uint16": uint16(16), "int32": int32(-32), "uint32": uint32(32),
			"int64": int64(-1 << 40), "small": int64(-1), "float32": float32(1.5), "float64": 2.5, "text": "é", "time": when, "void": nil,
			"x-list": []any{int32(1), "two", amqp.Table{"three": []any{}}}, "x-table": amqp.Table{"nested": true},
		},
		ContentType: "text/plain", ContentEncoding: "identity", DeliveryMode: amqp.Persistent, Priority: 3, CorrelationId: "urn:uuid:550e8400-e29b-41d4-a716-446655440000",
		ReplyTo: "replies/é", Expiration: "600000", MessageId: "m-1", Timestamp: when, Type: "created", AppId: "shop", Body: []byte("from 0-9-1"),
	}, amqp.Publishing{DeliveryMode: amqp.Transient})
	rich := streamamqp.NewMessage([]byte("from a stream client"))
	rich.Properties = &streamamqp.MessageProperties{MessageID: uint64(7), CorrelationID: []byte{1, 2}, Subject: "lost", GroupID: "group", CreationTime: when}
	rich.ApplicationProperties = map[string]any{"ulong": uint64(9), "text": "t"}
	rich.Annotations = streamamqp.Annotations{"x-array": []int32{1, 1000}, "x-strings": []string{"a"}}
	count := 2
	if s.since(t, 4, 0) { // an older broker cannot convert these, or does so differently
		s.eu.Post("", "audit", amqp.Publishing{Headers: amqp.Table{"bytes": []byte{0xff, 0}}})
		s.atEU.Post("audit", nil, rich, streams.Raw(streamHex(t, "005377 a10176")), streams.Raw(streamHex(t, "005375 a00161 005375 a00162")))
		count += 4
	}

	car := sidecar.Start(t, s.file(
		"name: audit, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}",
		"name: queue, from: {cluster: eu, stream: audit}, to: {cluster: us, queue: in}"))
	streamWaitForwarded(car, "audit", int64(count))
	mirrored, queued := streamRead(t, s.us, "audit", count), s.us.Take("in", count)
	for i, d := range streamRead(t, s.eu, "audit", count) {
		want := streamContent(d)
		if got := streamContent(mirrored[i]); !reflect.DeepEqual(got, want) {
			t.Errorf("message %d in the stream:\n got %#v\nwant %#v", i, got, want)
		}
		if i >= count-3 && count > 2 { // a stream client's, which do not say whether they are durable
			want.DeliveryMode = amqp.Persistent
		}
		if got := streamContent(queued[i]); !reflect.DeepEqual(got, want) {
			t.Errorf("message %d in the queue:\n got %#v\nwant %#v", i, got, want)
		}
	}
}

func TestStreamLinkSetsHeadersAndProperties(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	s.eu.Post("", "audit", amqp.Publishing{Headers: amqp.Table{"site": "?", "secret": "s", "kept": true}, MessageId: "m-1", Body: []byte("a")})
	s.atEU.Post("audit", nil, streams.Raw(streamHex(t, "005375 a00161")))
	car := sidecar.Start(t, s.mirror("", "", "set_headers: {site: eu, secret: null, x-trace: {depth: 1}}, "+
		"set_properties: {content_type: text/plain, delivery_mode: 2, priority: 7, reply_to: a/b, type: audit, app_id: bridge}"))
	streamWaitForwarded(car, "audit", 2)
	for i, d := range streamRead(t, s.us, "audit", 2) {
		want := amqp.Publishing{
			Headers:     amqp.Table{"site": "eu", "x-trace": amqp.Table{"depth": int64(1)}},
			ContentType: "text/plain", DeliveryMode: 2, Priority: 7, ReplyTo: "a/b", Type: "audit", AppId: "bridge", Body: []byte("a"),
		}
		if !s.since(t, 3, 13) {
			delete(want.Headers, "x-trace") // such a broker hides annotations
		}
		if i == 0 {
			want.Headers["kept"], want.MessageId = true, "m-1"
		}
		if got := streamContent(d); !reflect.DeepEqual(got, want) {
			t.Errorf("message %d:\n got %#v\nwant %#v", i, got, want)
		}
	}
}

func TestStreamOpensCompressedBatches(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	var codec stream.Compression
	for _, compression := range []stream.Compression{codec.None(), codec.Gzip(), codec.Snappy(), codec.Lz4(), codec.Zstd()} {
		var batch []message.StreamMessage
		for range 50 {
			n, body := ledger.Next(200)
			ledger.Confirmed(n)
			batch = append(batch, streamamqp.NewMessage(body))
		}
		s.atEU.Post("audit", stream.NewProducerOptions().SetSubEntrySize(20).SetCompression(compression), batch...)
	}
	car := sidecar.Start(t, s.file(
		"name: audit, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}",
		"name: inside, from: {cluster: eu, stream: audit, start: 57}, to: {cluster: us, stream: inside}"))
	s.wantCopied(t, car, ledger)
	if n, _ := ledger.Number(s.atUS.Take("inside", nil, 1)[0].GetData()); n != 57 {
		t.Errorf("a start inside a batch began with message %d", n)
	}
}

func TestStreamParksWhatItCannotReadOrPublish(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	unreadable := [][]byte{[]byte(`{"json": true}`), streamHex(t, "005375 a0ff 6375742073686f7274")}
	s.atEU.Send(ledger, "audit", 10, 0)
	s.atEU.Post("audit", nil, streams.Raw(unreadable[0]), streams.Raw(unreadable[1]))
	s.eu.Publish(ledger, lab.Traffic{Key: "audit", Count: 1, Size: 1000 << 10})
	oversized := bytes.Repeat([]byte("x"), 2<<20)
	s.eu.Post("", "audit", amqp.Publishing{Body: oversized})
	s.atEU.Send(ledger, "audit", 10, 0)
	car := sidecar.Start(t, s.mirror("", "", ""))
	s.wantCopied(t, car, ledger)

	for i, parked := range s.eu.Take("wanbridge.audit.parked", 3) {
		want, detail := append(unreadable, oversized)[i], []string{"offset 10", "offset 11", "stream.frame_max"}[i]
		if !bytes.Equal(parked.Body, want) || !strings.Contains(fmt.Sprint(parked.Headers), detail) {
			t.Errorf("parked %.40q with %v, want %.40q with %q", parked.Body, parked.Headers, want, detail)
		}
	}
}

func TestFilteringConsumersFindTheirMessagesInTheCopy(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	s.atEU.Create("native")
	car := sidecar.Start(t, s.file(
		"name: audit, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}",
		"name: native, from: {cluster: eu, stream: native}, to: {cluster: us, stream: native, filter_value: region}"))
	if !s.since(t, 3, 13) { // there is no filtering, and a filter value must do no harm
		s.eu.Post("", "audit", amqp.Publishing{Headers: amqp.Table{"x-stream-filter-value": "north"}})
		streamWaitForwarded(car, "audit", 1)
		return
	}
	byRegion := stream.NewProducerFilter(func(m message.StreamMessage) string { return m.GetApplicationProperties()["region"].(string) })
	// One at a time, so that each is a chunk of its own: a broker filters whole chunks.
	for i, region := range []string{"north", "south", "north", "south"} {
		body := []byte(fmt.Sprint(region, i))
		s.eu.Post("", "audit", amqp.Publishing{Headers: amqp.Table{"x-stream-filter-value": region}, Body: body})
		m := streamamqp.NewMessage(body)
		m.ApplicationProperties = map[string]any{"region": region}
		s.atEU.Post("native", stream.NewProducerOptions().SetFilter(byRegion), m)
		streamWaitForwarded(car, "audit", int64(i+1))
		streamWaitForwarded(car, "native", int64(i+1))
	}
	for _, name := range []string{"audit", "native"} {
		south := stream.NewConsumerFilter([]string{"south"}, false, func(*streamamqp.Message) bool { return true })
		var got []string
		for _, m := range s.atUS.Take(name, stream.NewConsumerOptions().SetOffset(stream.OffsetSpecification{}.First()).SetFilter(south), 2) {
			got = append(got, string(m.GetData()))
		}
		if !slices.Equal(got, []string{"south1", "south3"}) {
			t.Errorf("a consumer of south in %s got %v", name, got)
		}
	}
}
