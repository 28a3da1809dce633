package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// setUp applies all that `setup` prints for a site.
func setUp(t *testing.T, v *lab.VHost, site, path, format string) {
	t.Helper()
	printed := sidecar.Run(t, "setup", "--config", path, "--site", site, "--format", format)
	wantSuccess(t, printed)
	if script := printed.Stdout; format == "rabbitmqctl" {
		v.Node.Shell(t, script)
		return
	}
	lab.Must(t, v.Node.Call(http.MethodPost, "definitions", json.RawMessage(printed.Stdout), nil))
	v.Node.Shell(t, printed.Stderr)
}

// parkingFilter is for a link from a stream, which drops what is over its hop limit.
const parkingFilter = `filter: 'properties.type != "odd"', on_filtered: park`

// everyKindOfLink each carry what is published to the queue, exchange or stream of their name, to the queue "<name>.in".
var everyKindOfLink = []struct{ name, from, to, settings string }{
	{"queue", "queue: queue, declare: true", "queue: queue.in", "renamed_from: former, max_hops: 1, trust_user_id: true"},
	{"routed", "queue: routed", "exchange: routed, routing_key: k", "max_hops: 1, ordered: false, replies: true"},
	{"listed", "exchange: listed, bindings: ['#']", "queue: listed.in", "buffer: {max_length: 1000, dead_letter_exchange: dlx}, renamed_from: earlier"},
	{"followed", "exchange: followed, bindings: follow", "exchange: followed", "buffer: {queue_type: classic}, run_at: destination"},
	{"demand", "queue: demand", "queue: demand.in", "on_demand: true"},
	{"theirs", "queue: theirs, declare: false", "queue: theirs.in, declare: false", "max_hops: 1"},
	{"kept", "queue: kept", "keep_exchange: true, routing_key: kept.in", "run_at: destination"},
	{"jobs", `queue_pattern: '^job[sß]$', except: [skip]`, "queue: jobs.in", "max_hops: 1"},
	{"events", "exchange_pattern: ^event, bindings: ['#']", "", "on_unroutable: park"},
	{"mirror", "stream: mirror", "stream: mirror.in", parkingFilter},
	{"onward", "stream: onward", "queue: onward.in", parkingFilter},
	{"inward", "queue: inward", "stream: inward.in", "max_hops: 1"},
	{"super", "super_stream: super", "super_stream: copy", "max_hops: 1"},
}

func TestEveryKindOfLinkRunsWithWhatSetupPrints(t *testing.T) {
	t.Parallel()
	// Each format sets up a source and a destination: the two sites are two vhosts with users of their own.
	for _, format := range []string{"rabbitmqctl", "definitions"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			runWithSetup(t, format)
		})
	}
}

// deskUnderPolicies has catch-all policies, users with no permission yet, and all that everyKindOfLink expects to find.
func deskUnderPolicies(t *testing.T) *desk {
	d := newDesk(t)
	eu, us := d.eu, d.us
	for v, access := range map[*lab.VHost]*string{eu: &d.euAccess, us: &d.usAccess} {
		user := "-o'neil $USER " + v.Name
		v.Node.SetUser(t, user, "c4nary", "")
		t.Cleanup(func() { _ = v.Node.Call(http.MethodDelete, "users/"+strings.ReplaceAll(user, " ", "%20"), nil, nil) })
		*access = fmt.Sprintf(`uri: "amqp://%s/%s", stream_uri: "rabbitmq-stream://%s", management: %q, username: %q, password: c4nary`,
			v.Node.AMQP, v.Name, v.Node.Stream, v.Node.ManagementURL(), user)
		for kind, definition := range map[string]lab.Object{
			"policies":          {"message-ttl": 600_000, "expires": 900_000, "dead-letter-exchange": "dlx"},
			"operator-policies": {"max-length": 5000},
		} {
			v.Put(kind, "all", lab.Object{"pattern": ".*", "apply-to": "all", "priority": 50, "definition": definition})
		}
	}
	for _, queue := range []string{"routed", "demand", "theirs", "kept", "jobß", "inward", "dead", "wanbridge.theirs.parked", "wanbridge.theirs.pause"} {
		eu.Queue(queue, lab.Classic)
	}
	eu.Queue("mirror", lab.Stream)
	eu.Queue("onward", lab.Stream)
	streamSuper(t, eu, "super", "0")
	if us.Node.Version(t).Is(3, 10) {
		streamSuper(t, us, "copy", "0")
	}
	for _, exchange := range []string{"listed", "followed", "events", "dlx"} {
		eu.Exchange(exchange, "topic")
	}
	eu.Bind("dead", "dlx", "#")
	for _, name := range []string{"routed", "followed", "events", "demand", "theirs", "kept"} {
		us.Queue(name+".in", lab.Classic)
		us.Exchange(name, "topic")
		us.Bind(name+".in", name, "k")
	}
	return d
}

func runWithSetup(t *testing.T, format string) {
	d := deskUnderPolicies(t)
	eu, us := d.eu, d.us
	var links []string
	for _, l := range everyKindOfLink {
		links = append(links, fmt.Sprintf("name: %s, from: {cluster: eu, %s}, to: {cluster: us, %s}, %s", l.name, l.from, l.to, l.settings))
	}
	path := d.write(links...)
	setUp(t, eu, "eu", path, format)
	setUp(t, us, "us", path, format)

	checked := sidecar.Run(t, "check", "--online", "--config", path)
	if wantSuccess(t, checked, "the brokers are ready"); strings.Contains(checked.Stderr, "lacks") || strings.Contains(checked.Stderr, "could discard") {
		t.Errorf("check wants more:\n%s", checked.Stderr)
	}
	s := sidecar.StartFile(t, path)
	waitEveryLinkOK(t, s)

	for from, to := range map[string]string{"jobß": "jobs.in", "super-0": "copy-0", "queue": "", "routed": "", "demand": "", "theirs": "", "kept": "", "mirror": "", "onward": "", "inward": ""} {
		if to == "" {
			to = from + ".in"
		}
		ledger := lab.NewLedger()
		eu.Send(ledger, from, 3)
		us.Receive(to, ledger)
		ledger.WantExactlyOnce(t)
	}
	for _, exchange := range []string{"listed", "followed", "events"} {
		eu.Post(exchange, "k", amqp.Publishing{})
		us.Take(exchange+".in", 1)
	}
	eu.Post("", "queue", amqp.Publishing{UserId: lab.User})
	if got := us.Take("queue.in", 1)[0].UserId; got != lab.User {
		t.Errorf("the user id is %q", got)
	}

	eu.Queue("caller", lab.Classic)
	eu.Post("", "routed", amqp.Publishing{ReplyTo: "caller"})
	us.Post("", us.Take("routed.in", 1)[0].ReplyTo, amqp.Publishing{})
	eu.Take("caller", 1)

	parking := map[string]string{"queue": "queue", "routed": "routed", "theirs": "theirs", "inward": "inward", "onward": "onward", "mirror": "mirror", "jobs": "jobß"}
	for _, source := range parking {
		eu.Post("", source, amqp.Publishing{Type: "odd", Headers: overHopLimit.Headers})
	}
	eu.Post("events", "later", amqp.Publishing{})
	lab.Eventually(t, "a message of each to be parked", func() bool {
		return countLinks(s, func(l bridge.LinkStatus) bool { return l.ParkedDepth == 1 }) == len(parking)+1
	})
	us.Bind("events.in", "events", "later")
	unfiltered := sidecar.WriteConfig(t, strings.ReplaceAll(d.file(links...), parkingFilter, "ordered: true"))
	for link := range parking {
		wantSuccess(t, s.Run("parked", "list", link))
		wantSuccess(t, sidecar.Run(t, "parked", "replay", "--config", unfiltered, link), "replayed 1 message")
	}
	wantSuccess(t, s.Run("parked", "replay", "events"), "replayed 1 message")
	us.Take("events.in", 1)
	us.Take("routed.in", 1)

	for _, l := range everyKindOfLink {
		wantSuccess(t, s.Run("pause", l.name))
	}
	lab.Eventually(t, "every link to pause", func() bool {
		return countLinks(s, func(l bridge.LinkStatus) bool { return l.State == "paused" }) == len(everyKindOfLink)
	})
	for _, l := range everyKindOfLink {
		wantSuccess(t, s.Run("resume", l.name))
	}
	waitEveryLinkOK(t, s)
	if strings.Contains(s.Log(), "ACCESS_REFUSED") {
		t.Errorf("a link was refused something:\n%s", s.Log())
	}
	wantShielded(t, eu, "wanbridge.queue.parked", "wanbridge.followed")
}

func waitEveryLinkOK(t *testing.T, s *sidecar.Sidecar) {
	t.Helper()
	lab.Until(t, "every link to be ok", func() error {
		status := s.Status()
		for _, l := range status.Links {
			// Where the link may declare nothing, it can have no lease.
			leaseless := l.Name == "theirs" && len(l.Attention) == 1 && l.Attention[0].Cause == "unprotected"
			if l.Health != "ok" && !leaseless || l.From.Name == "" || l.State == "connecting" {
				return fmt.Errorf("%s is %s: %s %v", l.Name, l.State, l.Reason, l.Attention)
			}
		}
		return nil
	})
}

func countLinks(s *sidecar.Sidecar, such func(bridge.LinkStatus) bool) (count int) {
	for _, link := range s.Status().Links {
		if such(link) {
			count++
		}
	}
	return count
}

// wantShielded takes the broker's own word for which policies apply.
func wantShielded(t *testing.T, v *lab.VHost, queues ...string) {
	t.Helper()
	for _, name := range queues {
		lab.Until(t, "the shields of "+name, func() error {
			var queue struct {
				Policy   any
				Operator any `json:"operator_policy"`
			}
			if v.Node.Get(t, v.Path("queues", name), &queue); queue.Policy != "wanbridge" || queue.Operator != "wanbridge" {
				return fmt.Errorf("it has %+v", queue)
			}
			return nil
		})
	}
}
