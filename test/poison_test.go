package test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/seed"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// oddity changes a message in a way that a source accepts, and that a broker's routing or conversion reads.
type oddity func(r *rand.Rand, m *amqp.Publishing)

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func oddText(r *rand.Rand) string {
	return oneOf(r, "plain", "\xff\xfe", "a\x00b", "%zz /", strings.Repeat("队", 85), "urn:uuid:550e8400-e29b-41d4-a716-44665544000z", "\x00\x53\x74")
}

func oddValue(r *rand.Rand) any {
	switch r.IntN(6) {
	case 0:
		return []any{oddValue(r), oddValue(r)}
	case 1:
		return amqp.Table{oddText(r): oddValue(r)}
	}
	return oneOf[any](r, oddText(r), []byte(oddText(r)), nil, true, int8(-1), uint8(255), int16(-1), int32(-1), int64(math.MinInt64),
		float32(1.5), math.MaxFloat64, amqp.Decimal{Scale: 2, Value: 150}, time.Unix(math.MaxInt64/2, 0), []any{}, amqp.Table{})
}

var oddities = []oddity{
	func(r *rand.Rand, m *amqp.Publishing) { m.Headers[oddText(r)] = oddValue(r) },
	func(r *rand.Rand, m *amqp.Publishing) {
		m.Headers[oneOf(r, "x-death", "x-first-death-queue", "x-received-from", "x-stream-filter-value",
			"x-delay", "x-match", "timestamp_in_ms", "x-\xff")] = oddValue(r)
	},
	// A stream stores these with a value of any type, and then fails the consumer that would count them.
	func(r *rand.Rand, m *amqp.Publishing) {
		m.Headers[oneOf(r, "x-basic-type", "x-exchange", "x-routing-key")] = "plain"
	},
	func(r *rand.Rand, m *amqp.Publishing) {
		m.Headers["x-amqp-1.0-"+oneOf(r, "properties", "app-properties", "message-annotations", "footer")] = oddValue(r)
	},
	func(r *rand.Rand, m *amqp.Publishing) { m.Headers["CC"] = []any{oddText(r), oddValue(r)} },
	func(r *rand.Rand, m *amqp.Publishing) { m.Type = oneOf(r, "amqp-1.0", oddText(r)) },
	func(r *rand.Rand, m *amqp.Publishing) { m.ReplyTo = oneOf(r, "amq.rabbitmq.reply-to.x", oddText(r)) },
	func(r *rand.Rand, m *amqp.Publishing) {
		*oneOf(r, &m.ContentType, &m.ContentEncoding, &m.CorrelationId, &m.MessageId, &m.AppId) = oddText(r)
	},
	func(r *rand.Rand, m *amqp.Publishing) {
		m.Timestamp, m.Priority = time.Unix(oneOf[int64](r, -1, 0, math.MaxInt64/2), 0), oneOf[uint8](r, 5, 255)
	},
	func(r *rand.Rand, m *amqp.Publishing) {
		m.Expiration = oneOf(r, "+600000", "4294967296", "315360000000")
	},
}

// oddTraffic has an oddity or two in every third message.
func oddTraffic(seedNumber, count int, topPriority uint8) lab.Traffic {
	return lab.Traffic{Exchange: "any", Key: "ok", Count: count, Edit: func(n int, m *amqp.Publishing) {
		if r := rand.New(seed.Noise(seedNumber<<16 + n)); n%3 == 0 {
			m.Headers = amqp.Table{}
			for range 1 + r.IntN(2) {
				oneOf(r, oddities...)(r, m)
			}
			m.Priority = min(m.Priority, topPriority)
		}
	}}
}

func parkedCount(link bridge.LinkStatus) (total int64) {
	for _, count := range link.ParkedMessages {
		total += count
	}
	return total
}

func TestEveryGeneratedMessageArrivesOrIsParked(t *testing.T) {
	t.Parallel()
	generatedMessages(t, 1, 150)
}

func generatedMessages(t *testing.T, seedNumber, count int) {
	for kind, arguments := range map[string]amqp.Table{"classic": lab.Classic, "quorum": lab.Quorum, "stream": lab.Stream} {
		for _, to := range []string{"queue: in", "exchange: routed"} {
			t.Run(kind+" by "+to, func(t *testing.T) {
				t.Parallel()
				s, ledger := newSites(t, atDestination), lab.NewLedger()
				s.us.Queue("in", arguments)
				s.routeInto("in")
				if kind == "stream" && to == "queue: in" {
					to = "stream: in"
				}
				topPriority := uint8(math.MaxUint8)
				if kind == "quorum" {
					topPriority = 0 // it would deliver by priority, and not in the order of arrival
				}
				s.eu.Publish(ledger, oddTraffic(seedNumber, count, topPriority))
				running := s.start(`{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, ` + to + `}}`)
				link := running.WaitLink("move", "all forwarded or parked", func(l bridge.LinkStatus) bool {
					return l.ForwardedMessages+parkedCount(l) == int64(count)
				})
				parked := s.eu.TakeParked("move", ledger, int(parkedCount(link)))
				for _, m := range parked {
					if n, _ := ledger.Number(m.Body); n%3 != 0 {
						t.Errorf("message %d has nothing odd, and was parked: %v", n, m.Headers)
					}
				}
				s.us.Receive("in", ledger)
				ledger.WantInOrder(t)
				// A failure repeats what was in flight, which is one message more than were confirmed since the last.
				if tally := ledger.Tally(); tally.Duplicated > 2*count || len(parked) == 0 && tally.Duplicated > 0 {
					t.Errorf("too many duplicates: %v", tally)
				}
				t.Log(ledger, link.Reconnects, "reconnects")
			})
		}
	}
}

// routeInto is routeOK for queues that exist at us.
func (s *sites) routeInto(queues ...string) {
	s.eu.Exchange("any", "fanout")
	s.eu.Queue("out", lab.Classic)
	s.eu.Bind("out", "any", "")
	s.us.Exchange("routed", "topic")
	for _, queue := range queues {
		s.us.Bind(queue, "routed", "ok")
	}
}

var decimalHeader = amqp.Table{"amount": amqp.Decimal{Scale: 2, Value: 150}}

func TestMessagesThatAStreamCannotStoreAreParked(t *testing.T) {
	t.Parallel()
	s, good, odd := newSites(t, atSource), lab.NewLedger(), lab.NewLedger()
	s.us.Queue("in", lab.Stream)
	s.routeInto("in")
	for _, spoil := range []func(int, *amqp.Publishing){
		func(_ int, m *amqp.Publishing) { m.Type = "amqp-1.0" },
		func(_ int, m *amqp.Publishing) { m.Headers = decimalHeader }, // the last, so no other can vouch for the broker
	} {
		s.eu.Publish(good, lab.Traffic{Exchange: "any", Key: "ok", Count: 99})
		s.eu.Publish(odd, lab.Traffic{Exchange: "any", Key: "ok", Count: 1, Edit: spoil})
	}
	running := s.start(routedLink)
	link := running.WaitLink("move", "all forwarded or parked", func(l bridge.LinkStatus) bool { return l.ForwardedMessages+parkedCount(l) == 200 })
	parked := s.eu.TakeParked("move", odd, int(parkedCount(link))) // RabbitMQ 3.10 stores the first
	wantText(t, fmt.Sprint(parked), "closes the connection", "decimal")
	s.us.Receive("in", good, odd)
	good.WantInOrder(t)
	if tally := good.Tally(); tally.Duplicated > 2*198 {
		t.Errorf("too many duplicates: %v", tally)
	}
}

func TestMoveNamesTheMessageThatClosesTheConnection(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", lab.Classic)
	d.us.Queue("out", lab.Stream)
	d.eu.Post("", "out", amqp.Publishing{}, amqp.Publishing{Headers: decimalHeader})
	wantFailure(t, d.move(), "stays in its queue", "decimal")
	d.eu.WaitDepth("out", 1)
}

func TestReplayGetsPastAMessageThatClosesTheConnection(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", lab.Classic)
	d.us.Exchange("routed", "fanout")
	d.eu.Post("", "out", amqp.Publishing{Headers: decimalHeader}, amqp.Publishing{Body: []byte("good")})
	const link = "name: move, from: {cluster: eu, %s: out}, to: {cluster: us, exchange: routed}"
	running := sidecar.Start(t, d.file(fmt.Sprintf(link, "queue")))
	d.eu.WaitDepth("wanbridge.move.parked", 2)
	running.Stop()

	// The replay of a stream link goes straight to its destination.
	d.us.Queue("archive", lab.Stream)
	d.us.Bind("archive", "routed", "")
	wantFailure(t, sidecar.Run(t, "parked", "replay", "move", "--config", d.write(fmt.Sprintf(link, "stream"))), "1 could not be replayed")
	d.eu.WaitDepth("wanbridge.move.parked", 1)
}

// crashOn makes the broker seem to close the connection with 541 in place of a confirm, while failing is set.
func crashOn(meddler *lab.Meddler, failing *atomic.Bool) {
	meddler.Edit(func(f lab.Frame) bool {
		if f.IsConfirm() && failing.Load() {
			f[1], f[2] = 0, 0 // the channel
			copy(f[7:], slices.Concat([]byte{0, 10, 0, 50}, binary.BigEndian.AppendUint16(nil, 541), []byte{2, 'n', 'o', 0, 0, 0, 0}))
		}
		return true
	})
}

func TestBrokerThatCrashesOnEveryMessageGetsNoneParked(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	var failing atomic.Bool
	failing.Store(true)
	crashOn(s.us.meddle(t), &failing)
	s.routeOK()
	s.eu.Publish(ledger, lab.Traffic{Exchange: "any", Key: "ok", Count: 50})
	running := s.start(withKeys(routedLink, "reconnect_delay: 200ms"))
	waitReason(t, running, "move", "down", "closed the connection on a publish")
	running.WaitLink("move", "to have tried many messages", func(l bridge.LinkStatus) bool { return l.Reconnects >= 12 })
	failing.Store(false)
	wantNothingSetAside(t, s.drain(running, "move", ledger))
	ledger.WantAll(t)
}

// The broker's refusal of such a key is too long to encode. Nothing tells the link so but the other messages.
func TestCrashOfAnUnknownKindIsParkedOnceAnotherMessageGetsThrough(t *testing.T) {
	t.Parallel()
	s, good, odd := newSites(t, atSource), lab.NewLedger(), lab.NewLedger()
	s.us.Put("topic-permissions", s.us.logInAs(t, "secret", ""), lab.Object{"exchange": "routed", "write": "^ok$", "read": ".*"})
	s.routeOK()
	s.eu.Publish(odd, lab.Traffic{Exchange: "any", Key: strings.Repeat("队", 80), Count: 2})
	s.eu.Publish(good, lab.Traffic{Exchange: "any", Key: "ok", Count: 20})
	running := s.start(withKeys(routedLink, "prefetch: 1, reconnect_delay: 200ms")) // the suspects fill the prefetch
	s.eu.TakeParked("move", odd, 2)
	s.drain(running, "move", good)
	good.WantInOrder(t)
}

func TestMessageThatAsksForADirectReplyIsParkedAsItWas(t *testing.T) {
	t.Parallel()
	// A broker takes no such message over this protocol, so it is spoilt as it is delivered.
	s := newSites(t, atSource)
	var spoilt atomic.Bool
	s.eu.meddle(t).Edit(func(f lab.Frame) bool {
		if at := strings.Index(string(f), "amq.rabbitmq.reply-TO"); at >= 0 && !spoilt.Swap(true) {
			copy(f[at:], "amq.rabbitmq.reply-to")
		}
		return true
	})
	parkOneAmongMany(t, s, lab.Traffic{Key: "ok", Edit: func(_ int, m *amqp.Publishing) { m.ReplyTo = "amq.rabbitmq.reply-TO" }},
		"refused", "x-wanbridge-parked-reply-to:amq.rabbitmq.reply-to")
}
