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
