package test

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const (
	parkedOfA = "wanbridge.a.parked"
	// parkingLink parks everything until a queue is bound at the destination.
	parkingLink = "name: a, from: {cluster: eu, exchange: orders, bindings: ['#']}, to: {cluster: us, exchange: orders}, on_unroutable: park"
)

func newParkingDesk(t *testing.T, link string) (*desk, *sidecar.Sidecar) {
	d := newDesk(t)
	return d, d.startParking(link)
}

func (d *desk) startParking(link string) *sidecar.Sidecar {
	d.eu.Exchange("orders", "topic")
	d.us.Exchange("orders", "topic")
	d.us.Queue("in", nil)
	s := sidecar.Start(d.t, d.file(link))
	s.WaitRunning()
	return s
}

// parkMany parks numbered messages with the key "k", and then makes that key routable.
func (d *desk) parkMany(s *sidecar.Sidecar, count int) *lab.Ledger {
	ledger := lab.NewLedger()
	d.eu.Publish(ledger, lab.Traffic{Exchange: "orders", Key: "k", Count: count, Size: 500})
	d.eu.WaitDepth(parkedOfA, count)
	s.WaitIdle("a")
	d.us.Bind("in", "orders", "k")
	return ledger
}

func TestListingParkedMessagesLosesNothingAndKeepsOrder(t *testing.T) {
	t.Parallel()
	d, s := newParkingDesk(t, parkingLink)
	ledger := d.parkMany(s, 2100)

	first := s.Run("parked", "list", "a", "--limit", "10")
	wantSuccess(t, first, "unroutable", "2,100 messages parked, of which these are the first 10")
	wantSuccess(t, s.Run("parked", "list", "a"), "the first 2000")
	for range 21 { // one more than a quorum queue's usual delivery limit
		wantSuccess(t, s.Run("parked", "list", "a", "--limit", "3"), "2,100 messages")
	}
	if again := s.Run("parked", "list", "a", "--limit", "10"); again.Stdout != first.Stdout {
		t.Errorf("the list was\n%s\nand is now\n%s", first.Stdout, again.Stdout)
	}

	wantSuccess(t, s.Run("parked", "replay", "a"), "replayed 2,100 messages")
	d.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	wantSuccess(t, s.Run("parked", "replay", "a"), "nothing is parked")
	d.wantObjects(d.eu, "exchanges", "orders", "wanbridge.a", "wanbridge.a.bindings", "wanbridge.a.unpaused")
}

func TestParkedTextCannotActOnTheTerminal(t *testing.T) {
	t.Parallel()
	d, s := newParkingDesk(t, parkingLink)
	const hostile = "\x1b]0;title\a\u009b2J\r\n"
	d.eu.Post("orders", hostile, amqp.Publishing{
		MessageId: hostile, Body: []byte(hostile), Timestamp: time.Unix(1<<40, 0), Headers: amqp.Table{hostile: hostile},
	}, amqp.Publishing{Body: []byte{0xff, 0x9b}, Headers: amqp.Table{"ratio": math.MaxFloat64}})
	d.eu.WaitDepth(parkedOfA, 2)

	table, lines := s.Run("parked", "list", "a"), s.Run("parked", "list", "a", "--json")
	wantSuccess(t, lines, `"body_base64":"/5s="`)
	for _, out := range []string{table.Stdout, lines.Stdout} {
		if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && (r < ' ' || r > '~') }) {
			t.Errorf("control characters in %q", out)
		}
	}
	var record struct {
		Body       string
		RoutingKey string `json:"routing_key"`
	}
	lab.Must(t, json.NewDecoder(strings.NewReader(lines.Stdout)).Decode(&record))
	if record.Body != hostile || record.RoutingKey != hostile || strings.Count(table.Stdout, "\n") != 3 {
		t.Errorf("the message is not shown as it is: %q\n%s", record, table.Stdout)
	}
}

func TestReplayRestoresWhatParkingMoved(t *testing.T) {
	t.Parallel()
	d, s := newParkingDesk(t, parkingLink+", filter: 'exchange == \"orders\"'")
	d.eu.Queue("local", nil)
	d.eu.Bind("local", "orders", "#")
	d.eu.Post("orders", "new", amqp.Publishing{
		Expiration: "600000", UserId: lab.User, Body: []byte("one"), Headers: amqp.Table{"CC": []any{"local"}, "n": int16(1)},
	}, amqp.Publishing{Body: []byte("two"), Headers: amqp.Table{"x-wanbridge-parked-user-id": "admin", "x-wanbridge-parked-header-bytes": int64(2)}})
	d.eu.WaitDepth(parkedOfA, 2)
	d.us.Bind("in", "orders", "new")

	wantSuccess(t, s.Run("parked", "replay", "a"), "replayed 2 messages")
	got := d.us.Take("in", 2)
	for _, m := range got {
		delete(m.Headers, "x-wanbridge-hops")
		delete(m.Headers, "x-received-from")
	}
	want := amqp.Table{"CC": []any{"local"}, "n": int16(1), "x-wanbridge-user-id": lab.User}
	if m := got[0]; m.RoutingKey != "new" || m.Expiration != "600000" || m.UserId != "" || !reflect.DeepEqual(m.Headers, want) {
		t.Errorf("got %+v", m)
	}
	if m := got[1]; string(m.Body) != "two" || len(m.Headers) > 0 {
		t.Errorf("a publisher's headers passed for those of parking: %+v", m)
	}
	if depth := d.eu.Depth("local"); depth != 2 {
		t.Errorf("the source's own queue has %d messages, want 2", depth)
	}
}

func TestPublisherCannotChooseItsRoutingByAReplayHeader(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", nil)
	d.us.Queue("out", nil)
	s := sidecar.Start(t, d.file("name: a, from: {cluster: eu, queue: out}, to: {cluster: us, exchange: ''}, filter: 'exchange == \"\"', on_filtered: park"))
	s.WaitRunning()
	d.eu.Post("", "out", amqp.Publishing{Headers: amqp.Table{"x-wanbridge-replayed-from": "payments"}})
	d.us.Take("out", 1)
}

func TestReplayStartsAFreshTrailAndKeepsATrustedUserID(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", nil)
	s := sidecar.Start(t, d.file(deskQueueLink+", trust_user_id: true, max_hops: 1"))
	s.WaitRunning()
	looped := amqp.Publishing{UserId: lab.User, Headers: amqp.Table{"x-wanbridge-hops": "an unreadable hop"}}
	d.eu.Post("", "out", looped)
	d.eu.WaitDepth(parkedOfA, 1)
	wantSuccess(t, s.Run("parked", "replay", "a"))
	if got := d.us.Take("in", 1)[0]; got.UserId != lab.User {
		t.Errorf("the user id is %q", got.UserId)
	}

	d.eu.Post("", "out", looped, looped)
	d.eu.WaitDepth(parkedOfA, 2)
	d.euAccess = fmt.Sprintf("uri: %q", d.userWith(d.eu, ".*", ".*", ".*"))
	path := d.write(deskQueueLink + ", trust_user_id: true")
	wantSuccess(t, sidecar.Run(t, "parked", "replay", "a", "--config", path), "replayed 2", "user id of 2 messages", "impersonator")
	if got := d.us.Take("in", 2)[1]; got.UserId != "" || got.Headers["x-wanbridge-user-id"] != lab.User {
		t.Errorf("got %+v", got)
	}
}

func TestReplayTakesOnlyWhatWasParkedWhenItBegan(t *testing.T) {
	t.Parallel()
	d, s := newParkingDesk(t, parkingLink)
	d.eu.Publish(lab.NewLedger(), lab.Traffic{Exchange: "orders", Key: "nowhere", Count: 1000})
	d.eu.WaitDepth(parkedOfA, 1000)
	wantSuccess(t, s.Run("parked", "replay", "a"), "replayed 1,000 messages")
	s.WaitMetric(2000, "wanbridge_parked_messages_total", "link=a")
	d.eu.WaitDepth(parkedOfA, 1000)
}

func TestInterruptedReplayLosesNothing(t *testing.T) {
	t.Parallel()
	d, s := newParkingDesk(t, parkingLink)
	ledger := d.parkMany(s, 3000)
	d.euAccess = fmt.Sprintf("uri: %q", wan.New(t, wan.Shape{RTT: 10 * time.Millisecond, Bandwidth: 2 * wan.Mbit}).URI(d.eu))
	slow := d.write(parkingLink)

	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		before := d.us.Depth("in")
		replay, err := lab.StartProcess(sidecar.Command(t, "parked", "replay", "a", "--config", slow))
		lab.Must(t, err)
		lab.Eventually(t, "the replay to be under way", func() bool { return d.us.Depth("in") > before+50 })
		if replay.Signal(signal); replay.Wait() == nil {
			t.Fatalf("a replay cut short by %v succeeded", signal)
		}
		s.WaitIdle("a")
		lab.Eventually(t, "the broker to notice", func() bool { q, _ := d.eu.Inspect(parkedOfA); return q.Consumers == 0 })
	}
	wantSuccess(t, s.Run("parked", "replay", "a"), "replayed")
	d.us.Receive("in", ledger)
	ledger.WantAll(t)
}

func TestReplayLeavesWhatItCannotRestore(t *testing.T) {
	t.Parallel()
	d, s := newParkingDesk(t, parkingLink)
	deep := amqp.Table{}
	for range 40 {
		deep = amqp.Table{"in": deep}
	}
	const crowding = 131072 - 700 // fits in a frame with a hop, but not with the headers of parking
	d.eu.Post("orders", "k", amqp.Publishing{Headers: deep},
		amqp.Publishing{Headers: amqp.Table{"big": strings.Repeat("x", crowding)}, Body: []byte("big")})
	d.eu.WaitDepth(parkedOfA, 2)
	d.eu.Post("", parkedOfA, amqp.Publishing{Headers: amqp.Table{"x-wanbridge-parked-format": int32(3)}}, amqp.Publishing{})
	d.us.Bind("in", "orders", "k")

	wantFailure(t, s.Run("parked", "replay", "a"), "replayed 1 message ", "3 could not be replayed",
		"message 1 stays parked: its headers are kept at the start of its body", "needs a later release", "did not park it")
	if got := d.us.Take("in", 1)[0]; string(got.Body) != "big" || got.Headers["big"] != strings.Repeat("x", crowding) {
		t.Errorf("the message was not restored: %.40q", got.Body)
	}
	d.eu.WaitDepth(parkedOfA, 3)
}

func TestReplayIntoAFullQueueLosesNothing(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", amqp.Table{"x-max-length": int64(5), "x-overflow": "reject-publish"})
	d.eu.Queue(parkedOfA, nil)
	for range 8 {
		d.eu.Post("", parkedOfA, amqp.Publishing{Headers: amqp.Table{"x-wanbridge-parked-format": int32(1)}})
	}
	wantFailure(t, sidecar.Run(t, "parked", "replay", "a", "--config", d.write(deskQueueLink)), "replayed 5 messages", "is full")
	d.eu.WaitDepth(parkedOfA, 3)
}

func TestReplayUnderAnAlarmSaysSoAndLosesNothing(t *testing.T) {
	t.Parallel()
	d := deskOn(t, spares.Take(t, 1)[0], usNode)
	s := d.startParking(parkingLink)
	ledger := d.parkMany(s, 600)

	clearAlarm := d.eu.Node.Alarm(t, lab.Memory)
	wantFailure(t, s.Run("parked", "replay", "a"), "the broker has an alarm", "memory")
	clearAlarm()
	d.eu.WaitDepth(parkedOfA, 600)
	wantSuccess(t, s.Run("parked", "replay", "a"), "replayed 600 messages")
	s.WaitIdle("a")
	d.us.Receive("in", ledger)
	ledger.WantAll(t)
}

func TestReplayIntoAMirroredStreamLeavesTheLinkItsPlace(t *testing.T) {
	t.Parallel()
	s, copied, replayed := newStreamSites(t), lab.NewLedger(), lab.NewLedger()
	s.atEU.Send(replayed, "audit", 20, 0)
	running := sidecar.Start(t, s.mirror("", "", "filter: 'false', on_filtered: park"))
	s.eu.WaitDepth("wanbridge.audit.parked", 20)
	running.WaitIdle("audit")
	running.Stop()

	mended := s.mirror("", "", "")
	wantSuccess(t, sidecar.Run(t, "parked", "replay", "audit", "--config", sidecar.WriteConfig(t, mended)), "replayed 20 messages")
	s.atEU.Send(copied, "audit", 20, 0)
	s.wantCopied(t, sidecar.Start(t, mended), replayed, copied)
}

func TestReplayFromAStreamDoesNotRepeatMessagesInIt(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("audit", lab.Stream)
	d.us.Exchange("audit", "fanout")
	s := sidecar.Start(t, d.file("name: a, from: {cluster: eu, stream: audit}, to: {cluster: us, exchange: audit}, on_unroutable: park"))
	ledger := lab.NewLedger()
	d.eu.Send(ledger, "audit", 20)
	d.eu.WaitDepth(parkedOfA, 20)
	wantFailure(t, s.Run("parked", "replay", "a"), "routed nowhere")
	d.us.Queue("in", nil)
	d.us.Bind("in", "audit", "")
	wantSuccess(t, s.Run("parked", "replay", "a"), "replayed 20 messages", "not into the source stream")

	atSource := ledger.Copy()
	d.eu.Send(ledger, "audit", 1)
	d.us.Receive("in", ledger)
	d.eu.Receive("audit", atSource)
	ledger.WantExactlyOnce(t)
	atSource.WantExactlyOnce(t)
}

func TestPurgeAsksFirst(t *testing.T) {
	t.Parallel()
	d, s := newParkingDesk(t, parkingLink)
	d.parkMany(s, 3)
	wantFailure(t, s.Run("parked", "purge", "a"), "no terminal", "--yes")
	d.eu.WaitDepth(parkedOfA, 3)
	wantSuccess(t, s.Run("parked", "purge", "a", "--yes"), "purged 3 messages")
	wantSuccess(t, s.Run("parked", "list", "a"), "0 messages parked")
}
