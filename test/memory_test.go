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
)

// smallBound leaves a few links about 7 MiB for messages.
const smallBound = "--max-memory=64MiB"

// ownQueues declares a source of a kind for each of so many links, and returns the links, their names and a ledger for each.
func (s *sites) ownQueues(n int, kind amqp.Table) (links, names []string, ledgers []*lab.Ledger) {
	for i := range n {
		name := fmt.Sprint("link", i)
		s.eu.Queue(name, kind)
		links = append(links, fmt.Sprintf("{name: %s, from: {cluster: eu, queue: %[1]s}, to: {cluster: us, queue: %[1]s}, reconnect_delay: 200ms}", name))
		names, ledgers = append(names, name), append(ledgers, lab.NewLedger())
	}
	return links, names, ledgers
}

func heldByAll(running *sidecar.Sidecar) (bytes int64) {
	for _, link := range running.Status().Links {
		bytes += link.MemoryBytes
	}
	return bytes
}

func TestLinksThatLoseTheirDestinationStayWithinOneBudget(t *testing.T) {
	t.Parallel()
	const count, size = 20, 256 << 10
	s := newSites(t, atSource)
	links, names, ledgers := s.ownQueues(4, lab.Quorum)
	running := sidecar.Start(t, s.file(links...), "--site", "eu", smallBound)
	for i, name := range names {
		s.eu.Send(ledgers[i], name, 100)
		waitForwarded(running, name, 100)
		running.WaitIdle(name)
	}
	s.line.Cut()
	for i, name := range names {
		running.WaitState(name, "down")
		s.eu.Publish(ledgers[i], lab.Traffic{Key: name, Count: count, Size: size})
	}
	for _, name := range names {
		running.WaitLink(name, "all is delivered or waiting", func(l bridge.LinkStatus) bool { return l.BacklogMessages == count })
	}
	if held, budget := heldByAll(running), running.Metric("wanbridge_memory_budget_bytes"); held == 0 || float64(held) > budget/2 {
		t.Errorf("links with no destination hold %d bytes of a budget of %.0f", held, budget)
	}

	s.line.Heal()
	for i, name := range names {
		s.us.Receive(name, ledgers[i])
		ledgers[i].WantExactlyOnce(t)
		ledgers[i].WantInOrder(t)
	}
	lab.Eventually(t, "all memory to be given back", func() bool { return running.Metric("wanbridge_memory_budget_used_bytes") == 0 })
}

func TestHeadersCountAgainstALinksBound(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	s.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 500, Edit: func(_ int, m *amqp.Publishing) {
		m.Headers = amqp.Table{"baggage": strings.Repeat("x", 3800)}
	}})
	running, most := s.start(withKeys(moveLink, "prefetch: 500, max_inflight_bytes: 256KiB")), 0
	running.WaitLink("move", "all is forwarded", func(l bridge.LinkStatus) bool {
		most = max(most, l.InflightMessages)
		return l.ForwardedMessages == 500
	})
	if most*3800 > 256<<10 {
		t.Errorf("the link held %d messages", most)
	}
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
}

// Each message is larger than the whole budget, so a link can hold one only in its turn.
func TestStuckLinksDoNotStopAHealthyOne(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	links, names, ledgers := s.ownQueues(2, lab.Quorum)
	const stuck, healthy, size = 0, 1, 8 << 20
	s.us.Put("policies", "full", lab.Object{"pattern": names[stuck], "definition": lab.Object{"max-length": 0, "overflow": "reject-publish"}})
	s.us.Queue(names[stuck], lab.Classic)
	running := sidecar.Start(t, s.file(links...), "--site", "eu", smallBound)
	s.eu.Publish(ledgers[stuck], lab.Traffic{Key: names[stuck], Count: 1, Size: size})
	running.WaitState(names[stuck], "blocked")

	s.eu.Send(ledgers[healthy], names[healthy], 300)
	s.eu.Publish(ledgers[healthy], lab.Traffic{Key: names[healthy], Count: 1, Size: size})
	running.WaitLink(names[healthy], "all is forwarded", func(l bridge.LinkStatus) bool { return l.ForwardedMessages == 301 })
	running.WaitLog("other links need the memory")

	s.us.Delete("policies", "full")
	for i, name := range names {
		s.us.Receive(name, ledgers[i])
		ledgers[i].WantExactlyOnce(t)
		ledgers[i].WantInOrder(t)
	}
}

func TestStreamLinkDrawsOnTheBudget(t *testing.T) {
	t.Parallel()
	const size = 64 << 10
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.atEU.Send(ledger, "audit", 200, size)
	file := func(limit string) string { return s.mirror("", "", "prefetch: 200, "+limit) }
	running := sidecar.Start(t, file("rate_limit: {messages: 1}"), smallBound)
	running.WaitLink("audit", "a full link", func(l bridge.LinkStatus) bool { return l.MemoryBytes > 1<<20 })
	budget := int64(running.Metric("wanbridge_memory_budget_bytes"))
	lab.Throughout(t, time.Second, func() error {
		if held := heldByAll(running); held > budget {
			return fmt.Errorf("the link holds %d bytes of a budget of %d", held, budget)
		}
		return nil
	})
	running.Reload(file(""))
	s.wantCopied(t, running, ledger)
}
