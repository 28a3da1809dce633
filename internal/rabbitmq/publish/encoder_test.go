package publish

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	"github.com/wanbridge/wanbridge/loopguard"
)

// bareMessage has what no conversion keeps: a UUID as its id, a subject, a char, a decimal and a symbol, two
// sequences as its body, and a footer.
const bareMessage = "005373 c017 04 98000102030405060708090a0b0c0d0e0f 40 40 a10173" +
	"005374 c117 06 a10163 7300000061 a10164 7422500001 a10173 a30179" +
	"005376 c003 01 5301 005376 45 005378 c106 02 a30166 5001"

func encodedFrom(t *testing.T, spaced string) *Encoded {
	t.Helper()
	raw, err := hex.DecodeString(strings.ReplaceAll(spaced, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	m, err := NewEncoded(raw, "in", false)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func encodeFor(t *testing.T, link config.Link, broker wire.Version, o engine.Outgoing) *Encoded {
	t.Helper()
	if o.Edit == nil {
		o.Edit = &engine.Edit{}
	}
	raw, err := NewEncoder(link, Options{}, broker).Append(nil, o)
	if err != nil {
		t.Fatal(err)
	}
	return encodedFrom(t, hex.EncodeToString(raw))
}

func TestMarksLeaveTheBareMessageByteForByte(t *testing.T) {
	m := encodedFrom(t, "005370 c00c 05 41 5007 700000ea60 41 5203  005371 c115 02 a310"+hex.EncodeToString([]byte("x-opt-lock-token"))+"a000"+bareMessage)
	edit := &engine.Edit{Headers: []engine.Header{{Name: loopguard.Header, Value: "a,b"}}, Checksum: true}
	got := encodeFor(t, config.Link{}, "", engine.Outgoing{Message: m, Edit: edit, Resent: true, TTL: time.Second})

	if !bytes.HasSuffix(got.raw, encodedFrom(t, bareMessage).raw) || bytes.Contains(got.raw, []byte("lock-token")) {
		t.Errorf("sent %x", got.raw)
	}
	p, _ := got.Publishing()
	if p.Headers[loopguard.Header] != loopguard.WithChecksum("a,b", m.Checksum()) || p.Headers[ResentHeader] != true ||
		p.Expiration != "1000" || p.Priority != 7 || p.DeliveryMode != amqp.Persistent {
		t.Errorf("sent %+v", p)
	}
	if count, first := got.Deliveries(); count != 0 || first {
		t.Errorf("the source's account of its delivery crossed: %d, %v", count, first)
	}
}

// Each link makes the same of a message, whichever protocol its destination speaks.
func TestEncoderEditsAsTheAMQP091DestinationDoes(t *testing.T) {
	full := amqp.Publishing{
		Headers:     amqp.Table{"CC": []any{"other"}, "plain": int16(1), "x-own": amqp.Table{"k": "v"}, "x-delivery-count": int64(2), "gone": true},
		ContentType: "text/plain", ContentEncoding: "gzip", DeliveryMode: 2, Priority: 3, CorrelationId: "c", ReplyTo: "a b/c+d", Expiration: "60000",
		MessageId: "urn:uuid:00010203-0405-0607-0809-0a0b0c0d0e0f", Timestamp: time.Unix(1000, 0), Type: "t", UserId: "alice", AppId: "app", Body: []byte("body"),
	}
	hop := engine.Header{Name: loopguard.Header, Value: "a,b"}
	for name, edit := range map[string]*engine.Edit{
		"none":       {},
		"a hop":      {Headers: []engine.Header{hop}, Checksum: true, Resent: true},
		"no hops":    {Headers: []engine.Header{{Name: loopguard.Header}}},
		"headers":    {Headers: []engine.Header{{Name: "gone"}, {Name: "plain", Value: "new"}, {Name: "CC", Value: []any{"set"}}, hop}},
		"properties": {Headers: []engine.Header{hop}, Properties: &config.Properties{MessageID: new("id"), UserID: new("bob"), ReplyTo: new("r"), Type: new("u")}},
	} {
		for _, link := range []config.Link{{}, {TrustUserID: true}} {
			o := engine.Outgoing{Message: &Message{Content: full}, Edit: edit}
			var want composed
			if err := newForwardComposer(link, Options{}).compose(&want, o, 0); err != nil {
				t.Fatal(err)
			}
			if got, _ := encodeFor(t, link, "4.2.5", o).Publishing(); !reflect.DeepEqual(got, want.Publishing) {
				t.Errorf("%s, trust %v:\n got %+v\nwant %+v", name, link.TrustUserID, got, want.Publishing)
			}
		}
	}
}

func TestEncoderRefusesWhatHasNoAMQP10Form(t *testing.T) {
	for want, p := range map[string]amqp.Publishing{
		`header "price": it holds a decimal`: {Headers: amqp.Table{"price": amqp.Decimal{Scale: 2, Value: 1}}},
		"its body is not an AMQP 1.0 body":   {Type: "amqp-1.0", Body: []byte("{}")},
	} {
		_, err := NewEncoder(config.Link{}, Options{}, "").Append(nil, engine.Outgoing{Message: &Message{Content: p}, Edit: &engine.Edit{}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestPublisherCannotClaimAUserIDOrARoute(t *testing.T) {
	claimed := encodedFrom(t, "005373 c00c 02 a1026964 a00561646d696e")
	m := &Message{Content: amqp.Publishing{Headers: amqp.Table{"x-amqp-1.0-properties": claimed.raw}}}
	if p, _ := encodeFor(t, config.Link{}, "", engine.Outgoing{Message: m}).Publishing(); p.MessageId != "id" || p.UserId != "" || p.Headers[engine.UserIDHeader] != nil {
		t.Errorf("sent %+v", p)
	}

	raw, _ := amqp10.AppendPublishing(nil, &amqp.Publishing{Headers: amqp.Table{"x-exchange": "e", "x-routing-key": "k", "BCC": "q"}}, false)
	for fromRabbitMQ, want := range map[bool]engine.Route{true: {Exchange: "e", Key: "k"}, false: {Key: "in"}} {
		m, _ := NewEncoded(raw, "in", fromRabbitMQ)
		if p, _ := m.Publishing(); m.Route() != want || len(p.Headers) > 0 {
			t.Errorf("the route is %v and the headers are %v", m.Route(), p.Headers)
		}
	}
}

func TestRabbitMQGetsABodyAndNoNullAnnotation(t *testing.T) {
	m := encodedFrom(t, "005372 c107 02 a303782d61 40 005373 45 005378 c10100")
	for broker, want := range map[wire.Version]*Encoded{"": m, "4.2.5": encodedFrom(t, "005372 d1 00000004 00000000 005373 45 005375 a000 005378 c10100")} {
		if got := encodeFor(t, config.Link{}, broker, engine.Outgoing{Message: m}); !bytes.Equal(got.raw, want.raw) {
			t.Errorf("%q got %x", broker, got.raw)
		}
	}
}

func TestFederationHopsHaveStringKeysAtOtherBrokers(t *testing.T) {
	hops := []any{amqp.Table{"vhost": "v"}}
	o := engine.Outgoing{Message: &Message{}, Edit: &engine.Edit{Headers: []engine.Header{{Name: receivedFromHeader, Value: hops}}}}
	for broker, key := range map[wire.Version]string{"": "\xa1\x05vhost", "4.2.5": "\xa3\x05vhost"} {
		if got := encodeFor(t, config.Link{}, broker, o); !bytes.Contains(got.raw, []byte(key)) || !reflect.DeepEqual(got.Header(receivedFromHeader), hops) {
			t.Errorf("%q got %q", broker, got.raw)
		}
	}
}

func TestAMQP10MessageIsParkedWhole(t *testing.T) {
	unreadable, err := NewEncoded([]byte("{}"), "in", false)
	if err == nil {
		t.Error("text passed for a message")
	}
	for _, m := range []*Encoded{encodedFrom(t, "005370 c005 03 42 40 5205"+bareMessage), unreadable} {
		var d composed
		if err := (parkComposer{"parked"}).compose(&d, engine.Outgoing{Message: m, Edit: &engine.Edit{}}, 4096); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(d.Body, m.raw) || d.DeliveryMode != amqp.Persistent || d.Expiration != "" || d.Headers[ParkedFormatHeader] != ParkedEncodedFormat {
			t.Errorf("parked %+v", d)
		}
	}
}

func TestMessageFromServiceBusIsPersistentUnlessItSaysOtherwise(t *testing.T) {
	stored := "005372 c11a 02 a315" + hex.EncodeToString([]byte(amqp10.SequenceAnnotation)) + "5501" + bareMessage
	for raw, want := range map[string]uint8{stored: amqp.Persistent, "005370 c002 01 42" + stored: 0, bareMessage: 0} {
		m := encodedFrom(t, raw)
		converted, _ := m.Publishing()
		durable, _ := encodeFor(t, config.Link{}, "4.2.5", engine.Outgoing{Message: m}).content.Durable()
		if converted.DeliveryMode != want || durable != (want == amqp.Persistent) {
			t.Errorf("%.20s has delivery mode %d and durable %t, want %d", raw, converted.DeliveryMode, durable, want)
		}
	}
}
