package publish

import (
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

func TestReturnMarksEveryMessageThatItCouldBe(t *testing.T) {
	route := engine.Route{Exchange: "sorter", Key: "k"}
	sent := []amqp.Publishing{
		{Body: []byte("same"), Headers: amqp.Table{"n": "0"}},
		{Body: []byte("other"), Headers: amqp.Table{"n": "1"}},
		{Body: []byte("same"), Headers: amqp.Table{"n": "2"}},
	}
	// One letter for each message: routed as far as is known, Returned, or in Doubt.
	for name, c := range map[string]struct {
		body    string
		headers amqp.Table
		want    string
		err     error
	}{
		"as it was sent":                      {"same", amqp.Table{"n": "2"}, "..R", nil},
		"changed by the broker, and unique":   {"other", amqp.Table{"n": "1", "x-routed-by": "node"}, ".R.", nil},
		"changed by the broker, and like two": {"same", amqp.Table{"n": "2", "x-routed-by": "node"}, "D.D", nil},
		"like none":                           {"stray", nil, "...", errStrayReturn},
	} {
		p := &publisher{destination: &Destination{composer: forwardComposer{}}}
		p.destination.options.ToExchange = true
		for _, publishing := range sent {
			p.pending.Push(&pendingPublish{Outgoing: engine.Outgoing{Message: sample{publishing: publishing}, Edit: &engine.Edit{Route: route}}})
		}
		err := p.matchReturn(&amqp091.Message{Exchange: route.Exchange, Key: route.Key, Publishing: amqp.Publishing{Body: []byte(c.body), Headers: c.headers}})
		got := []byte("...")
		for i := range sent {
			switch marked := p.pending.At(i); {
			case marked.returned == nil:
			case marked.inDoubt:
				got[i] = 'D'
			default:
				got[i] = 'R'
			}
		}
		if string(got) != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: marked %s with error %v, want %s and %v", name, got, err, c.want, c.err)
		}
	}
}
