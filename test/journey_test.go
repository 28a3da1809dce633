package test

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/streams"
)

func TestAnAnswerUnderTheSameKeyAndHeadersCrosses(t *testing.T) {
	eu, us := loopPair(t)
	s := loopRun(t, loopEUAndUS, eu, us, loopOut+", set_properties: {message_id: set}", loopBack)
	eu.Post("X", "k", amqp.Publishing{MessageId: "event", Body: []byte("event")})
	event := us.Take("seen", 1)[0]
	us.Post("X", "k",
		amqp.Publishing{Headers: event.Headers, MessageId: event.MessageId, Body: []byte("answer")},
		amqp.Publishing{Headers: event.Headers, MessageId: "answer", Body: event.Body})
	loopWantDropped(s, 2, "cycle", "out")
	loopWantDropped(s, 1, "cycle", "back")
	eu.WaitDepth("seen", 3)
}

// The ring converts each message by the link and by the broker, in both directions.
func TestAnEchoIsKnownAfterEveryConversion(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	loopSite(s.us)
	car := sidecar.Start(t, s.file(
		`name: a, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: copy}, max_hops: 9`,
		`name: b, from: {cluster: us, stream: copy}, to: {cluster: us, exchange: X}, max_hops: 9`,
		`name: c, from: {cluster: us, exchange: X, bindings: ["#"]}, to: {cluster: us, stream: again}, max_hops: 9`,
		`name: d, from: {cluster: us, stream: again}, to: {cluster: eu, stream: audit}, max_hops: 9`))
	car.WaitRunning()
	var stored []message.StreamMessage
	for _, sections := range []string{
		"005375 a00161 005375 a00162 005378 c1 06 02 a30166 5407",       // two data sections and a footer
		"005377 b1 00000002 6162",                                       // a value, which the broker encodes shorter
		"005376 d0 00000009 00000001 7100000007 005376 45",              // sequences, likewise
		"005373 c0 12 01 98 00112233445566778899aabbccddeeff 005377 40", // a UUID as the id
		"005373 c0 03 01 5307 005375 a000",                              // a number
		"005373 c0 04 01 a00101 005375 a000",                            // bytes
	} {
		stored = append(stored, streams.Raw(streamHex(t, sections)))
	}
	s.atEU.Post("audit", nil, stored...)
	s.us.Post("X", "k",
		amqp.Publishing{MessageId: "urn:uuid:00112233-4455-6677-8899-AABBCCDDEEFF"},
		amqp.Publishing{Type: "amqp-1.0", Body: streamHex(t, "005375 a00161 005375 a00162")})
	loopWantDropped(car, len(stored), "cycle", "d")
	loopWantDropped(car, 2, "cycle", "b")
	s.us.WaitDepth("seen", len(stored)+2)
}

// retryingSite has the queue work, whose rejects return to X after a wait.
func retryingSite(v *lab.VHost) *lab.VHost {
	loopSite(v).Exchange("later", "topic")
	v.Queue("work", amqp.Table{"x-dead-letter-exchange": "later"})
	v.Queue("wait", amqp.Table{"x-dead-letter-exchange": "X", "x-message-ttl": int32(1)})
	v.Bind("work", "X", "#")
	v.Bind("wait", "later", "#")
	return v
}

// retry rejects the one message of the queue work so many times, and returns it as it then comes.
func retry(t *testing.T, v *lab.VHost, times int) amqp.Delivery {
	for range times {
		v.WaitDepth("work", 1)
		lab.Must(t, v.Do(func(ch *amqp.Channel) error {
			d, _, err := ch.Get("work", false)
			if err != nil {
				return err
			}
			return d.Reject(false)
		}))
	}
	return v.Take("work", 1)[0]
}

func TestEachOtherSiteOfAMeshGetsARetriedMessageOnce(t *testing.T) {
	t.Parallel()
	eu, us, ap := retryingSite(euNode.VHost(t)), retryingSite(usNode.VHost(t)), loopSite(usNode.VHost(t))
	s := sidecar.Start(t, fmt.Sprintf("clusters: {eu: {uri: %q}, us: {uri: %q}, ap: {uri: %q}}\n"+
		`links: [{name: mesh, between: [eu, us, ap], from: {exchange: X, bindings: ["#"]}}]`, eu.URI(), us.URI(), ap.URI()))
	s.WaitRunning()

	eu.Post("later", "k", amqp.Publishing{Body: []byte("a delayed first publication")})
	retried := retry(t, eu, 3)
	s.WaitMetric(2*3, "wanbridge_dropped_messages_total", "reason=retry")
	retry(t, us, 2)
	s.WaitMetric(2+2, "wanbridge_dropped_messages_total", "reason=hop_limit")

	eu.Post("X", "k", amqp.Publishing{Headers: retried.Headers, Body: []byte("an answer")})
	if got := ap.Take("seen", 2); string(got[1].Body) != "an answer" || got[0].Headers[lab.ResentHeader] != nil {
		t.Errorf("got %+v", got)
	}
	if strings.Contains(s.Log(), "max_hops") {
		t.Error("a healthy mesh gives advice on max_hops")
	}
}

func TestARetryThatTheLinkHasNotHadCrossesOnceAndFlagged(t *testing.T) {
	t.Parallel()
	eu, us := retryingSite(euNode.VHost(t)), loopSite(usNode.VHost(t))
	eu.Post("X", "k", amqp.Publishing{Body: []byte("older than the links")})
	s := loopRun(t, loopEUAndUS, eu, us, loopOut,
		`name: every, from: {cluster: eu, exchange: X, bindings: ["#"]}, to: {cluster: us, queue: all}, on_retry: forward`)
	retry(t, eu, 3)
	loopWantDropped(s, 2, "retry", "out")
	us.WaitDepth("all", 3)
	us.WaitDepth("seen", 1)
	if got := us.Take("seen", 1)[0]; got.Headers[lab.ResentHeader] != true {
		t.Errorf("got %+v", got)
	}
}

func TestAFailBackGoesByOnCycle(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"drop", "park", "forward"} {
		t.Run(action, func(t *testing.T) {
			eu, us := loopPair(t)
			loopTap(us, "waiting")
			s := loopRun(t, loopEUAndUS, eu, us, loopOut, `name: back, from: {cluster: us, queue: waiting}, to: {cluster: eu, exchange: X}, on_cycle: `+action)
			ledgers := loopPublish(eu)
			switch action {
			case "drop":
				loopWantDropped(s, loopMessages, "cycle", "back")
				s.WaitLog("on_cycle")
				if lines := strings.Count(s.Log(), "on_cycle"); lines != 1 {
					t.Errorf("%d lines name the key, want 1", lines)
				}
				loopWantOnceAtEach(t, ledgers, eu, us)
				return
			case "park":
				us.WaitDepth("wanbridge.back.parked", loopMessages)
				wantSuccess(t, s.Run("parked", "replay", "back"))
			}
			loopWantDropped(s, loopMessages, "cycle", "out")
			eu.WaitDepth("seen", 2*loopMessages)
			loopWantOnceAtEach(t, ledgers, us)
		})
	}
}

func TestAnEchoIntoAnExchangeOnTheWayToTheQueueIsFlagged(t *testing.T) {
	eu, us := loopPair(t)
	eu.Exchange("front", "fanout")
	lab.Must(t, eu.Do(func(ch *amqp.Channel) error { return ch.ExchangeBind("X", "", "front", false, nil) }))
	loopTap(eu, "outbox")
	s := loopRun(t, loopEUAndUS, eu, us, `name: out, from: {cluster: eu, queue: outbox}, to: {cluster: us, exchange: X}`, loopBack)
	eu.Post("front", "k", amqp.Publishing{})
	loopWantDropped(s, 1, "cycle", "out")
	if got := eu.Take("seen", 2); got[1].Headers[lab.ResentHeader] != true {
		t.Errorf("the echo is %+v", got[1])
	}
}
