package test

import (
	"fmt"
	"math"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
)

// copyLink copies all of the exchange "events" to the queue "in".
const copyLink = `{name: copy, from: {cluster: eu, exchange: events, bindings: ["#"]}, to: {cluster: us, queue: in}}`

func TestMessagesCrossInOrderExactlyOnce(t *testing.T) {
	t.Parallel()
	inEachPlacement(t, func(t *testing.T, s *sites) {
		s.line.Reshape(wan.Shape{RTT: 80 * time.Millisecond})
		s.eu.Queue("out", lab.Quorum)
		running, ledger := s.run(moveLink), lab.NewLedger()
		s.eu.Send(ledger, "out", 5000)

		link := s.drain(running, "move", ledger)
		ledger.WantExactlyOnce(t)
		if link.ForwardedMessages != 5000 || link.ResentMessages != 0 || link.Reconnects != 0 {
			t.Errorf("want 5000 forwarded at the first attempt, got %+v", link)
		}
		running.Stop()
		s.eu.WaitDepth("out", 0)
	})
}

func TestPropertiesAndHeadersArriveUnchanged(t *testing.T) {
	t.Parallel()
	stamp := time.Unix(1_700_000_000, 0)
	sent := amqp.Publishing{
		ContentType: "application/x-thing", ContentEncoding: "gzip", DeliveryMode: amqp.Persistent, Priority: 7,
		CorrelationId: "correlation", ReplyTo: "replies", Expiration: "600000", MessageId: "id-ü", Timestamp: stamp,
		Type: "order.created", AppId: "shop", Body: []byte{0, 1, 0xce, 0xff},
		Headers: amqp.Table{
			"bool": true, "int8": int8(-8), "uint8": uint8(200), "int16": int16(-300), "uint16": uint16(60000),
			"int32": int32(-70000), "uint32": uint32(math.MaxUint32), "int64": int64(math.MinInt64),
			"float32": float32(1.5), "float64": math.Pi, "decimal": amqp.Decimal{Scale: 2, Value: 12345},
			"string": "東京", "not UTF-8": "\xff\xfe", "empty": "", "bytes": []byte{1, 2}, "time": stamp, "void": nil,
			"array": []any{int32(1), "two", amqp.Table{"three": 3.0}}, "table": amqp.Table{"nested": amqp.Table{"deep": int16(1)}},
		},
	}
	for name, kind := range map[string]amqp.Table{"classic": lab.Classic, "quorum": lab.Quorum} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSites(t, atSource)
			s.eu.Queue("out", kind)
			s.eu.Post("", "out", sent, amqp.Publishing{})
			s.run(moveLink)

			arrived := s.us.Take("in", 2)
			for i, want := range []amqp.Publishing{sent, {Headers: amqp.Table{}}} {
				got := publish.FromDelivery(&arrived[i])
				delete(got.Headers, "x-wanbridge-hops")
				if len(got.Body) == 0 {
					got.Body = nil
				}
				if !reflect.DeepEqual(got, want) {
					t.Errorf("got  %#v\nwant %#v", got, want)
				}
			}
		})
	}
}

func TestBindingsSelectWhatCrosses(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	bindings := map[string]string{
		"direct":  `[order.eu]`,
		"topic":   `["order.*", "#.eu"]`,
		"fanout":  `[""]`,
		"headers": `[{key: "", arguments: {x-match: all, region: eu}}]`,
	}
	var links []string
	for kind, keys := range bindings {
		s.eu.Exchange(kind, kind)
		s.us.Exchange(kind, "topic")
		s.us.Queue(kind, lab.Classic)
		s.us.Bind(kind, kind, "*.*") // so the routing key must survive
		links = append(links, fmt.Sprintf(
			`{name: %[1]s, from: {cluster: eu, exchange: %[1]s, bindings: %[2]s}, to: {cluster: us, exchange: %[1]s}}`, kind, keys))
	}
	s.run(links...)

	for kind := range bindings {
		wanted, other := lab.NewLedger(), lab.NewLedger()
		s.eu.Publish(other, lab.Traffic{Exchange: kind, Key: "stock.us", Count: 20})
		s.eu.Publish(wanted, lab.Traffic{Exchange: kind, Key: "order.eu", Count: 20, Edit: func(_ int, m *amqp.Publishing) {
			m.Headers = amqp.Table{"region": "eu"}
		}})
		if kind == "fanout" {
			s.us.Receive(kind, wanted, other)
		} else {
			s.us.Receive(kind, wanted) // which fails at any other message
		}
		wanted.WantExactlyOnce(t)
	}
}

func TestEveryAckModeDelivers(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	s.eu.Queue("out", lab.Classic)
	for _, mode := range []string{"on-confirm", "on-publish", "no-ack"} {
		ledger := lab.NewLedger()
		s.eu.Send(ledger, "out", 500)
		running := s.run(withKeys(moveLink, "ack_mode: "+mode))
		s.drain(running, "move", ledger)
		running.Stop()
		ledger.WantExactlyOnce(t)
		s.eu.WaitDepth("out", 0)
	}
}

func TestLinkBetweenVHostsOfOneClusterWithNonASCIINames(t *testing.T) {
	t.Parallel()
	from, to, ledger := euNode.VHost(t), euNode.VHost(t), lab.NewLedger()
	from.Queue("注文", lab.Classic)
	from.Send(ledger, "注文", 100)
	sidecar.Start(t, fmt.Sprintf(`
clusters: {zürich: {uri: %q}}
links: [{name: move, from: {cluster: zürich, queue: 注文}, to: {cluster: zürich, vhost: %s, queue: 注文}}]`, from.URI(), to.Name))

	to.Receive("注文", ledger)
	ledger.WantExactlyOnce(t)
}

func TestExchangeTrafficWaitsOutAnOutage(t *testing.T) {
	t.Parallel()
	inEachPlacement(t, func(t *testing.T, s *sites) {
		s.eu.Exchange("events", "topic")
		running, ledger := s.run(copyLink), lab.NewLedger()
		traffic := lab.Traffic{Exchange: "events", Key: "order", Count: 1000}

		s.line.Cut()
		running.WaitState("copy", "down")
		s.eu.Publish(ledger, traffic)
		s.line.Heal()
		s.drain(running, "copy", ledger)

		running.Stop()
		s.eu.Publish(ledger, traffic)
		running.Restart()
		s.drain(running, "copy", ledger)
		ledger.WantExactlyOnce(t)
	})
}

func TestCleanRestartDuplicatesNothing(t *testing.T) {
	t.Parallel()
	inEachPlacement(t, func(t *testing.T, s *sites) {
		s.narrow()
		s.eu.Queue("out", lab.Quorum)
		running, ledger := s.run(moveLink), lab.NewLedger()
		stop := s.eu.Flow(ledger, withRate(noise("", "out", lab.Forever), 300))
		for range 3 {
			waitForwarded(running, "move", 200)
			running.Stop()
			running.Restart()
		}
		stop()
		s.drain(running, "move", ledger)
		ledger.WantExactlyOnce(t)
	})
}

func withRate(traffic lab.Traffic, perSecond float64) lab.Traffic {
	traffic.Rate = perSecond
	return traffic
}

// routedLink publishes to an exchange that routes only the key "ok", once routeOK has run.
const routedLink = `{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, exchange: routed}}`

// routeOK lets messages with any key into "out" through the exchange "any", and only "ok" into "in".
func (s *sites) routeOK() {
	s.eu.Exchange("any", "fanout")
	s.eu.Queue("out", lab.Classic)
	s.eu.Bind("out", "any", "")
	s.us.Exchange("routed", "topic")
	s.us.Queue("in", lab.Classic)
	s.us.Bind("in", "routed", "ok")
}

// sendAmong sends 999 good messages, and in their middle one that is odd.
func (s *sites) sendAmong(good, odd *lab.Ledger, traffic lab.Traffic) {
	s.eu.Publish(good, lab.Traffic{Exchange: "any", Key: "ok", Count: 500})
	traffic.Exchange, traffic.Count = "any", 1
	s.eu.Publish(odd, traffic)
	s.eu.Publish(good, lab.Traffic{Exchange: "any", Key: "ok", Count: 499})
}

func TestUnroutableMessageIsNeverAckedAsDelivered(t *testing.T) {
	t.Parallel()
	begin := func(t *testing.T, action string) (s *sites, running *sidecar.Sidecar, good, odd *lab.Ledger) {
		t.Parallel()
		s, good, odd = newSites(t, atSource), lab.NewLedger(), lab.NewLedger()
		s.routeOK()
		s.sendAmong(good, odd, lab.Traffic{Key: "nowhere"})
		return s, s.start(withKeys(routedLink, "on_unroutable: "+action)), good, odd
	}
	wantOnlyTheGood := func(t *testing.T, link bridge.LinkStatus, good *lab.Ledger, counts map[string]int64) {
		t.Helper()
		good.WantExactlyOnce(t)
		if link.ForwardedMessages != 999 || counts["unroutable"] != 1 {
			t.Errorf("want 999 forwarded and one counted as unroutable, got %+v", link)
		}
	}

	t.Run("park", func(t *testing.T) {
		s, running, good, odd := begin(t, "park")
		link := s.drain(running, "move", good)
		wantOnlyTheGood(t, link, good, link.ParkedMessages)
		running.WaitMetric(1, "wanbridge_parked_queue_messages", "link=move")
		wantText(t, fmt.Sprint(s.eu.TakeParked("move", odd, 1)[0].Headers), "unroutable", "nowhere")
	})
	t.Run("drop", func(t *testing.T) {
		s, running, good, _ := begin(t, "drop")
		link := s.drain(running, "move", good)
		wantOnlyTheGood(t, link, good, link.DroppedMessages)
	})
	t.Run("hold", func(t *testing.T) {
		s, running, good, odd := begin(t, "hold")
		waitReason(t, running, "move", "blocked", "nowhere")
		running.Kill() // so that the message survives only if it was not acked
		s.us.Bind("in", "routed", "nowhere")
		running.Restart()
		s.drain(running, "move", good, odd)
		good.WantAll(t)
		odd.WantAll(t)
	})
}

func TestMissingSourceQueueIsDownUntilItExists(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	running := s.start(moveLink, `{name: declared, from: {cluster: eu, queue: new, declare: true}, to: {cluster: us, queue: in}}`)
	waitReason(t, running, "move", "down", "out")
	running.WaitState("declared", "running")
	s.eu.WaitDepth("new", 0)

	s.eu.Queue("out", lab.Classic)
	s.eu.Send(ledger, "out", 100)
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
}
