package publish

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// bench is a link's destination "in" on a scripted broker.
type bench struct {
	t           *testing.T
	broker      *scripted.Broker
	destination *Destination
	publisher   engine.Publisher
	route       engine.Route
	said        chan string // to the journal
}

func newBench(t *testing.T, to string, options Options) *bench {
	t.Helper()
	t.Parallel()
	b := &bench{t: t, broker: scripted.Start(t, "4.2.5"), route: engine.Route{Key: "in"}, said: make(chan string, 100)}
	cfg, err := config.Parse("links.yaml", fmt.Appendf(nil, "clusters: {eu: %s}\nlinks: [{name: l, from: {cluster: eu, queue: out}, to: {cluster: eu, %s}}]\n",
		b.broker.ManagedCluster("app"), to), config.Options{})
	b.must(err)
	b.destination = NewDestination(cfg.Links[0], options, amqp091.Network{Dialer: dial.New(nil)}, b)
	return b
}

// toQueue returns a bench whose publisher is open.
func toQueue(t *testing.T) *bench {
	t.Helper()
	b := newBench(t, "queue: in", Options{})
	b.broker.Queue("in", nil)
	b.must(b.open())
	return b
}

// toExchange returns a bench whose publisher is open. The exchange routes only the key "in", to the queue of that name.
func toExchange(t *testing.T) *bench {
	t.Helper()
	b := newBench(t, "exchange: in", Options{ToExchange: true})
	b.broker.Exchange("in", "direct")
	b.broker.Queue("in", nil)
	b.broker.Bind("in", "in", "in")
	b.route.Exchange = "in"
	b.must(b.open())
	return b
}

func (b *bench) Notice(text string)               { b.said <- text }
func (b *bench) Gap(text string, _ int64)         { b.said <- "gap: " + text }
func (b *bench) Raise(_ string, c health.Concern) { b.said <- c.Reason }
func (b *bench) Clear(string)                     {}

func (b *bench) wantSaid(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		select {
		case said := <-b.said:
			if !strings.Contains(said, text) {
				b.t.Fatalf("the journal got %q, want %q", said, text)
			}
		case <-time.After(30 * time.Second):
			b.t.Fatalf("the journal never got %q", text)
		}
	}
}

func (b *bench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bench) open() (err error) {
	if b.publisher, err = b.destination.Open(b.t.Context(), 0); err == nil {
		b.t.Cleanup(b.publisher.Close)
	}
	return err
}

// send publishes a batch, and returns a letter for each outcome: Confirmed, Nacked, Returned or reFused.
func (b *bench) send(messages ...amqp.Publishing) (letters string, err error) {
	var batch []engine.Outgoing
	for _, m := range messages {
		batch = append(batch, engine.Outgoing{Message: sample{publishing: m}, Edit: &engine.Edit{Route: b.route}})
	}
	b.publisher.Publish(batch)
	var outcomes []engine.Outcome
	for len(outcomes) < len(batch) && err == nil {
		outcomes, err = b.publisher.Await(outcomes)
	}
	for _, outcome := range outcomes {
		letters += map[engine.Result]string{engine.Confirmed: "C", engine.Nacked: "N", engine.Returned: "R", engine.Refused: "F"}[outcome.Result]
	}
	return letters, err
}

func (b *bench) want(letters string, messages ...amqp.Publishing) {
	b.t.Helper()
	if got, err := b.send(messages...); got != letters || err != nil {
		b.t.Fatalf("outcomes %q and error %v, want %q", got, err, letters)
	}
}

// answer scripts the broker's answers to the next publishes. After them it answers as usual.
func (b *bench) answer(answers ...scripted.Answer) {
	var n atomic.Int64
	b.broker.On("basic.publish", func(scripted.Call) scripted.Answer {
		if i := int(n.Add(1)) - 1; i < len(answers) {
			return answers[i]
		}
		return nil
	})
}

type sample struct {
	engine.Message
	publishing amqp.Publishing
}

func (sample) Route() engine.Route                    { return engine.Route{Exchange: "first", Key: "k"} }
func (s sample) Publishing() (amqp.Publishing, error) { return s.publishing, nil }

func body(text string) amqp.Publishing { return amqp.Publishing{Body: []byte(text)} }

func TestEachMessageGetsItsOwnOutcome(t *testing.T) {
	b := toExchange(t)
	b.answer(nil, scripted.Nack, scripted.InTurn(scripted.Return, scripted.Ack))
	b.want("CNFRC", body("1"), body("2"), amqp.Publishing{Type: strings.Repeat("x", 256)}, body("4"), body("5"))
	if got := b.broker.Look("in").Bodies(); !slices.Equal(got, []string{"1", "5"}) {
		t.Errorf("the queue holds %v", got)
	}
}

func TestReturnIsNotSpentOnAnEqualMessageThatWasNacked(t *testing.T) {
	b := toExchange(t)
	// The first is nacked only after the second's return has come.
	b.answer(scripted.Silence, scripted.InTurn(scripted.Return, scripted.Method(60, 120, 0, 0, 0, 0, 0, 0, 0, 1, 0), scripted.Ack))
	b.want("NR", body("same"), body("same"))
}

func TestHeadersBeyondTheFrameSizeAreRefusedUnsent(t *testing.T) {
	b := toQueue(t)
	b.want("FC", amqp.Publishing{Headers: amqp.Table{"big": strings.Repeat("x", 200<<10)}}, body("next"))
}

func TestReturnFromADeletedQueueFailsTheLinkWhichDeclaresItAgain(t *testing.T) {
	b := toQueue(t)
	b.broker.Delete("in")
	if got, err := b.send(body("1")); got != "" || fmt.Sprint(err) != `queue "in" is gone` {
		t.Fatalf("outcomes %q and error %v", got, err)
	}
	b.must(b.open())
	b.wantSaid("default type", "gap: ")
	b.want("C", body("1"))
}

func TestReturnOfADelayedMessageSuggestsTheSetting(t *testing.T) {
	b := toExchange(t)
	b.route.Key = "unbound"
	b.want("R", amqp.Publishing{Headers: amqp.Table{delayHeader: int32(5)}})
	b.wantSaid("mandatory: false")
}

func TestDelayedMessageToADelayingExchangeIsNotMandatory(t *testing.T) {
	b := toExchange(t)
	b.broker.Exchange("in", delayedExchange) // with no binding, so it returns all that is mandatory
	b.want("CRR", amqp.Publishing{Headers: amqp.Table{delayHeader: int32(5)}}, amqp.Publishing{Headers: amqp.Table{delayHeader: int32(0)}}, body("plain"))
}

func TestPublisherResumesAfterARefusal(t *testing.T) {
	b := toQueue(t)
	if got, err := b.send(body("1"), amqp.Publishing{Expiration: "soon"}); got != "C" || blamed(err) != "message" {
		t.Fatalf("outcomes %q and error %v", got, err)
	}
	b.must(b.publisher.Resume())
	b.want("C", body("3"))
}

func blamed(err error) string {
	if _, ok := errors.AsType[*engine.Refusal](err); ok {
		return "message"
	}
	if s, ok := errors.AsType[*engine.SuspectedPoison](err); ok {
		return map[bool]string{false: "suspected", true: "corroborated"}[s.Corroborated]
	}
	return map[bool]string{false: "link", true: "nobody"}[err == nil]
}

func TestOnlyWhatIsPeculiarToAMessageIsBlamedOnIt(t *testing.T) {
	crash := scripted.CloseConnection(541, "INTERNAL_ERROR")
	topic := scripted.CloseChannel(403, "ACCESS_REFUSED - write access to topic 'in' in exchange 'in' refused")
	for name, c := range map[string]struct {
		answer  scripted.Answer
		message amqp.Publishing
		proven  bool // another message has got through
		want    string
	}{
		"too large":                       {answer: scripted.CloseChannel(406, "PRECONDITION_FAILED - message size 9 is larger than configured max size 8"), want: "message"},
		"no impersonator tag":             {answer: scripted.CloseChannel(406, "PRECONDITION_FAILED - user_id property set to 'a' but authenticated user was 'app'"), want: "link"},
		"those words quoted":              {answer: scripted.CloseChannel(406, "PRECONDITION_FAILED - invalid expiration 'user_id property'"), want: "message"},
		"no exchange":                     {answer: scripted.CloseChannel(404, "NOT_FOUND - no exchange 'in'"), want: "link"},
		"no permission":                   {answer: scripted.CloseChannel(403, "ACCESS_REFUSED - write access to exchange 'in' refused"), want: "link"},
		"a topic permission, at first":    {answer: topic, want: "suspected"},
		"a topic permission, for one key": {answer: topic, proven: true, want: "message"},
		"a stream that is unavailable":    {answer: scripted.CloseConnection(506, "RESOURCE_ERROR - Stream coordinator unavailable"), want: "link"},
		"a crash":                         {answer: crash, want: "suspected"},
		"a crash over a known hazard":     {answer: crash, message: amqp.Publishing{Type: "amqp-1.0"}, want: "corroborated"},
		"a cut":                           {answer: scripted.HangUp, want: "link"},
	} {
		t.Run(name, func(t *testing.T) {
			b := toExchange(t)
			if c.proven {
				b.want("C", body("before"))
			}
			b.answer(c.answer)
			if got, err := b.send(c.message); got != "" || blamed(err) != c.want {
				t.Errorf("outcomes %q, and %v is blamed on: %s, want %s", got, err, blamed(err), c.want)
			}
		})
	}
}

func TestMissingQueueIsDeclaredLikeTheSource(t *testing.T) {
	b := newBench(t, "queue: in", Options{FromQueue: true})
	b.broker.Queue("out", scripted.Table{"x-queue-type": "quorum", "x-message-ttl": int64(5)})
	b.must(b.open())
	b.wantSaid(`like the source; its arguments are {"x-message-ttl":5,"x-queue-type":"quorum"}`, "with the source's x-message-ttl, and discards")
}

func TestMissingQueueGetsOnlyTheSourcesTypeIfTheRestIsRefused(t *testing.T) {
	b := newBench(t, "queue: in", Options{FromQueue: true})
	b.broker.Queue("out", scripted.Table{"x-queue-type": "quorum", "x-queue-leader-locator": "unknown here"})
	b.must(b.open())
	b.wantSaid(`its arguments are {"x-queue-type":"quorum"}`)
}

func TestMissingDestinationThatMayNotBeDeclaredFailsWithARemedy(t *testing.T) {
	for to, options := range map[string]Options{"queue: in, declare: false": {}, "exchange: in": {ToExchange: true}} {
		t.Run(to, func(t *testing.T) {
			b := newBench(t, to, options)
			if err := b.open(); fault.Remedy(err) == "" || len(b.broker.Calls("queue.declare")) > 0 {
				t.Errorf("got %v, and declared %v", err, b.broker.Calls("queue.declare"))
			}
		})
	}
}

func TestParkedMessageKeepsInHeadersWhatTheBrokerWouldActOn(t *testing.T) {
	b := newBench(t, "queue: in", Options{})
	b.destination = NewParking(b.destination.to, b.destination.connectors[0], DeclareQueue, b)
	b.must(b.open())
	b.want("CC",
		amqp.Publishing{Expiration: "soon", UserId: "ann", Headers: amqp.Table{"CC": "other", ParkedBCCHeader: "forged"}},
		amqp.Publishing{Headers: amqp.Table{"big": strings.Repeat("x", 200<<10)}})
	parked := b.broker.Look("in").Ready
	for name, want := range map[string]any{
		ParkedExchangeHeader: "first", ParkedKeyHeader: "k", ParkedExpirationHeader: "soon", ParkedUserIDHeader: "ann",
		ParkedCCHeader: "other", "CC": nil, ParkedBCCHeader: nil,
	} {
		if got := parked[0].Headers()[name]; got != want {
			t.Errorf("header %s is %v, want %v", name, got, want)
		}
	}
	if got := parked[1].Headers()[ParkedHeaderBytesHeader]; got != int64(len(parked[1].Body)) {
		t.Errorf("%v of %d bytes are said to be headers", got, len(parked[1].Body))
	}
}

func TestStoreSucceedsOnlyIfTheQueueHasTheMessage(t *testing.T) {
	b := toQueue(t)
	b.answer(scripted.Nack, scripted.InTurn(scripted.Return, scripted.Ack), scripted.CloseChannel(403, "ACCESS_REFUSED - write"), scripted.HangUp)
	for i := range 4 {
		if Store(t.Context(), b.destination.connectors[0], "in", body("1")) == nil {
			t.Errorf("answer %d passed for a confirm", i)
		}
	}
	b.must(Store(t.Context(), b.destination.connectors[0], "in", body("1"), body("2")))
	if got := b.broker.Look("in").Bodies(); !slices.Equal(got, []string{"1", "2"}) {
		t.Errorf("the queue holds %v", got)
	}
}
