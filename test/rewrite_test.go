package test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/loopguard"
)

func TestALinkRewritesRoutingHeadersAndProperties(t *testing.T) {
	eu, us := loopPair(t)
	loopRun(t, loopEUAndUS, eu, us, `name: out, from: {cluster: eu, queue: seen}, to: {cluster: us, exchange: X, routing_key: imported},
  set_headers: {origin: eu, attempt: 3, secret: null, nested: {list: [1.5, {ok: true}]}},
  set_properties: {app_id: bridge, priority: 4, delivery_mode: 2, expiration: "600000"}`)
	sent := amqp.Publishing{
		Headers: amqp.Table{"origin": "unknown", "secret": "s", "kept": int16(7)},
		AppId:   "shop", MessageId: "m1", Timestamp: time.Unix(1_800_000_000, 0), Body: []byte("body"),
	}
	eu.Post("X", "order.paid", sent)

	got := us.Take("seen", 1)[0]
	delete(got.Headers, loopguard.Header)
	wantHeaders := amqp.Table{
		"origin": "eu", "attempt": int64(3), "kept": int16(7), "nested": amqp.Table{"list": []any{1.5, amqp.Table{"ok": true}}},
	}
	if !reflect.DeepEqual(got.Headers, wantHeaders) {
		t.Errorf("headers are %#v", got.Headers)
	}
	if got.RoutingKey != "imported" || got.AppId != "bridge" || got.Priority != 4 || got.DeliveryMode != 2 || got.Expiration != "600000" {
		t.Errorf("not rewritten: %+v", got)
	}
	if got.MessageId != sent.MessageId || !got.Timestamp.Equal(sent.Timestamp) || string(got.Body) != "body" {
		t.Errorf("changed without being asked: %+v", got)
	}
}

func TestARewrittenKeyDoesNotHideAnEcho(t *testing.T) {
	eu, us := loopPair(t)
	s := loopRun(t, loopEUAndUS, eu, us,
		`name: out, from: {cluster: eu, exchange: X, bindings: ["#"]}, to: {cluster: us, exchange: X, routing_key: from.eu}`, loopBack)
	ledgers := loopPublish(eu)
	loopWantDropped(s, loopMessages, "cycle", "back")
	loopWantOnceAtEach(t, ledgers, eu, us)
}

func TestAFilterAccountsForEveryMessage(t *testing.T) {
	t.Parallel()
	for action, want := range map[string]struct{ metric, reason, queue string }{
		"drop":   {"dropped", "filtered", ""},
		"park":   {"parked", "filtered", "wanbridge.out.parked"},
		"reject": {"dropped", "filtered", "seen"},
	} {
		t.Run(action, func(t *testing.T) {
			eu, us := loopPair(t)
			eu.Queue("out", amqp.Table{"x-dead-letter-exchange": "X"})
			s := loopRun(t, loopEUAndUS, eu, us, fmt.Sprintf(`name: out, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in},
  on_filtered: %s, filter: 'routing_key == "out" && properties.type == "order" && headers.amount > 100'`, action))
			message := func(body, kind string, amount any) amqp.Publishing {
				return amqp.Publishing{Body: []byte(body), Type: kind, Headers: amqp.Table{"amount": amount}}
			}
			eu.Post("", "out", message("fails", "order", "much"), message("first", "order", int32(101)),
				message("other", "order", int8(5)), message("other", "refund", int32(500)), message("last", "order", 100.5))

			if got := us.Take("in", 2); string(got[0].Body) != "first" || string(got[1].Body) != "last" {
				t.Errorf("%q and %q arrived", got[0].Body, got[1].Body)
			}
			s.WaitMetric(2, "wanbridge_"+want.metric+"_messages_total", "link=out", "reason="+want.reason)
			s.WaitMetric(1, "wanbridge_parked_messages_total", "link=out", "reason=filter_error")
			failed := eu.Take("wanbridge.out.parked", 1)[0]
			if detail := fmt.Sprint(failed.Headers["x-wanbridge-parked-detail"]); string(failed.Body) != "fails" || !strings.Contains(detail, "string > int") {
				t.Errorf("parked %q because %s", failed.Body, detail)
			}
			if want.queue != "" {
				eu.WaitDepth(want.queue, 2)
			}
			s.WaitIdle("out")
			s.Stop() // which would return anything left unsettled
			if left, extra := eu.Depth("out"), us.Depth("in"); left != 0 || extra != 0 {
				t.Errorf("%d messages are left at the source, and %d more arrived", left, extra)
			}
		})
	}
}

func TestALinkCanKeepEachMessagesExchange(t *testing.T) {
	eu, us := loopPair(t)
	loopTap(eu, "out")
	loopRun(t, loopEUAndUS, eu, us, `name: out, from: {cluster: eu, queue: out}, to: {cluster: us, keep_exchange: true}`)
	ledger := lab.NewLedger()
	eu.Publish(ledger, lab.Traffic{Exchange: "X", Key: "order.paid", Count: 1})
	if got := us.Take("seen", 1)[0]; got.Exchange != "X" || got.RoutingKey != "order.paid" {
		t.Errorf("arrived by %q and %q", got.Exchange, got.RoutingKey)
	}
}
