package test

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

func (d *desk) checkOnline(links ...string) sidecar.Result {
	return sidecar.Run(d.t, "check", "--online", "--config", d.write(links...))
}

func TestOnlineCheckChangesNothing(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", nil)
	d.eu.Post("", "out", amqp.Publishing{})
	d.eu.Queue("audit", lab.Stream)
	d.eu.Exchange("orders", "topic")
	d.us.Exchange("orders", "fanout")
	d.us.Queue("all", nil)
	d.us.Bind("all", "orders", "")

	wantSuccess(t, d.checkOnline(strings.Replace(parkingLink, "name: a", "name: b", 1), deskQueueLink,
		"name: c, from: {cluster: eu, queue: new, declare: true}, to: {cluster: us, queue: all}",
		"name: d, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}",
		"name: e, from: {cluster: eu, queue_pattern: '^none'}, to: {cluster: us}",
	), `link a: warning: us`, `queue "in" does not exist`, "link e: warning: no queue matches", "the brokers are ready")
	d.wantObjects(d.eu, "queues", "out", "audit")
	d.wantObjects(d.us, "queues", "all")
	if d.us.Depth("all") != 0 || d.eu.Take("out", 1)[0].Redelivered {
		t.Error("the check published or consumed")
	}
}

func TestOnlineCheckReportsMissingObjectsAndPermissions(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	links := []string{deskQueueLink, strings.Replace(parkingLink, "name: a", "name: b", 1)}
	wantFailure(t, d.checkOnline(append(links, "name: c, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}")...),
		`queue "out" does not exist`, fmt.Sprintf(`eu, vhost %q: exchange "orders" does not exist`, d.eu.Name),
		fmt.Sprintf(`us, vhost %q: exchange "orders" does not exist`, d.us.Name), "link c: ", "4 errors")

	d.eu.Queue("out", nil)
	d.eu.Exchange("orders", "topic")
	d.us.Exchange("orders", "topic")
	d.euAccess, d.usAccess = fmt.Sprintf("uri: %q", d.userWith(d.eu, "^$", "^$", "^$")), fmt.Sprintf("uri: %q", d.userWith(d.us, "^$", "^$", "^$"))
	links[0] = strings.Replace(links[0], "queue: in", "queue: in, declare: true", 1) + ", on_demand: true"
	wantFailure(t, d.checkOnline(links...), `permission on queue "wanbridge.@demand.`,
		`read permission on queue "out"`, "configure permission on wanbridge.a.parked, wanbridge.a.pause, wanbridge.a.lease",
		"write permission on amq.default, for parking", `configure permission on queue "in"`, "amq.default, by which a queue is reached",
		`write permission on queue "wanbridge.b"`, `write permission on exchange "orders"`, "cannot see whether")
}

func TestOnlineCheckWarnsOfASourceThatCouldDiscardMessages(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.us.Queue("in", nil)
	d.eu.Queue("limited", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(5)})
	d.eu.Queue("raised", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(2147483647)})
	d.eu.Queue("usual", lab.Quorum)
	lab.Must(t, d.eu.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare("fleeting", true, true, false, false, nil)
		return err
	}))
	var links []string
	for _, queue := range []string{"limited", "raised", "usual", "fleeting"} {
		links = append(links, fmt.Sprintf("name: %s, from: {cluster: eu, queue: %[1]s}, to: {cluster: us, queue: in}", queue))
	}
	hasDefaultLimit := !d.eu.Node.Version(t).Is(3)

	for _, d.euAccess = range []string{d.euAccess, fmt.Sprintf("uri: %q", d.eu.URI())} {
		result := d.checkOnline(links...)
		wantFailure(t, result, ": 1 error", `"limited" discards a message after 5`, `"fleeting" is auto-delete`)
		if strings.Contains(result.Stderr, "link raised") || strings.Contains(result.Stderr, `"usual" discards a message after 20`) != hasDefaultLimit {
			t.Errorf("wrong warnings:\n%s", result.Stderr)
		}
	}
	d.wantObjects(d.eu, "queues", "limited", "raised", "usual", "fleeting")
}

func TestOnlineCheckReportsLoginsAndEqualClusterNames(t *testing.T) {
	t.Parallel()
	d := deskOn(t, euNode, euNode)
	d.eu.Queue("out", nil)
	d.usAccess = fmt.Sprintf("uri: %q", wan.New(t, wan.Shape{}).URI(d.us))
	wantSuccess(t, d.checkOnline(deskQueueLink), `cluster us: warning: its brokers report the cluster name "eu", as those of eu do`)

	d.usAccess = strings.Replace(d.usAccess, ":"+lab.Password+"@", ":c4nary@", 1)
	result := d.checkOnline(deskQueueLink, "name: b, from: {cluster: eu, queue: out}, to: {cluster: us, queue: other}")
	if wantFailure(t, result, "cluster us: login refused", ": 1 error"); strings.Contains(result.Stderr, "c4nary") {
		t.Errorf("the password is shown:\n%s", result.Stderr)
	}
}
