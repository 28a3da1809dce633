package scripts

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/ops/preflight"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const eventExchange = "amq.rabbitmq.event"

// event is one for the exchange x. This follows rabbit_exchange_type_event.erl at v4.2.5.
func event(kind, key string, arguments ...any) scripted.Message {
	headers := amqp.Table{"vhost": "/", "source_name": "x", "destination_kind": "queue", "destination_name": "in", "routing_key": key, "arguments": arguments}
	return scripted.Message{Exchange: eventExchange, Key: "binding." + kind, Properties: amqp091.AppendTable([]byte{0x20, 0}, headers)}
}

// runHearing runs followLink until it hears the destination's events, and returns the queue for those.
func runHearing(t *testing.T, eu, us *scripted.Broker) (queue string) {
	us.Exchange(eventExchange, "fanout")
	runBound(t, eu.Cluster("app"), us.ManagedCluster("app"), followLink)
	eventually(t, "a consumer of events", func() bool { return len(us.Calls("basic.consume")) > 0 })
	return us.Calls("basic.consume")[0].Name
}

func TestForgedEventUnbindsNothingAndWhatItBindsGoesAgain(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	us.Bind("in", "x", "real")
	queue := runHearing(t, eu, us)
	direct := event("created", "sent to the queue")
	direct.Exchange, direct.Key = "", queue
	us.Publish(event("deleted", "real"), event("created", "real"), event("created", "with arguments", "{<<\"a\">>,long,1}"),
		event("created", strings.Repeat("long", 100)), direct, scripted.Message{Exchange: eventExchange}, event("created", "forged"))

	eventually(t, "an unbinding", func() bool { return len(eu.Calls("queue.unbind")) > 0 })
	wantBound(t, eu, "l", "real")
	for _, c := range eu.Calls("queue.bind") {
		if c.Key != "real" && c.Key != "forged" {
			t.Errorf("%q was bound", c.Key)
		}
	}
	if unbound := eu.Calls("queue.unbind"); len(unbound) != 1 || unbound[0].Key != "forged" {
		t.Errorf("unbound %+v", unbound)
	}
}

func TestBindingWhoseEventIsLostIsPolled(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	runHearing(t, eu, us)
	us.Bind("in", "x", "unannounced")
	wantBound(t, eu, "l", "unannounced")
}

func TestEventWaitsForNeitherTheAPINorTheRecord(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	runHearing(t, eu, us)
	us.OnHTTP("/api/exchanges/{vhost}/x/bindings/source", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	var writing atomic.Bool
	eu.On("basic.publish", func(scripted.Call) scripted.Answer {
		writing.Store(true)
		return scripted.Silence
	})
	us.Publish(event("created", "first"))
	eventually(t, "a write of the record", writing.Load)
	writes := len(eu.Calls("basic.publish"))
	us.Publish(event("created", "second"))
	wantBound(t, eu, "l", "first", "second")
	if len(eu.Calls("basic.publish")) > writes {
		t.Error("the binding waited until the record's write had timed out")
	}
}

// awaitPipeline announces bindings until the link has bound one at once, and waited for the broker to deal with that.
func awaitPipeline(t *testing.T, eu, us *scripted.Broker) {
	n := 0
	eventually(t, "the link to wait for what an event has bound", func() bool {
		n++
		us.Publish(event("created", "early"+strconv.Itoa(n)))
		binds := eu.Calls("queue.bind")
		return len(binds) > 0 && slices.ContainsFunc(eu.Calls("basic.qos"), func(c scripted.Call) bool { return c.Connection == binds[0].Connection })
	})
}

func TestWhatAnEventBindsJustBeforeAStopIsUnboundLater(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	us.Exchange(eventExchange, "fanout")
	s := runBound(t, eu.Cluster("app"), us.ManagedCluster("app"), followLink)
	awaitPipeline(t, eu, us)
	us.Publish(event("created", "last"))
	eventually(t, "the binding", func() bool { return slices.Contains(eu.Bindings("wanbridge.l"), "x last") })
	s.stop()
	run(t, eu.Cluster("app"), us.Cluster("app"), exchangeLink("l", "[listed]"))
	wantBound(t, eu, "l", "listed")
}

func TestMissingEventExchangeNeedsAttentionOnlyIfTheFileCountsOnIt(t *testing.T) {
	t.Parallel()
	for keys, want := range map[string]struct{ finding, health string }{
		"":                      {"warning: .*misses what is published(.|\n)*rabbitmq-plugins enable", "ok"},
		"events_vhost: /, ":     {"us: `bindings: follow` misses(.|\n)*rabbitmq-plugins enable", "attention"},
		"events_vhost: false, ": {"^$", "ok"},
	} {
		eu, us := exchangeSites(t)
		cluster := strings.Replace(us.ManagedCluster("app"), "{", "{"+keys, 1)
		var found string
		for _, f := range preflight.Check(t.Context(), load(t, eu.Cluster("app"), cluster, followLink), amqp091.Network{Dialer: dial.New(nil)}) {
			if strings.Contains(f.String(), "follow") {
				found += f.String()
			}
		}
		if !regexp.MustCompile(want.finding).MatchString(found) {
			t.Errorf("with %q, check says %q", keys, found)
		}
		for _, c := range eu.Calls("queue.declare") {
			if eu.Look(c.Name).Exists {
				t.Errorf("check has declared %q", c.Name)
			}
		}
		s := runBound(t, eu.Cluster("app"), cluster, followLink)
		us.Bind("in", "x", "polled")
		wantBound(t, eu, "l", "polled")
		s.await("the health "+want.health, func(l bridge.LinkStatus) bool { return l.Health == want.health })
		tries := slices.DeleteFunc(us.Calls("queue.bind"), func(c scripted.Call) bool { return c.Key != "binding.created" })
		if len(tries) > 1 || len(tries) > 0 && want.finding == "^$" {
			t.Errorf("with %q, the sidecar tried %d times", keys, len(tries))
		}
	}
}
