package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

const keepingLink = `{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, keep_exchange: true}}`

func TestKeptExchangeThatIsClosedToTheLinkIsUnroutable(t *testing.T) {
	t.Parallel()
	s, good, odd := newSites(t, atSource), lab.NewLedger(), lab.NewLedger()
	s.us.Permit(s.us.logInAs(t, "secret", ""), "", "^(open|missing|internal)$", "")
	s.eu.Queue("out", lab.Classic)
	s.us.Queue("in", lab.Classic)
	s.us.Exchange("open", "fanout")
	s.us.Bind("in", "open", "")
	s.us.Exchange("forbidden", "fanout")
	s.us.Put("exchanges", "internal", lab.Object{"type": "fanout", "internal": true})
	// The first is forbidden before the login has proved itself, and the last has no message behind it.
	for _, exchange := range []string{"forbidden", "open", "missing", "open", "internal", "open", "forbidden"} {
		s.eu.Exchange(exchange, "fanout")
		s.eu.Bind("out", exchange, "")
		if exchange == "open" {
			s.eu.Publish(good, lab.Traffic{Exchange: exchange, Count: 30})
		} else {
			s.eu.Publish(odd, lab.Traffic{Exchange: exchange, Count: 1})
		}
	}
	running := s.start(keepingLink)
	wantText(t, fmt.Sprint(s.eu.TakeParked("move", odd, 4)), "no exchange 'missing'", "internal exchange", "ACCESS_REFUSED")
	if link := s.drain(running, "move", good); link.ParkedMessages["unroutable"] != 4 {
		t.Errorf("want four parked as unroutable, got %v", link.ParkedMessages)
	}
	good.WantInOrder(t)
}

func TestLoginThatFailsForEveryMessageSetsNoneAside(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		link, reason string
		restrict     func(s *sites, user string)
	}{
		"trust_user_id": {withKeys(routedLink, "trust_user_id: true"), "impersonator", func(*sites, string) {}},
		"keep_exchange": {withKeys(keepingLink, "on_unroutable: drop"), "ACCESS_REFUSED", func(s *sites, user string) { s.us.Permit(user, "", "", "") }},
		"routing_key": {strings.Replace(routedLink, "routed", "routed, routing_key: ok", 1), "access to topic", func(s *sites, user string) {
			s.us.Put("topic-permissions", user, lab.Object{"exchange": "routed", "write": "^$", "read": ".*"})
		}},
		"no key allowed": {routedLink, "access to topic", func(s *sites, user string) {
			s.us.Put("topic-permissions", user, lab.Object{"exchange": "routed", "write": "^$", "read": ".*"})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ledger := newSites(t, atSource), lab.NewLedger()
			s.routeOK()
			s.eu.Exchange("routed", "fanout")
			s.eu.Bind("out", "routed", "")
			user := s.us.logInAs(t, "secret", "")
			c.restrict(s, user)
			s.eu.Publish(ledger, lab.Traffic{Exchange: "routed", Key: "ok", Count: 100, Edit: func(_ int, m *amqp.Publishing) { m.UserId = lab.User }})
			running := s.start(withKeys(c.link, "reconnect_delay: 200ms"))
			waitReason(t, running, "move", "down", c.reason)
			running.WaitLink("move", "to have tried again", func(l bridge.LinkStatus) bool { return l.Reconnects >= 6 })

			s.line.Cut() // so that the link sees no half-done repair
			s.us.Node.Put(t, "users/"+user, lab.Object{"password": "secret", "tags": "impersonator"})
			s.us.Permit(user, "", ".*", "")
			s.us.Put("topic-permissions", user, lab.Object{"exchange": "routed", "write": ".*", "read": ".*"})
			s.line.Heal()
			wantNothingSetAside(t, s.drain(running, "move", ledger))
			ledger.WantAll(t)
		})
	}
}

// An exchange with no binding answers as the delayed-message plugin does for a message that it stores:
// rabbit_exchange_type_delayed_message.erl, route.
func TestDelayedMessageIsNotTakenForUnroutable(t *testing.T) {
	t.Parallel()
	begin := func(s *sites, link string) *sidecar.Sidecar {
		s.routeInto()
		s.eu.Post("any", "ok", amqp.Publishing{Headers: amqp.Table{"x-delay": int32(5000)}}, amqp.Publishing{})
		return s.start(link)
	}
	wait := func(running *sidecar.Sidecar, forwarded, parked int64) {
		running.WaitLink("move", fmt.Sprint(forwarded, " forwarded and ", parked, " parked"), func(l bridge.LinkStatus) bool {
			return l.ForwardedMessages == forwarded && parkedCount(l) == parked
		})
	}
	t.Run("shown by management", func(t *testing.T) {
		t.Parallel()
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"name": "routed", "type": "x-delayed-message"}`)
		}))
		t.Cleanup(api.Close)
		s := newSites(t, atSource)
		s.us.more = append(s.us.more, fmt.Sprintf("management: %q", api.URL))
		wait(begin(s, routedLink), 1, 1) // the one with no delay is routed at once, and so is unroutable
	})
	t.Run("not shown", func(t *testing.T) {
		t.Parallel()
		begin(newSites(t, atSource), routedLink).WaitLog("mandatory: false")
	})
	t.Run("by the key", func(t *testing.T) {
		t.Parallel()
		wait(begin(newSites(t, atSource), strings.Replace(routedLink, "routed", "routed, mandatory: false", 1)), 2, 0)
	})
}

func TestDirectReplyIsDeliveredAndNotParked(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	s.routeOK()
	requester := s.us.Channel()
	replies, err := requester.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil)
	lab.Must(t, err)
	lab.Must(t, requester.Publish("", "in", false, false, amqp.Publishing{ReplyTo: "amq.rabbitmq.reply-to"}))
	s.eu.Post("any", s.us.Take("in", 1)[0].ReplyTo, amqp.Publishing{})
	running := s.start(strings.Replace(routedLink, "routed", `""`, 1))
	waitForwarded(running, "move", 1)
	lab.Eventually(t, "the reply", func() bool {
		select {
		case <-replies:
			return true
		default:
			return false
		}
	})
}

func TestQueueNameTooLongForTheBrokersErrorsWorks(t *testing.T) {
	t.Parallel()
	s, ledger, name := newSites(t, atSource), lab.NewLedger(), strings.Repeat("队", 76)
	s.eu.Queue(name, lab.Quorum)
	s.eu.Send(ledger, name, 10)
	link := fmt.Sprintf(`{name: move, from: {cluster: eu, queue: %[1]s}, to: {cluster: us, queue: %[1]s}}`, name)
	wantSuccess(t, sidecar.Run(t, "check", "--online", "--config", sidecar.WriteConfig(t, s.file(link))))
	running := s.run(link)
	s.us.Receive(name, ledger)
	ledger.WantExactlyOnce(t)
	if log := running.Log(); strings.Contains(log, "link is down") {
		t.Errorf("the link was down:\n%s", log)
	}
}

func TestPriorityZeroIsNotTakenForNone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		link   string
		source lab.Object
		want   []any
	}{
		"kept":   {moveLink, lab.Classic, []any{0.0, nil, 3.0}},
		"set":    {withKeys(moveLink, "set_properties: {priority: 0}"), lab.Classic, []any{0.0, 0.0, 0.0}},
		"stream": {strings.Replace(moveLink, "queue: out", "stream: out, start: first", 1), lab.Stream, []any{0.0, nil, 3.0}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSites(t, atSource)
			s.eu.more = append(s.eu.more, fmt.Sprintf("stream_uri: %q", s.eu.StreamURI()))
			s.eu.Queue("out", c.source)
			// The client library can neither write a 0 nor see one. The header makes a frame of several writes.
			large := lab.Object{"large": strings.Repeat("h", 10_000)}
			for _, properties := range []lab.Object{{"priority": 0, "delivery_mode": 2, "headers": large}, {}, {"priority": 3}} {
				lab.Must(t, s.eu.Node.Call("POST", s.eu.Path("exchanges", "amq.default")+"/publish",
					lab.Object{"routing_key": "out", "properties": properties, "payload": "body", "payload_encoding": "string"}, nil))
			}
			waitForwarded(s.start(c.link), "move", 3)
			var messages []struct{ Properties map[string]any }
			lab.Must(t, s.us.Node.Call("POST", s.us.Path("queues", "in")+"/get", lab.Object{"count": 3, "ackmode": "ack_requeue_false", "encoding": "auto"}, &messages))
			var got []any
			for _, m := range messages {
				got = append(got, m.Properties["priority"])
			}
			if fmt.Sprint(got) != fmt.Sprint(c.want) {
				t.Errorf("the priorities are %v, want %v", got, c.want)
			}
		})
	}
}
