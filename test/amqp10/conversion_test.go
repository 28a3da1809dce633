//go:build amqp10

package amqp10

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/proton"
	"github.com/wanbridge/wanbridge/internal/lab/seed"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
)

func TestConversionToAMQP091IsRabbitMQs(t *testing.T) {
	t.Parallel()
	v := euNode.VHost(t)
	v.Queue("q", lab.Classic)
	sent := proton.Generate(t, *firstSeed, *cases, true)
	proton.Queue(v, "q").Send(t, proton.Raw(sent)...)

	for n, delivery := range v.Take("q", len(sent)) {
		m, err := publish.NewEncoded(sent[n].Raw, "q", true)
		lab.Must(t, err)
		got, err := m.Publishing()
		lab.Must(t, err)
		want := publish.FromDelivery(&delivery)
		if m.Checksum() != amqp10.Checksum(&want) {
			t.Errorf("message %d: the broker's conversion changes the checksum, so its echo would pass for a new message", n)
		}
		wantValues(t, n, fieldsOf(got), fieldsOf(want))
	}
}

// fieldsOf returns each property and header with its type.
func fieldsOf(p amqp.Publishing) map[string]string {
	fields := map[string]string{}
	for name, value := range p.Headers {
		fields["header "+name] = typed(value)
	}
	p.Headers = nil
	for field, value := range reflect.ValueOf(p).Fields() {
		fields[field.Name] = typed(value.Interface())
	}
	return fields
}

func typed(value any) string {
	switch value := value.(type) {
	case amqp.Table:
		members := map[string]string{}
		for name, member := range value {
			members[name] = typed(member)
		}
		return fmt.Sprint(members)
	case []any:
		var members []string
		for _, member := range value {
			members = append(members, typed(member))
		}
		return fmt.Sprint(members)
	case string, []byte:
		return fmt.Sprintf("%T %q", value, value)
	}
	return fmt.Sprintf("%T %v", value, value)
}

func TestConversionFromAMQP091IsRabbitMQs(t *testing.T) {
	t.Parallel()
	v := euNode.VHost(t)
	v.Queue("q", lab.Classic)
	random := publishings{rand.New(seed.Noise(*firstSeed))}
	encoder := publish.NewEncoder(config.Link{TrustUserID: true}, publish.Options{KeepCC: true}, "")
	var (
		sent      []amqp.Publishing
		converted [][]byte
	)
	for n := range *cases {
		p := random.next()
		m := &publish.Message{Content: p, Origin: engine.Route{Key: "q"}}
		raw, err := encoder.Append(nil, engine.Outgoing{Message: m, Edit: &engine.Edit{}})
		lab.Must(t, err)
		if parsed, err := amqp10.Parse(raw); err != nil || parsed.Checksum() != m.Checksum() {
			t.Errorf("message %d: converting it changes its checksum (%v)", n, err)
		}
		sent, converted = append(sent, p), append(converted, raw)
	}
	v.Post("", "q", sent...)

	ours := proton.Read(t, converted...)
	for n, theirs := range proton.Queue(v, "q").Take(t, *cases) {
		wantValues(t, n, ours[n].Values, theirs.Values, "header.first-acquirer", "header.delivery-count")
	}
}

// A dead letter's history takes the broker's own form, which the broker can also convert back.
func TestDeadLetterConvertsAsInRabbitMQ(t *testing.T) {
	t.Parallel()
	v := euNode.VHost(t)
	v.Exchange("dead", "fanout")
	for _, queue := range []string{"as091", "as10", "back"} {
		v.Queue(queue, lab.Classic)
	}
	v.Bind("as091", "dead", "")
	v.Bind("as10", "dead", "")
	v.Queue("first", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "second"})
	v.Queue("second", amqp.Table{"x-dead-letter-exchange": "dead", "x-message-ttl": int64(0)})
	v.Post("", "first", amqp.Publishing{Expiration: "0"})

	original := publish.FromDelivery(&v.Take("as091", 1)[0])
	raw, err := amqp10.AppendPublishing(nil, &original, false)
	lab.Must(t, err)
	milliseconds := regexp.MustCompile(`timestamp \d+`) // which AMQP 0-9-1 does not have
	history := func(m []proton.Message) string {
		return milliseconds.ReplaceAllString(m[0].Values["annotations.x-opt-deaths"], "")
	}
	if got, want := history(proton.Read(t, raw)), history(proton.Queue(v, "as10").Take(t, 1)); got != want || !strings.Contains(got, "second") {
		t.Errorf("the history is\n%s\nwant\n%s", got, want)
	}
	proton.Queue(v, "back").Send(t, raw)
	if got, want := typed(v.Take("back", 1)[0].Headers["x-death"]), typed(original.Headers["x-death"]); got != want {
		t.Errorf("converted back, the history is\n%s\nwant\n%s", got, want)
	}
}

// publishings makes random AMQP 0-9-1 messages.
type publishings struct{ *rand.Rand }

func oneOf[T any](r publishings, choices ...T) T { return choices[r.IntN(len(choices))] }

func (r publishings) text() string {
	return oneOf(r, "", "", "plain", "a b/c+d%e:f@g&h=i$j~k", "é語", strings.Repeat("x", 255))
}

func (r publishings) id() string {
	return oneOf(r, r.text(), "17", "urn:uuid:550E8400-e29b-41d4-a716-446655440000", "550e8400-e29b-41d4-a716-446655440000", "urn:uuid:short")
}

func (r publishings) table(depth int) amqp.Table {
	table := amqp.Table{}
	for range r.IntN(6) {
		table[fmt.Sprint(oneOf(r, "h", "x-h", "X-h", "é"), r.IntN(100))] = r.field(depth)
	}
	return table
}

func (r publishings) field(depth int) any {
	if depth < 3 && r.IntN(4) == 0 {
		return oneOf[any](r, r.table(depth+1), []any{}, []any{r.field(depth + 1), r.field(depth + 1)})
	}
	n := int64(r.Uint64()) >> oneOf(r, 0, 32, 56, 63)
	return oneOf[any](r, nil, n < 0, int8(n), uint8(n), int16(n), uint16(n), int32(n), uint32(n), n, r.Float32(), r.Float64(), time.Unix(r.Int64N(1<<32), 0),
		r.text(), "\xff", "a\x00b", strings.Repeat("y", 4096), strings.Repeat("y", 4097), []byte{}, []byte("bytes"))
}

func (r publishings) next() amqp.Publishing {
	p := amqp.Publishing{
		Headers: r.table(0), ContentType: oneOf(r, "", "text/plain"), ContentEncoding: oneOf(r, "", "gzip"),
		DeliveryMode: oneOf[uint8](r, 0, 1, 2), Priority: oneOf[uint8](r, 0, 4, 255), Expiration: oneOf(r, "", "3600000", "4294967295"),
		MessageId: r.id(), CorrelationId: r.id(), ReplyTo: r.text(), Type: r.text(), AppId: r.text(), UserId: oneOf(r, "", lab.User),
		Timestamp: oneOf(r, time.Time{}, time.Unix(r.Int64N(1<<32), 0)), Body: []byte(strings.Repeat("b", oneOf(r, 0, 255, 256, 5000))),
	}
	switch r.IntN(10) {
	case 0:
		p.Headers["CC"] = []any{"another", "key"}
	case 1:
		p.Type, p.Body = "amqp-1.0", []byte("\x00\x53\x77\xa1\x05hello")
	case 2: // as RabbitMQ 3 keeps an AMQP 1.0 message
		p.UserId = ""
		p.Headers["x-amqp-1.0-properties"] = "\x00\x53\x73\xc0\x08\x04\x53\x07\x40\x40\xa1\x01s"
		p.Headers["x-amqp-1.0-app-properties"] = "\x00\x53\x74\xc1\x06\x02\xa1\x01k\x53\x01"
		p.Headers["x-amqp-1.0-footer"] = "\x00\x53\x78\xc1\x08\x02\xa3\x03x-f\x53\x01"
	}
	return p
}
