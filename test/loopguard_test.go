package test

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/loopguard"
)

const loopMessages = 50

// loopSite gives a vhost the topic exchange X, and the queue seen that gets a copy of all that passes it.
func loopSite(v *lab.VHost) *lab.VHost {
	v.Exchange("X", "topic")
	loopTap(v, "seen")
	return v
}

func loopTap(v *lab.VHost, queue string) {
	v.Queue(queue, lab.Classic)
	v.Bind(queue, "X", "#")
}

// loopTwin makes a vhost of the same name on another node, so that only their clusters tell them apart.
func loopTwin(t *testing.T, v *lab.VHost, node *lab.Node) *lab.VHost {
	node.Put(t, "vhosts/"+v.Name, lab.Object{})
	t.Cleanup(func() { _ = node.Call("DELETE", "vhosts/"+v.Name, nil, nil) })
	twin := node.Open(t, v.Name)
	twin.Permit(lab.User, ".*", ".*", ".*")
	return twin
}

func loopPair(t *testing.T) (eu, us *lab.VHost) {
	t.Parallel()
	eu = loopSite(euNode.VHost(t))
	return eu, loopSite(loopTwin(t, eu, usNode))
}

// loopRun runs links, given as the insides of YAML mappings, between two clusters.
func loopRun(t *testing.T, names [2]string, a, b *lab.VHost, links ...string) *sidecar.Sidecar {
	s := sidecar.Start(t, fmt.Sprintf("clusters: {%s: {uri: %q}, %s: {uri: %q}}\nlinks: [{%s}]\n",
		names[0], a.URI(), names[1], b.URI(), strings.Join(links, "}, {")))
	s.WaitRunning()
	return s
}

var loopEUAndUS = [2]string{"eu", "us"}

const (
	loopOut  = `name: out,  from: {cluster: eu, exchange: X, bindings: ["#"]}, to: {cluster: us, exchange: X}`
	loopBack = `name: back, from: {cluster: us, exchange: X, bindings: ["#"]}, to: {cluster: eu, exchange: X}`
)

func loopPublish(sites ...*lab.VHost) (ledgers []*lab.Ledger) {
	for _, site := range sites {
		ledger := lab.NewLedger()
		site.Publish(ledger, lab.Traffic{Exchange: "X", Key: "order.paid", Count: loopMessages})
		ledgers = append(ledgers, ledger)
	}
	return ledgers
}

// loopWantDropped waits for the end of the messages' travels, after which no copy can come.
func loopWantDropped(s *sidecar.Sidecar, n int, reason string, links ...string) {
	for _, link := range links {
		s.WaitMetric(float64(n), "wanbridge_dropped_messages_total", "link="+link, "reason="+reason)
	}
}

func loopWantOnceAtEach(t *testing.T, ledgers []*lab.Ledger, sites ...*lab.VHost) {
	t.Helper()
	for _, site := range sites {
		var here []*lab.Ledger
		for _, ledger := range ledgers {
			here = append(here, ledger.Copy())
		}
		site.Receive("seen", here...)
		for _, ledger := range here {
			ledger.WantExactlyOnce(t)
		}
	}
}

func TestTwoWayExchangeLinksDeliverOnceAtEachSite(t *testing.T) {
	eu, us := loopPair(t)
	s := loopRun(t, loopEUAndUS, eu, us, loopOut, loopBack)
	ledgers := loopPublish(eu, us)
	loopWantDropped(s, loopMessages, "cycle", "out", "back")
	loopWantOnceAtEach(t, ledgers, eu, us)
}

// loopRing leads from eu to us, to another vhost at eu, and back to the first.
func loopRing(t *testing.T, maxHops int) (s *sidecar.Sidecar, eu, us, third *lab.VHost) {
	eu, us = loopPair(t)
	third = loopSite(euNode.VHost(t))
	limit := fmt.Sprintf(", max_hops: %d", maxHops)
	return loopRun(t, loopEUAndUS, eu, us, loopOut+limit,
		`name: on,   from: {cluster: us, exchange: X, bindings: ["#"]}, to: {cluster: eu, exchange: X, vhost: `+third.Name+`}`+limit,
		`name: home, to: {cluster: eu, exchange: X}, from: {cluster: eu, exchange: X, bindings: ["#"], vhost: `+third.Name+`}`+limit,
	), eu, us, third
}

func TestARingThroughTwoVHostsOfOneBrokerDeliversOnceAtEach(t *testing.T) {
	s, eu, us, third := loopRing(t, 9)
	ledgers := loopPublish(eu, us, third)
	loopWantDropped(s, loopMessages, "cycle", "out", "on", "home")
	loopWantOnceAtEach(t, ledgers, eu, us, third)
}

func TestAnExchangeLinksHopLimitDropsAndSaysSoOnce(t *testing.T) {
	s, eu, us, third := loopRing(t, 1)
	ledgers := loopPublish(eu)
	loopWantDropped(s, loopMessages, "hop_limit", "on")
	loopWantOnceAtEach(t, ledgers, eu, us)
	s.WaitLog("Raise max_hops")
	if depth, lines := third.Depth("seen"), strings.Count(s.Log(), "Raise max_hops"); depth != 0 || lines != 1 {
		t.Errorf("%d messages passed the limit, and %d lines tell of it", depth, lines)
	}
}

// loopLocalAndRemote makes a ring of sidecars, each fed from a queue of the user's and with a file that
// says local and remote.
func loopLocalAndRemote(t *testing.T, sites ...*lab.VHost) {
	var sidecars []*sidecar.Sidecar
	for i, site := range sites {
		loopTap(site, "outbox")
		sidecars = append(sidecars, loopRun(t, [2]string{"local", "remote"}, site, sites[(i+1)%len(sites)],
			`name: out, from: {cluster: local, queue: outbox}, to: {cluster: remote, exchange: X}`))
	}
	ledgers := loopPublish(sites...)
	for _, s := range sidecars {
		loopWantDropped(s, loopMessages, "cycle", "out")
	}
	loopWantOnceAtEach(t, ledgers, sites...)
}

func TestTwoSitesThatBothSayLocalAndRemoteDeliverOnceAtEach(t *testing.T) {
	eu, us := loopPair(t)
	loopLocalAndRemote(t, eu, us)
}

func TestClusterNamesThatMisleadStopNoTrafficAndLetNoEchoThrough(t *testing.T) {
	t.Parallel()
	spare := spares.Take(t, 1)[0]
	rename := func(name string) { lab.Must(t, spare.Call("PUT", "cluster-name", lab.Object{"name": name}, nil)) }
	t.Cleanup(func() { rename(spare.Name) })
	pair := func(t *testing.T) (eu, us *lab.VHost) {
		eu = loopSite(euNode.VHost(t))
		return eu, loopSite(loopTwin(t, eu, spare))
	}

	t.Run("local and remote in a ring of three", func(t *testing.T) {
		eu, ap := pair(t)
		loopLocalAndRemote(t, eu, loopSite(loopTwin(t, eu, usNode)), ap)
	})

	t.Run("renamed while the echoes wait", func(t *testing.T) {
		eu, us := pair(t)
		loopRun(t, loopEUAndUS, eu, us, loopOut).Stop() // which leaves its buffer bound
		back, ledgers := loopRun(t, loopEUAndUS, eu, us, loopBack), loopPublish(us)
		eu.WaitDepth("wanbridge.out", loopMessages)
		back.WaitIdle("back")
		rename("renamed")
		loopWantDropped(loopRun(t, loopEUAndUS, eu, us, loopOut+", max_hops: 9"), loopMessages, "cycle", "out")
		loopWantOnceAtEach(t, ledgers, eu, us)
	})

	t.Run("two brokers with one name", func(t *testing.T) {
		rename(euNode.Name)
		eu, us := pair(t)
		eu.Queue("in", lab.Classic)
		s := loopRun(t, loopEUAndUS, eu, us, loopOut+", max_hops: 9", loopBack+", max_hops: 9",
			`name: hand-over, from: {cluster: eu, queue: in}, to: {cluster: eu, exchange: X}`)
		ledgers := append(loopPublish(eu, us), lab.NewLedger())
		eu.Send(ledgers[2], "in", loopMessages) // these have passed an X at a broker of that name before they cross
		loopWantDropped(s, loopMessages, "cycle", "out")
		loopWantDropped(s, 2*loopMessages, "cycle", "back")
		loopWantOnceAtEach(t, ledgers, eu, us)
		if warnings := strings.Count(s.Log(), "report the same cluster name"); warnings != 1 {
			t.Errorf("%d warnings, want 1", warnings)
		}
	})
}

// loopFederate has the plugin carry X from upstream to an exchange downstream, and waits until it does.
func loopFederate(t *testing.T, upstream, downstream *lab.VHost, exchange string, maxHops int) {
	name := downstream.Upstream(lab.Object{"uri": upstream.URI(), "exchange": "X", "max-hops": maxHops})
	downstream.Put("policies", "federate", lab.Object{
		"pattern": "^" + exchange + "$", "apply-to": "exchanges", "definition": lab.Object{"federation-upstream": name},
	})
	lab.Eventually(t, "Federation's binding", func() bool {
		var bindings []struct{ Destination string }
		upstream.Node.Get(t, upstream.Path("exchanges", "X")+"/bindings/source", &bindings)
		return strings.Contains(fmt.Sprint(bindings), "federation:")
	})
}

func TestFederationOneWayAndWanbridgeTheOtherDeliverOnceAtEachSite(t *testing.T) {
	t.Parallel()
	for _, maxHops := range []int{1, 9} {
		t.Run(fmt.Sprint("max hops ", maxHops), func(t *testing.T) {
			eu, us := loopPair(t)
			loopFederate(t, us, eu, "X", maxHops)
			s := loopRun(t, loopEUAndUS, eu, us, fmt.Sprintf("%s, max_hops: %d", loopOut, maxHops))
			ledgers := loopPublish(eu)
			us.WaitDepth("seen", loopMessages)
			// The plugin keeps order, so any echo that it carried would be at eu before these.
			ledgers = append(ledgers, loopPublish(us)...)
			loopWantDropped(s, loopMessages, "cycle", "out")
			loopWantOnceAtEach(t, ledgers, eu, us)
		})
	}
}

func TestARingIsStoppedThoughFederationRenamesTheExchangeOnTheWay(t *testing.T) {
	eu, us := loopPair(t)
	third := euNode.VHost(t)
	third.Exchange("Y", "topic")
	third.Queue("seen", lab.Classic)
	third.Bind("seen", "Y", "#")
	loopFederate(t, us, third, "Y", 9)
	s := loopRun(t, loopEUAndUS, eu, us, loopOut,
		`name: home, max_hops: 9, to: {cluster: eu, exchange: X}, from: {cluster: eu, exchange: Y, bindings: ["#"], vhost: `+third.Name+`}`)
	ledgers := loopPublish(eu)
	loopWantDropped(s, loopMessages, "cycle", "home")
	loopWantOnceAtEach(t, ledgers, eu, us, third)
}

func TestAQueueLinkUsesUpNoHopOfFederation(t *testing.T) {
	eu, us := loopPair(t)
	third, ledger := loopSite(euNode.VHost(t)), lab.NewLedger()
	loopFederate(t, us, third, "X", 1)
	eu.Queue("out", lab.Classic)
	loopRun(t, loopEUAndUS, eu, us, `name: out, from: {cluster: eu, queue: out}, to: {cluster: us, exchange: X}`)
	eu.Send(ledger, "out", loopMessages)
	loopWantOnceAtEach(t, []*lab.Ledger{ledger}, us, third)
}

func TestAMovedMessageMayComeBackButNotToItsOwnQueue(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ back, parkedAs string }{
		"another queue":  {back: `to: {cluster: eu, queue: B}`},
		"its own queue":  {back: `to: {cluster: eu, queue: A}`, parkedAs: "cycle"},
		"past the limit": {back: `to: {cluster: eu, queue: B}, max_hops: 1`, parkedAs: "hop_limit"},
	} {
		t.Run(name, func(t *testing.T) {
			eu, us := loopPair(t)
			eu.Queue("A", lab.Classic)
			us.Queue("A", lab.Classic)
			s := loopRun(t, loopEUAndUS, eu, us,
				`name: out, from: {cluster: eu, queue: A}, to: {cluster: us, queue: A}`, `name: back, from: {cluster: us, queue: A}, `+c.back)
			ledger := lab.NewLedger()
			eu.Send(ledger, "A", loopMessages)
			if c.parkedAs == "" {
				eu.Receive("B", ledger)
			} else {
				s.WaitMetric(loopMessages, "wanbridge_parked_messages_total", "link=back", "reason="+c.parkedAs)
				us.TakeParked("back", ledger, loopMessages)
			}
			ledger.WantExactlyOnce(t)
		})
	}
}

func TestAConversationThatCopiesHeadersGoesOnUntilItsLifetimeIsParked(t *testing.T) {
	eu, us := loopPair(t)
	s := loopRun(t, loopEUAndUS, eu, us, loopOut, loopBack)
	here, there, headers := eu, us, amqp.Table(nil)
	for turn := range loopguard.LifetimeLimit {
		here.Post("X", fmt.Sprint("turn.", turn), amqp.Publishing{Headers: headers})
		here.Take("seen", 1)
		headers = there.Take("seen", 1)[0].Headers
		if entries, _ := headers["x-received-from"].([]any); len(entries) != 1 {
			t.Fatalf("turn %d arrived with %v", turn, headers)
		}
		here, there = there, here
	}
	eu.Post("X", "one.more", amqp.Publishing{Headers: headers})
	s.WaitMetric(1, "wanbridge_parked_messages_total", "link=out", "reason=hop_limit")
	eu.Take("wanbridge.out.parked", 1)
}

func TestADeadLetterMayGoBackToTheQueueThatItCameFrom(t *testing.T) {
	eu, us := loopPair(t)
	eu.Queue("A", lab.Classic)
	us.Queue("A", amqp.Table{"x-dead-letter-exchange": "X"})
	loopRun(t, loopEUAndUS, eu, us,
		`name: out, from: {cluster: eu, queue: A}, to: {cluster: us, queue: A}`,
		`name: back, from: {cluster: us, queue: seen}, to: {cluster: eu, queue: A}`)
	eu.Post("", "A", amqp.Publishing{Expiration: "0"}) // dead-lettering removes that, so it dies once
	if got := us.Take("A", 1)[0]; got.Headers["x-death"] == nil {
		t.Errorf("not the dead letter: %v", got.Headers)
	}
}

func TestMalformedHopHeadersCountAsHops(t *testing.T) {
	eu, us := loopPair(t)
	s := loopRun(t, loopEUAndUS, eu, us, loopOut+", max_hops: 2", loopBack+", max_hops: 9")
	post := func(all ...amqp.Table) int {
		for _, headers := range all {
			eu.Post("X", "k", amqp.Publishing{Headers: headers})
		}
		return len(all)
	}
	twoHops := post(
		amqp.Table{loopguard.Header: "1;2;X/k;bad;worse"},
		amqp.Table{loopguard.Header: true, "x-received-from": []any{nil}},
		amqp.Table{"x-received-from": []any{"text", amqp.Table{"cluster-name": []any{}}}},
	)
	oneHop := post(
		amqp.Table{loopguard.Header: "\xff;;,"},
		amqp.Table{loopguard.Header: strings.Repeat(";", 100_000)},
		amqp.Table{loopguard.Header: amqp.Table{}, "x-received-from": "no list"},
	)
	loopWantDropped(s, twoHops, "hop_limit", "out")
	loopWantDropped(s, oneHop, "cycle", "back")
	us.WaitDepth("seen", oneHop)
}
