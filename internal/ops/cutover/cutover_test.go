package cutover

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// estate is the management APIs of blue and green, and a scripted broker for blue's AMQP. Until a test changes it, blue is safe.
// The replies follow those of RabbitMQ 3.13.7 and 4.2.5.
type estate struct {
	t      *testing.T
	broker *scripted.Broker
	links  string
	more   string // the file's definitions
	vhost  string

	mu      sync.Mutex
	replies map[string]string // JSON, by route; a route with none is answered 500
	asked   map[string]bool
}

const (
	ordersQueue = `{"name": "orders", "type": "quorum", "durable": true}`
	lease       = `{"name": "wanbridge.l.lease", "exclusive": true}`
	ordersLink  = "{name: l, from: {cluster: blue, queue: orders}, to: {cluster: green}}"
	connection  = `"name": "10.0.0.7:50000 -> 10.0.0.1:5672", "vhost": "shop", "user": "billing"`
)

func newEstate(t *testing.T) *estate {
	e := &estate{
		t: t, broker: scripted.Start(t, "4.2.5"), links: ordersLink, asked: map[string]bool{},
		more: "definitions: [{name: shop, from: {cluster: blue}, to: {cluster: green}}]",
	}
	e.broker.Queue("orders", scripted.Table{"x-queue-type": "quorum"})
	cluster, _ := config.ParseCluster("", e.broker.URI("ops"))
	conn, err := amqp091.Network{Dialer: dial.New(nil)}.Connector(cluster, "shop", "", "").Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	e.replies = map[string]string{
		"blue whoami":  `{"name": "ops", "tags": ["monitoring"]}`,
		"blue nodes":   `[{"name": "a", "running": true, "applications": [{"name": "rabbit"}, {"name": "rabbitmq_shovel"}, {"name": "rabbitmq_federation"}]}]`,
		"blue shovels": "[]", "blue federation-links": "[]", "blue connections": "[]", "blue connections statistics": "[]",
		"blue queues/shop totals":     `[{"name": "orders", "state": "running", "messages": 0}]`,
		"blue queues/shop statistics": `[{"name": "orders", "message_stats": {"publish": 7}}]`,
	}
	for _, cluster := range []string{"blue", "green"} {
		e.replies[cluster+" overview"] = fmt.Sprintf(`{"cluster_name": %q, "rabbitmq_version": "4.2.5"}`, conn.Name())
		e.replies[cluster+" vhosts"], e.replies[cluster+" queues/shop"] = `[{"name": "shop"}]`, "["+ordersQueue+"]"
		for _, list := range []string{"exchanges", "bindings", "policies"} {
			e.replies[cluster+" "+list+"/shop"] = "[]"
		}
	}
	e.replies["blue queues/shop"] = "[" + ordersQueue + "," + lease + "]"
	return e
}

func (e *estate) set(route, reply string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.replies[route] = reply
}

// holds gives blue one more queue, with three messages of which one is unacked.
func (e *estate) holds(name string) {
	const totals = `[{"name": %q, "state": "running", "messages": 3, "messages_ready": 2, "messages_unacknowledged": 1}, %s`
	if name == "orders" {
		e.set("blue queues/shop totals", fmt.Sprintf(totals, name, "{}]"))
		return
	}
	e.declares(fmt.Sprintf(`{"name": %q}`, name))
	e.set("blue queues/shop totals", fmt.Sprintf(totals, name, e.replies["blue queues/shop totals"][1:]))
}

func (e *estate) declares(queue string) {
	e.set("blue queues/shop", "["+queue+","+e.replies["blue queues/shop"][1:])
}

func (e *estate) connects(properties string) {
	e.set("blue connections", "[{"+connection+"}]")
	e.set("blue connections statistics", "[{"+connection+`, "peer_host": "10.0.0.7", "client_properties": {`+properties+"}}]")
}

func (e *estate) serve(cluster string) string {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		route := cluster + " " + strings.TrimPrefix(r.URL.Path, "/api/")
		switch {
		case r.Method != http.MethodGet:
			e.t.Errorf("%s got a %s", route, r.Method)
		case r.FormValue("enable_queue_totals") != "":
			route += " totals"
		case r.FormValue("disable_stats") == "" && (strings.Contains(route, "queues") || strings.Contains(route, "connections")):
			route += " statistics"
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.asked[route] = true; e.replies[route] == "" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, e.replies[route])
	}))
	e.t.Cleanup(api.Close)
	return api.URL
}

func (e *estate) check() *Check {
	e.t.Helper()
	file, err := config.Parse("w.yaml", fmt.Appendf(nil, `
clusters: {blue: {uri: "%s/shop", stream_uri: %q, management: %q}, green: {uri: "amqp://127.0.0.1:1/shop", stream_uri: "rabbitmq-stream://127.0.0.1:1", management: %q}}
links: [%s]
%s`, e.broker.URI("ops"), e.broker.StreamURI("ops"), e.serve("blue"), e.serve("green"), e.links, e.more), config.Options{})
	if err != nil {
		e.t.Fatal(err)
	}
	check, err := New(file, amqp091.Network{Dialer: dial.New(nil)}, "blue", e.vhost)
	if err != nil {
		e.t.Fatal(err)
	}
	check.FigureAge = 10 * time.Millisecond
	return check
}

func wantFinding(t *testing.T, report Report, kind Kind, text string) {
	t.Helper()
	for _, f := range report.Findings {
		if !report.Safe && f.Kind == kind && strings.Contains(f.Text+" -> "+f.Remedy, text) && f.Remedy != "" {
			return
		}
	}
	t.Errorf("want a finding of the kind %s with %q, got\n%s%s", kind, text, report.List(), report.Verdict())
}

func TestSidecarsAndTheirRecordsAreNotInTheWay(t *testing.T) {
	e := newEstate(t)
	e.connects(`"product": "wanbridge", "connection_name": "wanbridge blue publish consume"`)
	for _, record := range []string{"l.bindings", "l.lineage", "l.pause", "l.witness.pause", "l.note.pause", "l.interim.bindings", "@links"} {
		e.holds("wanbridge." + record)
	}
	report := e.check().Run(t.Context())
	if text, _ := json.Marshal(report); string(text) != `{"cluster":"blue","safe":true,"findings":[]}` {
		t.Errorf("got %s", text)
	}
	for _, method := range []string{"queue.declare", "basic.get", "basic.consume", "basic.publish"} {
		if calls := e.broker.Calls(method); len(calls) > 0 {
			t.Errorf("the broker got %v", calls)
		}
	}
}

func TestEachObstacleIsListedWithItsNextStep(t *testing.T) {
	onDemand := strings.Replace(ordersLink, "{name: l", "{on_demand: true, name: l", 1)
	reply := func(route, reply string) func(*estate) { return func(e *estate) { e.set(route, reply) } }
	holds := func(queue, links string) func(*estate) { return func(e *estate) { e.links = links; e.holds(queue) } }
	connects := func(properties string) func(*estate) { return func(e *estate) { e.connects(properties) } }
	demand := func(consumers int) func(*estate) {
		return func(e *estate) {
			holds("orders", onDemand)(e)
			e.set("green queues/shop statistics", fmt.Sprintf(`[{"name": "orders", "consumers": %d}]`, consumers))
		}
	}
	for _, c := range []struct {
		kind   Kind
		text   string
		change func(*estate)
	}{
		{Queue, `"orders" holds 3 messages (1 unacked); link "l" is taking them`, holds("orders", ordersLink)},
		{Queue, `no link will take them -> Add a link`, holds("dead", ordersLink)},
		{Queue, `"wanbridge.l.unheard-of" holds`, holds("wanbridge.l.unheard-of", ordersLink)},
		{Queue, `would take them, but is not running`, holds("orders", "{name: p, from: {cluster: blue, queue_pattern: ^ord}, to: {cluster: green}}")},
		{Queue, `is paused -> Run`, func(e *estate) { e.holds("orders"); e.holds("wanbridge.l.witness.pause") }},
		{Queue, `will not take them, since it is on demand and the queue has no consumer at green`, demand(0)},
		{Queue, `only as consumers at green ask`, demand(1)},
		{Queue, `holds 4 messages`, reply("blue queues/shop totals", `[{"name": "orders", "state": "running", "messages": 4, "messages_ready": 0}]`)},
		{Buffer, `link "l" is taking them`, holds("wanbridge.l", "{name: l, from: {cluster: blue, exchange: x, bindings: a}, to: {cluster: green}}")},
		{Buffer, `left from the link "old"`, holds("wanbridge.old", ordersLink)},
		{Buffer, `"wanbridge.l.interim" holds`, holds("wanbridge.l.interim", ordersLink)},
		{Buffer, `link "l" is to take them over`, holds("wanbridge.old", strings.Replace(ordersLink, "{", "{renamed_from: old, ", 1))},
		{Parked, `link "l" has parked them`, holds("wanbridge.l.parked", ordersLink)},
		{Parked, `left from the link "old"`, holds("wanbridge.old.parked", ordersLink)},
		{Stream, `no link mirrors stream "log"`, func(e *estate) { e.declares(`{"name": "log", "type": "stream"}`) }},
		{Application, `"invoices" has 1 connection as the user "billing" from 10.0.0.7`, connects(`"connection_name": "invoices", "product": "Pika"`)},
		{Application, `"wanbridge blue l consume" has`, connects(`"connection_name": "wanbridge blue l consume"`)},
		{Application, `"a client with no name" has 1 connection as the user "billing" from 10.0.0.7`, reply("blue connections", "[{"+connection+"}]")},
		{Shovel, `"Shovel far" has`, connects(`"connection_name": "Shovel far"`)},
		{Shovel, `shovel "static" runs`, reply("blue shovels", `[{"name": "static"}]`)},
		{Federation, `"Federation link (upstream: blue, policy: p)" has`, connects(`"connection_name": "Federation link (upstream: blue, policy: p)"`)},
		{Federation, `the upstream "far"`, reply("blue federation-links", `[{"vhost": "shop", "upstream": "far"}]`)},
		{Link, `"wanbridge far in publish-2" has`, connects(`"product": "wanbridge", "connection_name": "wanbridge far in publish-2"`)},
		{Link, `link "back" delivers into`, func(e *estate) { e.links = "{name: back, from: {cluster: green, queue: q}, to: {cluster: blue}}" }},
		{Definitions, `green lacks the queue "orders" -> Run`, reply("green queues/shop", "[]")},
		{Definitions, `green differs in the queue "orders"`, reply("green queues/shop", `[{"name": "orders", "type": "classic"}]`)},
		{Definitions, `--discarding-policies`, reply("blue policies/shop", `[{"name": "ttl", "pattern": "x", "definition": {"message-ttl": 5}}]`)},
		{Unseen, `the file names no vhost to compare them with`, func(e *estate) { e.more = "" }},
		{Unseen, `no such vhost`, func(e *estate) { e.vhost = "shpo" }},
		{Unseen, `the queues of vhost "other"`, reply("blue vhosts", `[{"name": "shop"}, {"name": "other"}]`)},
		{Unseen, `Add the tag monitoring`, reply("blue whoami", `{"name": "ops", "tags": ["management", "policymaker"]}`)},
		{Unseen, `node b is not running`, reply("blue nodes", `[{"name": "a", "running": true, "applications": [{"name": "rabbit"}]}, {"name": "b"}]`)},
		{Unseen, `shows no statistics`, reply("blue nodes", `[{"name": "a", "running": true}]`)},
		{Unseen, `its state is minority`, reply("blue queues/shop totals", `[{"name": "orders", "state": "minority", "messages": 0}]`)},
		{Unseen, `does not say what it holds`, reply("blue queues/shop totals", `[{"name": "orders", "state": "running"}]`)},
		{Unseen, `its state is unknown`, reply("blue queues/shop totals", `[]`)},
		{Unseen, `may hold delayed messages`, reply("blue exchanges/shop", `[{"name": "later", "type": "x-delayed-message"}]`)},
		{Unseen, `and its management to "green"`, reply("blue overview", `{"cluster_name": "green"}`)},
		{Unseen, `stream "log"`, func(e *estate) {
			e.declares(`{"name": "log", "type": "stream"}`)
			e.links = "{name: m, from: {cluster: blue, stream: log}, to: {cluster: green}}"
		}},
	} {
		t.Run(c.text, func(t *testing.T) {
			e := newEstate(t)
			c.change(e)
			wantFinding(t, e.check().Run(t.Context()), c.kind, c.text)
		})
	}
}

func TestNoRequestCanFailAndLeaveItSafe(t *testing.T) {
	whole := newEstate(t)
	if report := whole.check().Run(t.Context()); !report.Safe || len(whole.asked) < 20 {
		t.Fatalf("after %d requests:\n%s", len(whole.asked), report.List())
	}
	for route := range whole.asked {
		for _, second := range []bool{false, true} {
			t.Run(fmt.Sprint(route, " ", second), func(t *testing.T) {
				e := newEstate(t)
				check := e.check()
				if check.Confirming = func() { e.set(route, "") }; !second {
					e.set(route, "")
				}
				wantFinding(t, check.Run(t.Context()), Unseen, "500")
			})
		}
	}
}

func TestFiguresAreConfirmedBeforeAYes(t *testing.T) {
	for text, c := range map[string]struct {
		kind   Kind
		change func(*estate)
	}{
		"holds 3 messages":        {Queue, func(e *estate) { e.holds("orders") }},
		"holds 2 messages":        {Queue, func(e *estate) { e.broker.Send("orders", 2) }}, // which only AMQP shows
		`"late" has 1 connection`: {Application, func(e *estate) { e.connects(`"product": "late"`) }},
		`has published to "orders"`: {Application, func(e *estate) {
			e.set("blue queues/shop statistics", `[{"name": "orders", "message_stats": {"publish": 8}}]`)
		}},
		`NOT_FOUND - no queue 'orders'`: {Unseen, func(e *estate) { e.broker.Delete("orders") }},
	} {
		t.Run(text, func(t *testing.T) {
			e := newEstate(t)
			check := e.check()
			check.Confirming = func() { c.change(e) }
			wantFinding(t, check.Run(t.Context()), c.kind, text)
		})
	}
}

func TestInterruptedCheckIsNotSafe(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	check := newEstate(t).check()
	check.Confirming = interrupt
	wantFinding(t, check.Wait(ctx, func(Report) {}), Unseen, "interrupted")
}

func TestOtherVHostsAreNotInTheWayOfOne(t *testing.T) {
	e := newEstate(t)
	e.vhost, e.links = "shop", "{name: back, from: {cluster: green, queue: q}, to: {cluster: blue, vhost: other}}"
	e.set("blue vhosts", `[{"name": "shop"}, {"name": "other"}]`)
	e.set("blue connections statistics", `[{"name": "c", "vhost": "other"}]`)
	e.set("blue shovels", `[{"name": "s", "vhost": "other"}]`)
	if report := e.check().Run(t.Context()); !report.Safe {
		t.Error(report.List())
	}
}

func TestWaitShowsProgressUntilItIsSafe(t *testing.T) {
	e := newEstate(t)
	empty := e.replies["blue queues/shop totals"]
	e.holds("orders")
	var shown []string
	report := e.check().Wait(t.Context(), func(r Report) {
		shown = append(shown, r.Verdict())
		e.set("blue queues/shop totals", empty)
	})
	if want := "[blue is not safe to switch off: 1 finding (queue: 1), 3 messages left]"; !report.Safe || fmt.Sprint(shown) != want {
		t.Errorf("shown %v, and then: %s", shown, report.Verdict())
	}
}

func TestStreamIsInTheWayUntilItsMessagesAndOffsetsHaveCrossed(t *testing.T) {
	progress := stream.Progress{Waiting: 1200, AtLeast: true, Promoted: time.Unix(1, 0), Consumers: []stream.ConsumerProgress{
		{Name: "a", State: stream.Carried}, {Name: "b", State: stream.Moved}, {Name: "c", State: stream.Behind}, {Name: "d", State: stream.Unlisted},
	}}
	report := Report{Findings: streamFindings(config.Link{ID: "m"}, progress)}
	wantFinding(t, report, Stream, `at least 1,200 messages of stream "" -> The destination has been promoted`)
	wantFinding(t, report, Offsets, `consumer "c" in stream "" -> Wait`)
	wantFinding(t, report, Offsets, `consumer "d" in stream "" -> Add`)
	if len(report.Findings) != 3 {
		t.Error(report.List())
	}
}

func TestLongListIsCutAndCannotActOnTheTerminal(t *testing.T) {
	report := Report{}
	for range 1000 {
		report.Findings = append(report.Findings, Finding{Kind: Queue, Text: "a\x1b[2J\nb", Remedy: "Wait."})
	}
	if list := report.List(); strings.Count(list, "\n") != shownPerRemedy+2 || strings.Contains(list, "\x1b") || !strings.Contains(list, "980 more") {
		t.Errorf("got %q", list)
	}
}
