package test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

type auditLine struct {
	Time                            time.Time
	Link, Outcome, Reason, Exchange string
	MessageID                       string `json:"message_id"`
	MessageIDBase64                 []byte `json:"message_id_base64"`
	CorrelationID                   string `json:"correlation_id"`
	Key                             string `json:"routing_key"`
	Size                            int
}

// auditLines waits until a file has so many lines, and returns them by link and routing key.
func auditLines(t *testing.T, path string, count int) map[string]auditLine {
	t.Helper()
	var text []byte
	lab.Eventually(t, "the lines of the audit log", func() bool {
		text, _ = os.ReadFile(path)
		return strings.Count(string(text), "\n") == count
	})
	if strings.Contains(string(text), "secret") {
		t.Errorf("the audit log shows a body:\n%s", text)
	}
	lines := map[string]auditLine{}
	for encoded := range strings.Lines(string(text)) {
		var line auditLine
		lab.Must(t, json.Unmarshal([]byte(encoded), &line))
		lines[line.Link+" "+line.Key] = line
	}
	return lines
}

func TestAuditLogSaysWhatBecameOfEachMessageAndWhen(t *testing.T) {
	t.Parallel()
	d, path := newDesk(t), filepath.Join(t.TempDir(), "audit.jsonl")
	d.eu.Exchange("orders", "topic")
	d.us.Exchange("orders", "topic")
	d.us.Queue("in", nil)
	d.us.Bind("in", "orders", "crosses")
	link := parkingLink + `, filter: 'routing_key != "filtered"'`
	s := sidecar.Start(t, d.file(link+", audit: all", strings.Replace(link, "name: a", "name: b", 1)), "--audit-log", path)
	s.WaitRunning()
	began, body := time.Now().Truncate(time.Millisecond), []byte("secret")
	d.eu.Post("orders", "crosses", amqp.Publishing{MessageId: "4711", CorrelationId: "c\n\"", Body: body})
	d.eu.Post("orders", "filtered", amqp.Publishing{MessageId: "\xff\x00", Body: body})
	d.eu.Post("orders", "nowhere", amqp.Publishing{Body: body})

	lines := auditLines(t, path, 5)
	for name, want := range map[string]string{
		"a crosses": "forwarded ", "a filtered": "dropped filtered", "a nowhere": "parked unroutable",
		"b filtered": "dropped filtered", "b nowhere": "parked unroutable",
	} {
		if got := lines[name]; got.Outcome+" "+got.Reason != want || got.Exchange != "orders" || got.Size != len(body) || got.Time.Before(began) {
			t.Errorf("the line of %s is %+v, want %s", name, got, want)
		}
	}
	if text, binary := lines["a crosses"], lines["a filtered"]; text.MessageID != "4711" || text.CorrelationID != "c\n\"" || string(binary.MessageIDBase64) != "\xff\x00" {
		t.Errorf("the ids are not those of the messages: %+v", lines)
	}
	s.CheckAccounts()
	s.WaitLink("a", "to say why its message is parked", func(l bridge.LinkStatus) bool { return l.ParkedReasons["unroutable"] == 1 })

	lab.Must(t, os.Rename(path, path+".1"))
	s.Signal(syscall.SIGHUP)
	s.WaitLog("the audit log was reopened")
	d.eu.Post("orders", "crosses", amqp.Publishing{})
	auditLines(t, path, 1)
	auditLines(t, path+".1", 5)
}

func TestFullAuditLogStopsNoLinkAndAsksForAttention(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip("this system has no device that is always full")
	}
	d, ledger := newDesk(t), lab.NewLedger()
	d.eu.Queue("out", nil)
	d.us.Queue("in", nil)
	s := sidecar.Start(t, d.file(deskQueueLink+", audit: all"), "--audit-log", "/dev/full")
	d.eu.Send(ledger, "out", 200)
	d.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	s.WaitMetric(200, "wanbridge_audit_lines_lost_total")
	waitHealth(s, "a", "attention", "audit")
}

func TestForwardedAtReachesEveryKindOfDestination(t *testing.T) {
	t.Parallel()
	const header = "x-wanbridge-forwarded-at"
	d := newDesk(t)
	d.eu.Queue("out", nil)
	d.eu.Queue("out2", nil)
	d.eu.Queue("log", lab.Stream)
	d.eu.Exchange("orders", "topic")
	d.us.Exchange("orders", "topic")
	d.us.Queue("in", nil)
	d.us.Queue("bound", nil)
	d.us.Queue("read", nil)
	d.us.Queue("log", lab.Stream)
	d.us.Bind("bound", "orders", "k")
	s := sidecar.Start(t, d.file(parkingLink+", forwarded_at: true",
		"name: back, from: {cluster: us, exchange: orders, bindings: ['#']}, to: {cluster: eu, exchange: orders}, forwarded_at: true, max_hops: 4",
		"name: q, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}, forwarded_at: true",
		"name: qs, from: {cluster: eu, queue: out2}, to: {cluster: us, stream: filled}, forwarded_at: true",
		"name: s, from: {cluster: eu, stream: log}, to: {cluster: us, stream: log}, forwarded_at: true",
		// RabbitMQ 3.10 shows no annotations to an AMQP 0-9-1 consumer, so a link that does not stamp reads the copy.
		"name: r, from: {cluster: us, stream: log}, to: {cluster: us, queue: read}"))
	s.WaitRunning()
	began, m := time.Now().UnixMilli(), amqp.Publishing{Body: []byte("m"), Headers: amqp.Table{header: int64(1)}}
	d.eu.Post("orders", "k", m)
	for _, queue := range []string{"out", "out2", "log"} {
		d.eu.Post("", queue, m)
	}
	for _, queue := range []string{"bound", "in", "filled", "read"} {
		var arguments amqp.Table
		if queue == "filled" {
			arguments = amqp.Table{"x-stream-offset": "first"}
		}
		ch := d.us.Channel()
		lab.Must(t, ch.Qos(1, 0, false))
		deliveries, err := ch.Consume(queue, "", false, false, false, false, arguments)
		lab.Must(t, err)
		var got any
		select {
		case m := <-deliveries:
			got = m.Headers[header]
		case <-time.After(lab.Patience):
		}
		if at, _ := got.(int64); at < began || at > time.Now().UnixMilli() {
			t.Errorf("in %s the header is %#v, want a time from %d on", queue, got, began)
		}
	}
	s.WaitMetric(1, "wanbridge_dropped_messages_total", "link=back", "reason=cycle") // the stamp hides no echo
	s.CheckAccounts()
}
