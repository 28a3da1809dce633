package test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// documented adds a user with the patterns that the manual gives under a heading, for a link's name.
func (d *desk) documented(v *lab.VHost, heading, link string) (uri string) {
	manual, err := os.ReadFile("../docs/permissions.md")
	lab.Must(d.t, err)
	found := regexp.MustCompile("# " + heading + "\n'(.*)' '(.*)' '(.*)'\n").FindStringSubmatch(strings.ReplaceAll(string(manual), "sales", link))
	if found == nil {
		d.t.Fatalf("the manual has no patterns for %q", heading)
	}
	return d.userWith(v, found[1], found[2], found[3])
}

func (d *desk) useDocumented(from, to string) {
	d.euAccess, d.usAccess = fmt.Sprintf("uri: %q", d.documented(d.eu, from, "a")), fmt.Sprintf("uri: %q", d.documented(d.us, to, "a"))
}

// overHopLimit is parked by a queue link with max_hops: 1.
var overHopLimit = amqp.Publishing{Headers: amqp.Table{"x-wanbridge-hops": "an unreadable hop"}}

func TestDocumentedPermissionsSufficeForEveryCommand(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ from, to, link, exchange, key string }{
		{"From a queue", "To a queue", deskQueueLink + ", max_hops: 1", "", "out"},
		{"From an exchange", "To an exchange", parkingLink, "orders", "k"},
	} {
		t.Run(c.from, func(t *testing.T) {
			t.Parallel()
			d := newDesk(t)
			d.eu.Queue("out", nil)
			d.eu.Exchange("orders", "topic")
			d.us.Exchange("orders", "topic")
			d.useDocumented(c.from, c.to)
			path := d.write(c.link)
			checked := sidecar.Run(t, "check", "--online", "--config", path)
			const forReports = `lacks permission on "wanbridge.@status"` // which a link's own patterns leave out
			if wantSuccess(t, checked, "the brokers are ready", forReports); strings.Contains(strings.ReplaceAll(checked.Stderr, forReports, ""), "lacks") {
				t.Errorf("check wants more:\n%s", checked.Stderr)
			}

			s := sidecar.StartFile(t, path)
			s.WaitRunning()
			message := overHopLimit
			if c.exchange != "" {
				message = amqp.Publishing{}
			}
			d.eu.Post(c.exchange, c.key, message)
			d.eu.WaitDepth(parkedOfA, 1)
			d.us.Queue("in", nil)
			d.us.Bind("in", "orders", "k")
			for _, command := range [][]string{{"pause"}, {"resume"}, {"parked", "list"}, {"parked", "replay"}} {
				wantSuccess(t, s.Run(append(command, "a")...))
			}
			d.us.Take("in", 1)
			if strings.Contains(s.Log(), "ACCESS_REFUSED") {
				t.Errorf("the link was refused something:\n%s", s.Log())
			}
		})
	}
}

func TestOneSpokeCannotReadAnothersBuffer(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Exchange("orders", "topic")
	// One name is a prefix of the other, as careless patterns would overlook.
	d.euAccess = fmt.Sprintf("uri: %q", d.documented(d.eu, "From an exchange", "spoke-2"))
	sidecar.Start(t, d.file("name: spoke-2, from: {cluster: eu, exchange: orders, bindings: ['#']}, to: {cluster: us, queue: in}")).WaitRunning()

	conn, err := amqp.Dial(d.documented(d.eu, "From an exchange", "spoke"))
	lab.Must(t, err)
	defer conn.Close()
	for _, queue := range []string{"wanbridge.spoke-2", "wanbridge.spoke-2.parked"} {
		for name, attempt := range map[string]func(*amqp.Channel) error{
			"read":   func(ch *amqp.Channel) error { _, _, err := ch.Get(queue, false); return err },
			"purge":  func(ch *amqp.Channel) error { _, err := ch.QueuePurge(queue, false); return err },
			"delete": func(ch *amqp.Channel) error { _, err := ch.QueueDelete(queue, false, false, false); return err },
			"unbind": func(ch *amqp.Channel) error { return ch.QueueUnbind(queue, "#", "orders", nil) },
		} {
			ch, err := conn.Channel()
			lab.Must(t, err)
			if err := attempt(ch); amqp091.Code(err) != amqp.AccessRefused {
				t.Errorf("%s %s: %v", name, queue, err)
			}
		}
	}
}

func TestLinkBetweenOthersBrokersDeclaresNothing(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", lab.Quorum)
	d.us.Queue("in", nil)
	d.useDocumented("From someone else's queue", "To someone else's queue")
	const link = "name: a, from: {cluster: eu, queue: out, declare: false}, to: {cluster: us, queue: in, declare: false}, max_hops: 1"
	s := sidecar.Start(t, d.file(link))
	s.WaitRunning()
	wantSuccess(t, s.Run("check", "--online"), `"wanbridge.a.parked" does not exist`, "cannot be paused")
	wantFailure(t, s.Run("pause", "a"), "Ask the broker's owner")

	d.eu.Post("", "out", overHopLimit)
	s.WaitLink("a", "trouble with parking", func(l bridge.LinkStatus) bool { return l.State == "blocked" && strings.Contains(l.Reason, "parking") })
	ledger := lab.NewLedger()
	d.eu.Send(ledger, "out", 3000)
	d.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	s.Stop()
	d.eu.WaitDepth("out", 1)
	d.wantObjects(d.eu, "queues", "out")

	d.eu.Queue(parkedOfA, nil)
	d.eu.Queue("wanbridge.a.pause", nil)
	d.euAccess = fmt.Sprintf("uri: %q", d.userWith(d.eu, "^$", `^amq\.default$`, `^(out|wanbridge\.a\..+)$`))
	s = sidecar.Start(t, d.file(link))
	d.eu.WaitDepth(parkedOfA, 1)
	wantSuccess(t, s.Run("parked", "replay", "a"), "replayed 1 message")
	d.us.Take("in", 1)
	wantSuccess(t, s.Run("pause", "a"))
	s.WaitState("a", "paused")
}

func TestArgumentsReachTheQueuesAtBothEndsAndTheConsumer(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	s := sidecar.Start(t, d.file(`name: a,
      from: {cluster: eu, queue: out, declare: true, arguments: {x-queue-type: quorum, x-delivery-limit: 77}, consumer_arguments: {x-priority: 5}},
      to: {cluster: us, queue: in, arguments: {x-max-priority: 3}}`))
	s.WaitRunning()
	type withArguments struct{ Arguments map[string]any }
	var from, to struct {
		withArguments
		Consumers []withArguments `json:"consumer_details"`
	}
	lab.Eventually(t, "the consumer to be listed", func() bool {
		d.eu.Node.Get(t, d.eu.Path("queues", "out"), &from)
		return len(from.Consumers) > 0
	})
	d.us.Node.Get(t, d.us.Path("queues", "in"), &to)
	if from.Arguments["x-queue-type"] != "quorum" || from.Arguments["x-delivery-limit"] != 77.0 ||
		from.Consumers[0].Arguments["x-priority"] != 5.0 || to.Arguments["x-max-priority"] != 3.0 {
		t.Errorf("the source is %+v and the destination %+v", from, to)
	}
}
