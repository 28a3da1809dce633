package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// waitConcern waits until a link asks for attention with a cause and all these words.
func waitConcern(s *sidecar.Sidecar, link, cause string, words ...string) {
	s.WaitLink(link, fmt.Sprintf("the cause %s with %q", cause, words), func(l bridge.LinkStatus) bool {
		return slices.ContainsFunc(l.Attention, func(a bridge.Attention) bool {
			return a.Cause == cause && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(a.Reason+a.Remedy, word) })
		})
	})
}

func waitNoConcern(s *sidecar.Sidecar, link, cause string) {
	s.WaitLink(link, "the end of the cause "+cause, func(l bridge.LinkStatus) bool {
		return !slices.ContainsFunc(l.Attention, func(a bridge.Attention) bool { return a.Cause == cause })
	})
}

func TestPolicyIsNamedBeforeItHarms(t *testing.T) {
	t.Parallel()
	eachKindOfPolicyIsNamed(t, euNode)
}

func eachKindOfPolicyIsNamed(t *testing.T, source *lab.Node) {
	for kind, named := range map[string]string{"policies": `the policy "all"`, "operator-policies": `the operator policy "all"`} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			policyIsNamed(t, deskOn(t, source, usNode), kind, named)
		})
	}
}

func policyIsNamed(t *testing.T, d *desk, kind, named string) {
	d.eu.Queue("out", nil)
	d.us.Queue("in", nil)
	const link = deskQueueLink + ", max_hops: 1"
	set := func(key string) {
		d.eu.Put(kind, "all", lab.Object{"pattern": `^(?!out)`, "apply-to": "queues", "definition": lab.Object{key: 50_000}})
	}
	set("message-ttl")
	wantSuccess(t, d.checkOnline(link), named, "message-ttl: 50000", parkedOfA, "wanbridge setup --site eu")
	d.wantObjects(d.eu, "queues", "out")

	s := sidecar.Start(t, d.file(link))
	d.eu.Post("", "out", overHopLimit)
	s.WaitLink("a", "the message to be held", func(l bridge.LinkStatus) bool { return l.State == "blocked" && strings.Contains(l.Reason, named) })
	ledger := lab.NewLedger()
	d.eu.Send(ledger, "out", 100)
	d.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	for _, key := range []string{"expires", "max-length", "max-length-bytes"} {
		set(key)
		waitConcern(s, "a", "policy", named, key+": 50000")
	}
	d.eu.WaitDepth(parkedOfA, 0)

	d.eu.Delete(kind, "all")
	waitNoConcern(s, "a", "policy")
	d.eu.WaitDepth(parkedOfA, 1)

	// The connection that parks is open now.
	set("message-ttl")
	waitConcern(s, "a", "policy", named)
	d.eu.Post("", "out", overHopLimit)
	s.WaitLink("a", "the message to be held", func(l bridge.LinkStatus) bool { return l.State == "blocked" && strings.Contains(l.Reason, named) })
	set("delivery-limit")
	waitConcern(s, "a", "policy", named, "delivery-limit: 50000")
	d.eu.WaitDepth(parkedOfA, 2)
}

func TestBufferAtTheLimitOfItsOwnPolicyIsDiscarding(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Exchange("orders", "topic")
	d.eu.Put("policies", "own", lab.Object{"pattern": `^wanbridge\.a$`, "definition": lab.Object{"max-length": 5}})
	s := sidecar.Start(t, d.file("name: a, from: {cluster: eu, exchange: orders, bindings: ['#']}, to: {cluster: us, queue: in}"))
	s.WaitLink("a", "health", func(l bridge.LinkStatus) bool { return l.State == "running" && l.Health == "ok" })
	wantSuccess(t, s.Run("pause", "a"))
	s.WaitState("a", "paused")
	d.eu.Post("orders", "k", make([]amqp.Publishing, 10)...)
	waitConcern(s, "a", "discarding", `policy "own"`, "max-length of 5")
	waitNoConcern(s, "a", "policy")
}

func TestOnlineCheckNamesADeadLetterExchangeThatLeadsNowhere(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Exchange("orders", "topic")
	d.us.Queue("in", nil)
	const link = "name: a, from: {cluster: eu, exchange: orders, bindings: ['#']}, to: {cluster: us, queue: in}, buffer: {max_length: 10, dead_letter_exchange: dlx}"
	wantFailure(t, d.checkOnline(link), `dead-letter exchange "dlx" does not exist`)
	d.eu.Exchange("dlx", "fanout")
	wantFailure(t, d.checkOnline(link), `dead-letter exchange "dlx" has no binding`)
	d.eu.Queue("dead", nil)
	d.eu.Bind("dead", "dlx", "")
	wantSuccess(t, d.checkOnline(link), "the brokers are ready")
}

func TestBindingsThatCannotDoWhatTheFileSaysAreNamed(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Exchange("direct", "direct")
	d.eu.Exchange("headers", "headers")
	d.us.Exchange("topic", "topic")
	d.eu.Queue("wanbridge.theirs", nil)
	cases := []struct{ name, from, reason string }{
		{"wild", "exchange: direct, bindings: ['#']", "has no wildcards"},
		{"keyed", "exchange: headers, bindings: [orders]", "ignores keys"},
		{"unlike", "exchange: direct, bindings: follow", "mean something else"},
		{"theirs", "exchange: direct, declare: false", "has no binding"},
	}
	links := []string{"name: sound, from: {cluster: eu, exchange: direct, bindings: [key]}, to: {cluster: us, exchange: topic}"}
	findings := []string{"4 errors"}
	for _, c := range cases {
		links = append(links, fmt.Sprintf("name: %s, from: {cluster: eu, %s}, to: {cluster: us, exchange: topic}", c.name, c.from))
		findings = append(findings, c.reason)
	}
	wantFailure(t, d.checkOnline(links...), findings...)
	s := sidecar.Start(t, d.file(links...))
	for _, c := range cases {
		waitConcern(s, c.name, "bindings", c.reason, "follow")
	}
	s.WaitLink("sound", "health", func(l bridge.LinkStatus) bool { return l.Health == "ok" })
	d.eu.Bind("wanbridge.theirs", "direct", "key")
	waitNoConcern(s, "theirs", "bindings")
}
