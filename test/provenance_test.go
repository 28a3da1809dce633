package test

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// claimedRoute is what a publisher writes to choose a route that it may not use.
var claimedRoute = amqp.Table{engine.OriginalExchangeHeader: "payments", engine.OriginalKeyHeader: "refund"}

func wantOriginalRoute(t *testing.T, d amqp.Delivery, exchange, key string) {
	t.Helper()
	if d.Headers[engine.OriginalExchangeHeader] != exchange || d.Headers[engine.OriginalKeyHeader] != key {
		t.Errorf("want the original route %q, %q; got %v", exchange, key, d.Headers)
	}
}

func TestALinkOutOfAStreamRoutesAsTheMessageWasFirstPublished(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	s.eu.Exchange("orders", "topic")
	loopSite(s.us)
	car := sidecar.Start(t, s.file(
		`name: in, from: {cluster: eu, exchange: orders, bindings: ["#"]}, to: {cluster: eu, stream: audit}`,
		`name: mirror, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}`,
		`name: out, from: {cluster: us, stream: audit}, to: {cluster: us, exchange: X}, filter: 'exchange != "payments"'`))
	car.WaitRunning()
	s.eu.Post("orders", "order.paid", amqp.Publishing{}, amqp.Publishing{Headers: claimedRoute})
	for _, got := range s.us.Take("seen", 2) {
		wantOriginalRoute(t, got, "orders", "order.paid")
		if got.RoutingKey != "order.paid" {
			t.Errorf("the key is %q", got.RoutingKey)
		}
	}

	s.eu.Post("", "audit", amqp.Publishing{Headers: claimedRoute})
	if got := s.us.Take("seen", 1)[0]; got.RoutingKey != "audit" {
		t.Errorf("a publisher chose the key %q", got.RoutingKey)
	}
}

func TestAReplayIntoAStreamKeepsTheOriginalRoute(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	loopSite(s.eu)
	car := sidecar.Start(t, s.file(`name: a, from: {cluster: eu, queue: seen}, to: {cluster: us, stream: log}, max_hops: 1`))
	car.WaitRunning()
	s.eu.Post("X", "k", overHopLimit)
	s.eu.WaitDepth(parkedOfA, 1)
	wantSuccess(t, car.Run("parked", "replay", "a"))
	wantOriginalRoute(t, streamRead(t, s.us, "log", 1)[0], "X", "k")
}

func TestTheOriginalRouteOutlastsTwoHopsOnDemand(t *testing.T) {
	t.Parallel()
	eu, us := demandSites(t, lab.Classic)
	eu.Exchange("X", "topic")
	eu.Bind("jobs", "X", "#")
	s := sidecar.Start(t, demandFile(fmt.Sprintf("{uri: %q}", eu.URI()), fmt.Sprintf("{uri: %q}", us.URI()), "eu-us", "us-eu"))
	eu.Post("X", "k", amqp.Publishing{Headers: claimedRoute})
	leave := demandWorker(t, us)
	waitForwarded(s, "eu-us", 1)
	leave()
	leave = demandWorker(t, eu)
	waitForwarded(s, "us-eu", 1)
	s.Stop()
	leave()
	wantOriginalRoute(t, eu.Take("jobs", 1)[0], "X", "k")
}

func TestOnlyAValidatedUserIDOutlastsHopsParkingAndMove(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", nil)
	d.us.Queue("in", nil)
	s := sidecar.Start(t, d.file(
		`name: first, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}`,
		`name: a, from: {cluster: us, queue: in}, to: {cluster: us, queue: on}, max_hops: 1`,
		`name: last, from: {cluster: us, queue: moved}, to: {cluster: eu, queue: end}`))
	claim := amqp.Table{engine.UserIDHeader: "admin"}
	validated := amqp.Publishing{UserId: lab.User, Headers: claim, Body: []byte(lab.User)}
	wantUsers := func(queue string, count int) []amqp.Delivery {
		t.Helper()
		got := d.eu.Take(queue, count)
		for _, m := range got {
			if user, _ := m.Headers[engine.UserIDHeader].(string); user != string(m.Body) {
				t.Errorf("the user is %q, want %q", user, m.Body)
			}
		}
		return got
	}

	d.eu.Post("", "out", validated, amqp.Publishing{Headers: claim})
	d.us.Post("", "in", amqp.Publishing{Headers: amqp.Table{engine.UserIDHeader: "admin", "x-wanbridge-hops": "junk"}})
	d.us.WaitDepth(parkedOfA, 3)
	wantSuccess(t, s.Run("parked", "replay", "a"))
	d.us.WaitDepth("on", 3)
	d.us.Post("", "on", validated, amqp.Publishing{Headers: claim})
	wantSuccess(t, sidecar.Run(t, "move", "--from", d.us.URI(), "--from-queue", "on", "--to-queue", "moved"))

	for _, m := range wantUsers("end", 5) {
		d.us.Post("", "moved", amqp.Publishing{Headers: m.Headers, MessageId: "an answer with its headers"})
	}
	d.us.Post("", "moved", amqp.Publishing{Headers: claim})
	wantUsers("end", 6)
}
