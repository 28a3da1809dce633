package test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// withAndWithoutManagement runs a test on a file that has the source's management API, and on one that has not.
func withAndWithoutManagement(t *testing.T, test func(t *testing.T, d *desk)) {
	t.Helper()
	for _, managed := range []bool{true, false} {
		t.Run(fmt.Sprint("management ", managed), func(t *testing.T) {
			t.Parallel()
			d := newDesk(t)
			if !managed {
				d.euAccess = streamAccess(d.eu.URI(), d.eu.StreamURI())
			}
			test(t, d)
		})
	}
}

func declareAutoDelete(t *testing.T, v *lab.VHost, queue string) {
	t.Helper()
	lab.Must(t, v.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, true, false, false, nil)
		return err
	}))
}

func TestSourcesThatALinkWouldHarmAreRefused(t *testing.T) {
	t.Parallel()
	withAndWithoutManagement(t, func(t *testing.T, d *desk) {
		declareAutoDelete(t, d.eu, "fleeting")
		d.eu.Send(lab.NewLedger(), "fleeting", 100)
		d.eu.Queue("log", lab.Stream)
		long := strings.Repeat("l", 200)
		d.eu.Queue(long, lab.Stream)
		d.eu.Exchange("shards", "x-consistent-hash")
		d.eu.Exchange("history", "x-recent-history")
		d.us.Queue("in", nil)
		causes := map[string]struct{ from, reason, remedy string }{
			"fleeting": {"queue: fleeting", "is auto-delete", "auto_delete: allow"},
			"log":      {"queue: log", "is a stream", "Write `stream`"},
			"long":     {"queue: " + long, "is a stream", "Write `stream`"},
			"shards":   {`exchange: shards, bindings: ["1"]`, "x-consistent-hash", "in front of it"},
			"history":  {`exchange: history, bindings: ["#"]`, "x-recent-history", "in front of it"},
		}
		var links []string
		for name, c := range causes {
			links = append(links, fmt.Sprintf("name: %s, from: {cluster: eu, %s}, to: {cluster: us, queue: in}", name, c.from))
		}
		running, checked := sidecar.Start(t, d.file(links...)), d.checkOnline(links...)
		for name, c := range causes {
			wantText(t, waitReason(t, running, name, "down", c.reason).Remedy, c.remedy)
			wantFailure(t, checked, c.reason, c.remedy)
		}
		running.Stop()
		d.eu.WaitDepth("fleeting", 100)
		if _, err := d.eu.Inspect("wanbridge.shards"); err == nil {
			t.Error("the link has a buffer, which would take a share of the messages")
		}
	})
}

func TestExchangeThatAppearsLaterIsRefusedToo(t *testing.T) {
	t.Parallel()
	withAndWithoutManagement(t, func(t *testing.T, d *desk) {
		d.us.Queue("in", nil)
		running := sidecar.Start(t, d.file(`name: a, from: {cluster: eu, exchange: events, bindings: ["1"]}, to: {cluster: us, queue: in}`))
		waitReason(t, running, "a", "down", "NOT_FOUND")
		d.eu.Exchange("events", "x-consistent-hash")
		link := running.WaitLink("a", "to see the exchange", func(l bridge.LinkStatus) bool { return !strings.Contains(l.Reason, "NOT_FOUND") })
		wantText(t, link.State+link.Reason+link.Remedy, "down", "x-consistent-hash", "in front of it")
		lab.Must(t, boundExactly(t, d.eu)())

		d.eu.Delete("exchanges", "events")
		d.eu.Exchange("events", "topic")
		running.WaitRunning()
	})
}

func TestPatternsPassOverSourcesThatALinkWouldHarm(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	declareAutoDelete(t, d.eu, "a.fleeting")
	d.eu.Queue("a.jobs", nil)
	d.eu.Exchange("a.shards", "x-consistent-hash")
	d.eu.Exchange("a.events", "topic")
	d.us.Exchange("a.events", "topic")
	running := sidecar.Start(t, d.file(
		`name: q, from: {cluster: eu, queue_pattern: '^a\.'}, to: {cluster: us}`,
		`name: x, from: {cluster: eu, exchange_pattern: '^a\.', bindings: ["#"]}, to: {cluster: us}`))
	lab.Until(t, "links for the two others", func() error {
		var sources []string
		for _, link := range running.Status().Links {
			sources = append(sources, link.From.Name)
		}
		if got := strings.Join(sources, " "); got != "a.jobs a.events" {
			return fmt.Errorf("there are links from %s", got)
		}
		return nil
	})
}

func TestMissingDestinationIsDeclaredLikeTheSource(t *testing.T) {
	t.Parallel()
	arguments := amqp.Table{"x-queue-type": "quorum", "x-dead-letter-exchange": "dead", "x-delivery-limit": int32(50)}
	begin := func(t *testing.T, adjust func(*desk)) (*desk, *sidecar.Sidecar) {
		t.Parallel()
		d := newDesk(t)
		d.eu.Queue("out", arguments)
		adjust(d)
		running := sidecar.Start(t, d.file(deskQueueLink))
		running.WaitRunning()
		return d, running
	}
	t.Run("so that the application's own declaration passes", func(t *testing.T) {
		d, running := begin(t, func(*desk) {})
		d.us.Queue("in", arguments)
		running.WaitLog("like the source")
	})
	t.Run("or with its type, if the user may not dead-letter", func(t *testing.T) {
		d, running := begin(t, func(d *desk) { d.usAccess = fmt.Sprintf("uri: %q", d.userWith(d.us, "^in$", `^amq\.default$`, "^$")) })
		var queue struct{ Arguments map[string]string }
		if d.us.Node.Get(t, d.us.Path("queues", "in"), &queue); !reflect.DeepEqual(queue.Arguments, map[string]string{"x-queue-type": "quorum"}) {
			t.Errorf("the arguments are %v", queue.Arguments)
		}
		running.WaitLog("only the source's type")
	})
	t.Run("and needs attention while its limits discard for want of a consumer", func(t *testing.T) {
		d, running := begin(t, func(d *desk) {
			d.eu.Delete("queues", "out")
			d.eu.Queue("out", amqp.Table{"x-max-length": int64(50)})
		})
		wantText(t, waitHealth(running, "a", "attention", "discarding").Attention[0].Reason, "x-max-length")
		_, err := d.us.Channel().Consume("in", "", true, false, false, false, nil)
		lab.Must(t, err)
		waitHealth(running, "a", "ok")
	})
	t.Run("or with a notice, without management", func(t *testing.T) {
		_, running := begin(t, func(d *desk) { d.euAccess = fmt.Sprintf("uri: %q", d.eu.URI()) })
		wantText(t, fmt.Sprint(running.Link("a").Notices), `declared the missing queue "in"`, "default type")
	})
}
