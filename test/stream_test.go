package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/streams"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// streamSites is a vhost at eu with the stream "audit", and an empty one at us, beyond a line.
type streamSites struct {
	eu, us             *lab.VHost
	atEU, atUS         *streams.Client
	line               *wan.Line
	euAccess, usAccess string // each cluster's entry in the file
}

func newStreamSites(t *testing.T) *streamSites { return streamSitesOn(t, euNode, usNode) }

func streamSitesOn(t *testing.T, eu, us *lab.Node) *streamSites {
	t.Helper()
	s := &streamSites{eu: eu.VHost(t), us: us.VHost(t), line: wan.New(t, wan.Shape{RTT: 10 * time.Millisecond})}
	s.atEU, s.atUS = streams.Connect(t, s.eu), streams.Connect(t, s.us)
	s.euAccess, s.usAccess = streamAccess(s.eu.URI(), s.eu.StreamURI()), streamAccess(s.line.URI(s.us), s.line.StreamURI(s.us))
	s.atEU.Create("audit")
	return s
}

// since compares the brokers' version.
func (s *streamSites) since(t *testing.T, major, minor int) bool {
	return s.us.Node.Version(t).AtLeast(major, minor)
}

func streamAccess(uri, streamURI string) string {
	return fmt.Sprintf("uri: %q, stream_uri: %q", uri, streamURI)
}

// file is a configuration with the given links.
func (s *streamSites) file(links ...string) string {
	text := fmt.Sprintf("clusters: {eu: {%s}, us: {%s}}\ndefaults: {reconnect_delay: 500ms}\nlinks:\n", s.euAccess, s.usAccess)
	for _, link := range links {
		text += "  - {" + link + "}\n"
	}
	return text
}

// mirror is a configuration that copies audit to audit, with more keys for from, to and the link.
func (s *streamSites) mirror(from, to, link string) string {
	return s.file(fmt.Sprintf("name: audit, from: {cluster: eu, stream: audit, %s}, to: {cluster: us, stream: audit, %s}, %s", from, to, link))
}

// wantCopied waits for the link to catch up, and checks the whole of the destination.
func (s *streamSites) wantCopied(t *testing.T, car *sidecar.Sidecar, ledgers ...*lab.Ledger) {
	t.Helper()
	car.WaitIdle("audit")
	s.wantExactly(t, "audit", ledgers...)
}

func (s *streamSites) wantExactly(t *testing.T, name string, ledgers ...*lab.Ledger) {
	t.Helper()
	streamWantExactly(t, s.atUS, name, ledgers...)
}

// streamWantExactly checks that a stream holds each message of the ledgers once, in order, and no other.
func streamWantExactly(t *testing.T, client *streams.Client, name string, ledgers ...*lab.Ledger) {
	t.Helper()
	copies := make([]*lab.Ledger, len(ledgers))
	for i, ledger := range ledgers {
		copies[i] = ledger.Copy()
	}
	client.Receive(name, copies...)
	for _, ledger := range copies {
		ledger.WantExactlyOnce(t)
	}
}

func streamWantDown(car *sidecar.Sidecar, link, reason, remedy string) bridge.LinkStatus {
	return car.WaitLink(link, fmt.Sprintf("down, with %q and %q", reason, remedy), func(l bridge.LinkStatus) bool {
		return l.State == "down" && strings.Contains(l.Reason, reason) && strings.Contains(l.Remedy, remedy)
	})
}

func streamWaitForwarded(car *sidecar.Sidecar, link string, count int64) bridge.LinkStatus {
	return car.WaitLink(link, fmt.Sprintf("%d messages forwarded", count), func(l bridge.LinkStatus) bool { return l.ForwardedMessages >= count })
}

func TestStreamIsMirroredIntoOneCreatedWithItsRetention(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.atEU.Send(ledger, "audit", 3000, 100)
	car := sidecar.Start(t, s.mirror("", "retention: {max_age: 48h, max_bytes: 1GiB, max_segment_bytes: 8MiB}", ""))
	car.WaitRunning()
	s.eu.Send(ledger, "audit", 500) // over AMQP 0-9-1
	s.wantCopied(t, car, ledger)

	var queue struct{ Arguments map[string]any }
	s.us.Node.Get(t, s.us.Path("queues", "audit"), &queue)
	for name, want := range map[string]any{
		"x-queue-type": "stream", "x-max-age": "172800s", "x-max-length-bytes": float64(1 << 30), "x-stream-max-segment-size-bytes": float64(8 << 20),
	} {
		if got := queue.Arguments[name]; got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
	car.WaitMetric(3500, "wanbridge_forwarded_messages_total", "link=audit")
	if gaps := car.Metric("wanbridge_gaps_total"); gaps != 0 {
		t.Errorf("%v gaps were reported", gaps)
	}
}

func TestStreamStartsWhereTheFileSays(t *testing.T) {
	t.Parallel()
	s, early, middle, late := newStreamSites(t), lab.NewLedger(), lab.NewLedger(), lab.NewLedger()
	s.atEU.Send(early, "audit", 40, 0)
	// Chunk times are in milliseconds, and one has to pass on either side.
	sent := time.Now()
	lab.Eventually(t, "the clock to move", func() bool { return time.Since(sent) > 4*time.Millisecond })
	between := sent.Add(2 * time.Millisecond).UTC().Format(time.RFC3339Nano)
	s.atEU.Send(middle, "audit", 30, 0)

	file := func(next string) string {
		var links []string
		for name, start := range map[string]string{"first": "first", "next": next, "offset": "55", "time": between} {
			links = append(links, fmt.Sprintf("name: %[1]s, from: {cluster: eu, stream: audit, start: %[2]s}, to: {cluster: us, stream: %[1]s}", name, start))
		}
		return s.file(links...)
	}
	// "next" is fixed when the link first sees its source, even if it is killed before it reaches the destination.
	s.line.Cut()
	car := sidecar.Start(t, file("next"))
	car.WaitState("next", "down")
	car.Kill()
	s.atEU.Send(late, "audit", 20, 0)
	s.line.Heal()
	car.Restart()

	for name, want := range map[string][]*lab.Ledger{"first": {early, middle, late}, "next": {late}, "time": {middle, late}} {
		s.wantExactly(t, name, want...)
	}
	if n, ok := middle.Number(s.atUS.Take("offset", nil, 1)[0].GetData()); !ok || n != 55-40 {
		t.Errorf("offset 55 began with message %d (of the second series: %v)", n, ok)
	}

	// Once the destination has a position, from.start no longer matters.
	car.Reload(file("first"))
	s.atEU.Send(late, "audit", 20, 0)
	s.wantExactly(t, "next", late)
}

func TestStreamsLinkedBothWaysHoldEachMessageOnce(t *testing.T) {
	t.Parallel()
	s, fromEU, fromUS := newStreamSites(t), lab.NewLedger(), lab.NewLedger()
	s.atUS.Create("audit")
	car := sidecar.Start(t, s.file(
		"name: west, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}",
		"name: east, from: {cluster: us, stream: audit}, to: {cluster: eu, stream: audit}"))
	s.atEU.Send(fromEU, "audit", 500, 0)
	// Messages that came through an exchange keep its name and their key, which must not look like a new journey.
	s.us.Exchange("events", "fanout")
	s.us.Bind("audit", "events", "")
	s.us.Publish(fromUS, lab.Traffic{Exchange: "events", Key: "user.created", Count: 300})
	car.WaitMetric(500, "wanbridge_dropped_messages_total", "link=east", "reason=cycle")
	car.WaitMetric(300, "wanbridge_dropped_messages_total", "link=west", "reason=cycle")

	// The echoes have moved the position on, so a restart does not read them again.
	car.Stop()
	car.Restart()
	s.atEU.Send(fromEU, "audit", 1, 0)
	streamWaitForwarded(car, "west", 1)
	car.WaitMetric(1, "wanbridge_dropped_messages_total")
	for _, client := range []*streams.Client{s.atEU, s.atUS} {
		streamWantExactly(t, client, "audit", fromEU, fromUS)
	}
}

// streamSuper makes a super stream out of its parts, which works on every version.
func streamSuper(t *testing.T, v *lab.VHost, name string, keys ...string) {
	ch := v.Channel()
	lab.Must(t, ch.ExchangeDeclare(name, "direct", true, false, false, false, amqp.Table{"x-super-stream": true}))
	for i, key := range keys {
		v.Queue(name+"-"+key, lab.Stream)
		lab.Must(t, ch.QueueBind(name+"-"+key, key, name, false, amqp.Table{"x-stream-partition-order": int64(i)}))
	}
}

func TestSuperStreamIsMirroredPartitionToPartition(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	keys := []string{"north", "south", "centre"}
	streamSuper(t, s.eu, "sales", keys...)
	streamSuper(t, s.us, "narrow", "0", "1")
	car := sidecar.Start(t, s.file(
		"name: sales, from: {cluster: eu, super_stream: sales}, to: {cluster: us, super_stream: copy, retention: {max_age: 1h}}",
		"name: narrow, from: {cluster: eu, super_stream: sales}, to: {cluster: us, super_stream: narrow}"))
	if !s.since(t, 3, 13) {
		streamWantDown(car, "sales", "no such stream", "add_super_stream")
		streamSuper(t, s.us, "copy", keys...)
	}
	for i, key := range keys {
		ledger := lab.NewLedger()
		s.atEU.Send(ledger, "sales-"+key, 100*(i+1), 0)
		s.wantExactly(t, "copy-"+key, ledger)
		streamWaitForwarded(car, fmt.Sprint("sales-", i), int64(ledger.Sent()))
		if routed, err := s.atUS.QueryRoute("copy", key); !slices.Equal(routed, []string{"copy-" + key}) {
			t.Errorf("key %s leads to %v (%v)", key, routed, err)
		}
	}
	if partitions, err := s.atUS.QueryPartitions("copy"); !slices.Equal(partitions, []string{"copy-north", "copy-south", "copy-centre"}) {
		t.Errorf("the partitions are %v (%v)", partitions, err)
	}
	streamWantDown(car, "narrow", "has 3 partitions", "as many partitions")
}

func TestStreamFeedsAQueueAndAnExchangeFromItsStoredPosition(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.eu.Exchange("events", "fanout")
	s.eu.Bind("audit", "events", "")
	s.us.Exchange("events", "direct")
	s.us.Queue("routed", lab.Classic)
	s.us.Bind("routed", "events", "user.created")
	s.us.Queue("in", lab.Classic)
	traffic := lab.Traffic{Exchange: "events", Key: "user.created", Count: 300}
	car := sidecar.Start(t, s.file(
		"name: queue, from: {cluster: eu, stream: audit}, to: {cluster: us, queue: in}",
		"name: exchange, from: {cluster: eu, stream: audit}, to: {cluster: us, exchange: events}"))
	s.eu.Publish(ledger, traffic)
	s.us.WaitDepth("in", 300)
	s.us.WaitDepth("routed", 300)

	// An orderly stop repeats nothing, and leaves nothing in doubt.
	car.Stop()
	s.eu.Publish(ledger, traffic)
	car.Restart()
	streamWaitForwarded(car, "exchange", 300)
	if link := streamWaitForwarded(car, "queue", 300); link.ResentMessages != 0 {
		t.Errorf("%d messages were marked as resent", link.ResentMessages)
	}
	routed := ledger.Copy()
	s.us.Receive("in", ledger)
	s.us.Receive("routed", routed)
	ledger.WantExactlyOnce(t)
	routed.WantExactlyOnce(t)

	// Confirms that a killed sidecar never heard mean duplicates, which are marked.
	s.line.Silence(wan.Back)
	traffic.Count = 10
	s.eu.Publish(ledger, traffic)
	s.us.WaitDepth("in", 10)
	car.Kill()
	s.line.Heal()
	car.Restart()
	streamWaitForwarded(car, "queue", 1)
	car.WaitIdle("queue")
	s.us.Receive("in", ledger)
	ledger.WantInOrder(t)
	if ledger.Tally().Duplicated == 0 {
		t.Error("nothing was sent twice")
	}
}

func TestStreamIsFedByAQueueAndAnExchange(t *testing.T) {
	t.Parallel()
	s, queued, routed := newStreamSites(t), lab.NewLedger(), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	s.eu.Exchange("events", "topic")
	car := sidecar.Start(t, s.file(
		"name: queue, from: {cluster: eu, queue: out}, to: {cluster: us, stream: log, retention: {max_age: 1h}}",
		`name: exchange, from: {cluster: eu, exchange: events, bindings: ["#"]}, to: {cluster: us, stream: log, retention: {max_age: 1h}}`))
	car.WaitRunning()
	s.eu.Send(queued, "out", 200)
	s.eu.Publish(routed, lab.Traffic{Exchange: "events", Key: "user.created", Count: 200})
	s.wantExactly(t, "log", queued, routed)
}

func TestStreamLagComesFromOffsetsAndChunkTimes(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.atEU.Send(ledger, "audit", 700, 0)
	sent := time.Now()
	s.line.Cut()
	lab.Eventually(t, "the backlog to age", func() bool { return time.Since(sent) > 3*time.Second })

	// The backlog is older than the process, and none of it has been read.
	car := sidecar.Start(t, s.mirror("", "", ""))
	age := time.Since(sent).Seconds()
	link := car.WaitLink("audit", "the whole backlog", func(l bridge.LinkStatus) bool { return l.BacklogMessages == 700 })
	if !link.LagKnown || link.LagSeconds < age {
		t.Errorf("lag is %.1f s (known: %v), want at least %.1f", link.LagSeconds, link.LagKnown, age)
	}
	s.line.Heal()
	s.wantCopied(t, car, ledger)
	// The link's own stored offsets are no backlog.
	car.WaitLink("audit", "no lag", func(l bridge.LinkStatus) bool { return l.LagSeconds == 0 && l.LagKnown && l.BacklogMessages == 0 })
}

func TestStreamLinkKeepsItsByteBoundAndRateLimit(t *testing.T) {
	t.Parallel()
	const bound, size = 1 << 20, 16 << 10
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.atEU.Send(ledger, "audit", 500, size)
	file := func(limit string) string { return s.mirror("", "", "prefetch: 400, max_inflight_bytes: 1MiB, "+limit) }
	car := sidecar.Start(t, file("rate_limit: {messages: 5}"))
	car.WaitLink("audit", "a full link", func(l bridge.LinkStatus) bool { return l.State == "throttled" && l.InflightBytes > bound/4 })
	lab.Throughout(t, time.Second, func() error {
		if link := car.Link("audit"); link.InflightBytes > bound || link.ForwardedMessages == 500 {
			return fmt.Errorf("%d bytes are held, and %d messages forwarded", link.InflightBytes, link.ForwardedMessages)
		}
		return nil
	})
	car.Reload(file(""))
	s.wantCopied(t, car, ledger)
}
