package amqp10

import (
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestPublishingSurvivesBothConversions(t *testing.T) {
	death := amqp.Table{"queue": "q", "reason": "expired", "exchange": "", "count": int64(2), "time": time.Unix(5, 0), "routing-keys": []any{"a", "b"}}
	for name, p := range map[string]amqp.Publishing{
		"a history":          {Headers: amqp.Table{"x-death": []any{death, death}}, Body: []byte("b")},
		"ninety days":        {Headers: amqp.Table{}, Expiration: "7776000000", Body: []byte("b")},
		"an AMQP 1.0 string": {Headers: amqp.Table{}, Type: encodedType, Body: unhex("005377 a10161")},
	} {
		p.DeliveryMode = amqp.Persistent
		raw, err := AppendPublishing(nil, &p, false)
		lab.Must(t, err)
		if got := mustParse(t, raw).Publishing(); !reflect.DeepEqual(got, p) {
			t.Errorf("%s came back as %+v", name, got)
		}
	}
}

// RabbitMQ would end the consumer of a message whose x-opt-deaths it cannot read.
func TestHistoryThatNoBrokerWroteStaysAPlainAnnotation(t *testing.T) {
	raw, err := AppendPublishing(nil, &amqp.Publishing{Headers: amqp.Table{"x-death": []any{amqp.Table{"queue": "q"}}}}, false)
	lab.Must(t, err)
	if m := mustParse(t, raw); m.Header(deathsAnnotation) != nil || m.Header(deathHeader) == nil {
		t.Errorf("got %x", raw)
	}
}

func TestPriorityOfZeroIsNotNone(t *testing.T) {
	for _, zero := range []bool{false, true} {
		raw, err := AppendPublishing(nil, &amqp.Publishing{}, zero)
		lab.Must(t, err)
		if _, set := mustParse(t, raw).Priority(); set != zero {
			t.Errorf("set is %v, want %v", set, zero)
		}
	}
}
