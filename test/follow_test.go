package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// followSite is a vhost with a topic exchange "events" and an unbound queue "in".
func followSite(t *testing.T, node *lab.Node) *lab.VHost {
	v := node.VHost(t)
	v.Exchange("events", "topic")
	v.Queue("in", lab.Classic)
	return v
}

func followUnbind(t *testing.T, v *lab.VHost, key string) {
	lab.Must(t, v.Do(func(ch *amqp.Channel) error { return ch.QueueUnbind("in", key, "events", nil) }))
}

// followFederate has the Federation plugin bring "events" from upstream.
func followFederate(upstream, downstream *lab.VHost) {
	name := downstream.Upstream(lab.Object{"uri": upstream.URI(), "max-hops": 5})
	downstream.Put("policies", "federate", lab.Object{"pattern": "^events$", "apply-to": "exchanges", "definition": lab.Object{"federation-upstream": name}})
}

// followArrives checks that what is published at one site arrives once at another.
func followArrives(t *testing.T, from, to *lab.VHost, key string) {
	t.Helper()
	ledger := lab.NewLedger()
	from.Publish(ledger, lab.Traffic{Exchange: "events", Key: key, Count: 20})
	to.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
}

func TestFollowForwardsOnlyWhatTheDestinationIsBoundFor(t *testing.T) {
	t.Parallel()
	eu, us := followSite(t, euNode), followSite(t, usNode)
	us.Bind("in", "events", "order.*")
	s := sidecar.Start(t, bindingsFile(unmanaged(eu), managed(us), "follow", ""))
	s.WaitRunning()
	eu.Post("events", "unwanted", amqp.Publishing{})
	followArrives(t, eu, us, "order.new")

	us.Exchange("inner", "fanout")
	us.Bind("in", "inner", "")
	lab.Must(t, us.Do(func(ch *amqp.Channel) error { return ch.ExchangeBind("inner", "user.#", "events", false, nil) }))
	waitBound(t, eu, "order.*", "user.#")
	followArrives(t, eu, us, "user.left")

	followUnbind(t, us, "order.*")
	waitBound(t, eu, "user.#")
	if link := s.WaitIdle("events"); link.ForwardedMessages != 40 || link.DroppedMessages["unroutable"] != 0 {
		t.Errorf("forwarded %d and dropped %v, want only the 40 that were bound for", link.ForwardedMessages, link.DroppedMessages)
	}

	s.Reload(bindingsFile(unmanaged(eu), managed(us), "follow", "draining: true"))
	waitDrained(s)
	lab.Must(t, boundExactly(t, eu)())
}

func TestFollowKeepsTheMeaningOfHeadersBindings(t *testing.T) {
	t.Parallel()
	eu, us := euNode.VHost(t), usNode.VHost(t)
	eu.Exchange("events", "headers")
	us.Exchange("events", "headers")
	cases := map[string]struct{ binding, matches, misses amqp.Table }{
		"short":   {amqp.Table{"n": int16(7)}, amqp.Table{"n": int32(7)}, amqp.Table{"n": "7"}},
		"long":    {amqp.Table{"id": int64(1<<53 + 1)}, amqp.Table{"id": int64(1<<53 + 1)}, amqp.Table{"id": int64(1 << 53)}},
		"float":   {amqp.Table{"f": 2.0}, amqp.Table{"f": 2.0}, amqp.Table{"f": 2.5}},
		"present": {amqp.Table{"p": nil}, amqp.Table{"p": "anything"}, amqp.Table{"q": "anything"}},
		"any":     {amqp.Table{"x-match": "any", "a": true, "b": "x"}, amqp.Table{"a": true}, amqp.Table{"a": false}},
		"with-x":  {amqp.Table{"x-match": "all-with-x", "x-a": "1", "c": "1"}, amqp.Table{"x-a": "1", "c": "1"}, amqp.Table{"x-a": "1"}},
	}
	for queue, c := range cases {
		us.Queue(queue, lab.Classic)
		lab.Must(t, us.Do(func(ch *amqp.Channel) error { return ch.QueueBind(queue, "", "events", false, c.binding) }))
	}
	s := sidecar.Start(t, bindingsFile(managed(eu), managed(us), "follow", ""))
	s.WaitRunning()
	for queue, c := range cases {
		eu.Post("events", "", amqp.Publishing{Headers: c.misses}, amqp.Publishing{Headers: c.matches})
		us.WaitDepth(queue, 1)
	}
	if link := s.WaitIdle("events"); link.DroppedMessages["unroutable"] != 0 {
		t.Errorf("%v crossed for nothing", link.DroppedMessages)
	}
	for queue := range cases {
		us.Delete("queues", queue)
	}
	waitBound(t, eu)
	if link := s.Link("events"); link.Gaps != 0 {
		t.Errorf("false alarm: %v", link.Notices)
	}
}

func TestFollowReachesAlongAChainUpToMaxHops(t *testing.T) {
	t.Parallel()
	a, b, c, d := followSite(t, euNode), followSite(t, usNode), followSite(t, euNode), followSite(t, usNode)
	s := sidecar.Start(t, fmt.Sprintf(`
clusters: {a: %s, b: %s, c: %s, d: %s}
defaults: {max_hops: 2}
links:
  - {name: ab, from: {cluster: a, exchange: events, bindings: follow}, to: {cluster: b, exchange: events}}
  - {name: bc, from: {cluster: b, exchange: events, bindings: follow}, to: {cluster: c, exchange: events}}
  - {name: cd, from: {cluster: c, exchange: events, bindings: follow}, to: {cluster: d, exchange: events}}
`, managed(a), managed(b), managed(c), managed(d)))
	s.WaitRunning()
	d.Bind("in", "events", "far")
	waitBound(t, b, "far")
	followArrives(t, b, d, "far")
	b.Bind("in", "events", "near")
	waitBound(t, a, "near") // a listing that had both
	followUnbind(t, d, "far")
	waitBound(t, b)
}

func TestFollowedBindingsDoNotKeepEachOtherAlive(t *testing.T) {
	t.Parallel()
	for _, back := range []string{"follow", "federation", "[listed]"} {
		t.Run(strings.Trim(back, "[]"), func(t *testing.T) {
			t.Parallel()
			eu, us := followSite(t, euNode), followSite(t, usNode)
			file := bindingsFile(managed(eu), managed(us), "follow", "max_hops: 5")
			atUS := []string{"from.us"}
			if back == "federation" {
				followFederate(us, eu)
			} else {
				file += fmt.Sprintf("  - {name: back, from: {cluster: us, exchange: events, bindings: %s}, to: {cluster: eu, exchange: events}, max_hops: 5}\n", back)
			}
			if back == "[listed]" {
				atUS = []string{"listed"}
			}
			sidecar.Start(t, file).WaitRunning()
			eu.Bind("in", "events", atUS[0])
			waitBound(t, us, atUS...)
			us.Bind("in", "events", "from.eu")
			waitBound(t, eu, "from.eu")
			followArrives(t, eu, us, "from.eu")
			followArrives(t, us, eu, atUS[0])
			lab.Must(t, boundExactly(t, us, atUS...)())

			followUnbind(t, us, "from.eu")
			waitBound(t, eu)
		})
	}
}

func TestFollowAndFederationPassBindingsToEachOther(t *testing.T) {
	t.Parallel()
	a, b, c, d := followSite(t, usNode), followSite(t, euNode), followSite(t, usNode), followSite(t, euNode)
	followFederate(a, b)
	sidecar.Start(t, bindingsFile(managed(b), managed(c), "follow", "max_hops: 5")).WaitRunning()
	followFederate(c, d)
	d.Bind("in", "events", "order.*")
	waitBound(t, a, "order.*")
	followArrives(t, a, d, "order.new")
	followUnbind(t, d, "order.*")
	waitBound(t, a)
}

func TestFollowKeepsTheLastKnownBindingsWhileTheAPIFails(t *testing.T) {
	t.Parallel()
	eu, us := followSite(t, euNode), followSite(t, usNode)
	us.Bind("in", "events", "kept")
	line := wan.New(t, wan.Shape{})
	destination := fmt.Sprintf("{uri: %q, management: http://%s}", us.URI(), line.Route(usNode.Management))
	s := sidecar.Start(t, bindingsFile(unmanaged(eu), destination, "follow", "stall_timeout: 5s"))
	s.WaitRunning()

	line.Cut()
	s.Restart()
	s.WaitLink("events", "running on what it knew", func(l bridge.LinkStatus) bool {
		return l.State == "running" && strings.Contains(l.Reason, "keeping the last known bindings") && l.Remedy != ""
	})
	s.WaitState("events", "blocked")
	followArrives(t, eu, us, "kept")

	// The API comes back listing too few, as it does after a restart until the clients are back.
	followUnbind(t, us, "kept")
	us.Bind("in", "events", "new")
	line.Heal()
	waitBound(t, eu, "kept", "new")
	s.WaitRunning()
	waitBound(t, eu, "new")
}

func TestFollowSaysWhyItHasNoBindings(t *testing.T) {
	t.Parallel()
	eu, us := followSite(t, euNode), followSite(t, usNode)
	user := usNode.AddUser(t, "canary-secret", "")
	us.Permit(user, "^$", "^$", "^$")
	destination := fmt.Sprintf("{uri: %q, management: {url: %q, username: %s, password: canary-secret}}", us.URI(), usNode.ManagementURL(), user)
	s := sidecar.Start(t, bindingsFile(unmanaged(eu), destination, "follow", ""))
	if link := s.WaitState("events", "down"); !strings.Contains(link.Remedy, "management tag") {
		t.Errorf("reason %q, remedy %q", link.Reason, link.Remedy)
	}
	usNode.SetUser(t, user, "canary-secret", "management")
	us.Bind("in", "events", "a")
	s.WaitRunning()
	waitBound(t, eu, "a")
	if strings.Contains(s.Log(), "canary-secret") {
		t.Error("the password is in the log")
	}
}

// followMany adds and then removes many bindings while messages flow, with the WAN between the sidecar
// and the source, and logs how long each took.
func followMany(t *testing.T, count int) {
	eu, us := followSite(t, euNode), followSite(t, usNode)
	us.Bind("in", "events", "flow")
	us.Queue("many", lab.Classic)
	var binders [16]*amqp.Channel
	for i := range binders {
		binders[i] = us.Channel()
	}
	for i := range count {
		lab.Must(t, binders[i%len(binders)].QueueBind("many", fmt.Sprintf("key.%d", i), "events", i < count-len(binders), nil))
	}
	line := wan.New(t, wan.Shape{RTT: 80 * time.Millisecond})
	source := fmt.Sprintf("{uri: %q}", line.URI(eu))
	s := sidecar.Start(t, bindingsFile(source, managed(us), "[flow]", "stall_timeout: 5s"))
	s.WaitRunning()
	ledger := lab.NewLedger()
	stop := eu.Flow(ledger, lab.Traffic{Exchange: "events", Key: "flow", Count: lab.Forever, Rate: 100})

	began := time.Now()
	s.Reload(bindingsFile(source, managed(us), "follow", "stall_timeout: 5s"))
	s.WaitLink("events", "restarted", func(l bridge.LinkStatus) bool { return l.Since.After(began) })
	s.WaitRunning()
	t.Logf("%d bindings made in %v", count, time.Since(began).Round(100*time.Millisecond))
	if keys := boundKeys(t, eu); len(keys) <= count {
		t.Errorf("running with %d of %d bindings", len(keys), count+1)
	}
	followDelays(t, eu, us)

	began = time.Now()
	us.Delete("queues", "many")
	lab.Eventually(t, "the unbinding", func() bool { return !followRoutes(t, eu, "key.0") && len(boundKeys(t, eu)) == 1 })
	t.Logf("removed in %v", time.Since(began).Round(100*time.Millisecond))
	stop()
	us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
}

// followRoutes reports whether a message with the key reaches any queue.
func followRoutes(t *testing.T, v *lab.VHost, key string) bool {
	var reply struct {
		Routed bool `json:"routed"`
	}
	message := lab.Object{"properties": lab.Object{}, "routing_key": key, "payload": "", "payload_encoding": "string"}
	lab.Must(t, v.Node.Call("POST", v.Path("exchanges", "events")+"/publish", message, &reply))
	return reply.Routed
}

// followDelays logs how long new bindings to the queue "many" take to have effect.
func followDelays(t *testing.T, eu, us *lab.VHost) {
	var delays []time.Duration
	for i := range 5 {
		key := fmt.Sprint("late.", i)
		us.Bind("many", "events", key)
		began := time.Now()
		lab.Eventually(t, "the new binding", func() bool { return followRoutes(t, eu, key) })
		delays = append(delays, time.Since(began).Round(100*time.Millisecond))
	}
	t.Logf("new bindings took effect in %v", delays)
}

func TestFollowSyncsManyBindingsWhileMessagesFlow(t *testing.T) {
	t.Parallel()
	followMany(t, 300)
}
