package scripts

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

// balanceTime is how long replicas take to count each other and start a hand-over, with a margin.
const balanceTime = 9 * time.Second

// twoBrokers has a quorum queue at eu for each name.
func twoBrokers(t *testing.T, queues ...string) (eu, us *scripted.Broker) {
	eu, us = scripted.Start(t, "4.2.5"), scripted.Start(t, "4.2.5")
	for _, name := range queues {
		eu.Queue(name, quorum)
	}
	return eu, us
}

// linksOf returns a link for each queue, with its name.
func linksOf(queues ...string) string {
	var links []string
	for _, name := range queues {
		links = append(links, fmt.Sprintf("{name: %s, from: {cluster: eu, queue: %[1]s}, to: {cluster: us, queue: %[1]s}}", name))
	}
	return strings.Join(links, ", ")
}

// in returns the names of the links that are in a state.
func (s sidecar) in(state string) (names []string) {
	for _, link := range s.Status().Links {
		if link.State == state {
			names = append(names, link.Name)
		}
	}
	return names
}

func (s sidecar) awaitRunning(count int) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint(count, " links run"), func() bool { return len(s.in("running")) == count })
}

func (s sidecar) handOvers() (count int64) {
	for _, link := range s.Status().Links {
		count += link.HandOvers
	}
	return count
}

func (s sidecar) wantNoHandOver() {
	s.t.Helper()
	lab.Throughout(s.t, balanceTime, func() error {
		if s.handOvers() > 0 {
			return fmt.Errorf("a link was handed over: %+v", s.Status().Links)
		}
		return nil
	})
}

func countCalls(b *scripted.Broker, method string) int {
	return len(slices.DeleteFunc(b.Calls(method), func(c scripted.Call) bool { return !strings.HasPrefix(c.Name, "wanbridge.@replicas.") }))
}

func TestMembersOfAPatternAreShared(t *testing.T) {
	t.Parallel()
	eu, us := twoBrokers(t, "q1", "q2", "q3", "q4")
	const pattern = "{name: all, from: {cluster: eu, queue_pattern: ^q}, to: {cluster: us}}"
	first := run(t, eu.ManagedCluster("app"), us.Cluster("app"), pattern)
	first.awaitRunning(4)
	run(t, eu.ManagedCluster("app"), us.Cluster("app"), pattern).awaitRunning(2)
	first.awaitRunning(2)
}

func TestLinksThatMustStayAreNotTheOnesHandedOver(t *testing.T) {
	t.Parallel()
	eu, us := twoBrokers(t, "a", "c", "d", "e")
	eu.Queue("b", scripted.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(0)})
	links := `{name: a, from: {cluster: eu, queue: a, auto_delete: allow}, to: {cluster: us, queue: a}},
		{name: loose, from: {cluster: eu, queue: e}, to: {cluster: us, queue: e}, ordered: false}, ` + linksOf("b", "c", "d")
	first := run(t, eu.ManagedCluster("app"), us.Cluster("app"), links)
	first.awaitRunning(5)
	second := run(t, eu.ManagedCluster("app"), us.Cluster("app"), links)
	second.awaitRunning(3)
	if got := fmt.Sprint(first.in("running"), second.in("running")); got != "[a b loose] [c d loose]" {
		t.Errorf("the replicas run %s", got)
	}
}

func TestRenamedLinksAreSharedOnceTheyHaveTakenOver(t *testing.T) {
	t.Parallel()
	eu, us := twoBrokers(t, "a", "b")
	links := strings.NewReplacer("name: a,", "name: a, renamed_from: x,", "name: b,", "name: b, renamed_from: y,").Replace(linksOf("a", "b"))
	first := run(t, eu.Cluster("app"), us.Cluster("app"), links)
	first.awaitRunning(2)
	run(t, eu.Cluster("app"), us.Cluster("app"), links).awaitRunning(1)
	first.awaitRunning(1)
}

func TestReplicaWithNoBalanceIsAPureStandby(t *testing.T) {
	t.Parallel()
	eu, us := twoBrokers(t, "a", "b")
	first := run(t, eu.Cluster("app"), us.Cluster("app"), linksOf("a", "b"))
	first.awaitRunning(2)
	standby := runWith(t, bridge.Options{NoBalance: true}, load(t, eu.Cluster("app"), us.Cluster("app"), linksOf("a", "b")))
	first.wantNoHandOver()
	first.stop()
	standby.awaitRunning(2)
}

func TestSidecarsWithOtherLinksAreNotCounted(t *testing.T) {
	t.Parallel()
	eu, us := twoBrokers(t, "a", "b", "c", "d")
	ours := run(t, eu.Cluster("app"), us.Cluster("app"), linksOf("a", "b"))
	run(t, eu.Cluster("app"), us.Cluster("app"), linksOf("c", "d"))
	eventually(t, "both count their replicas", func() bool { return countCalls(eu, "basic.consume") == 2 })
	ours.wantNoHandOver()
}

// warnings counts the log's lines about counting replicas.
type warnings struct{ atomic.Int64 }

func (w *warnings) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "cannot count each other") {
		w.Add(1)
	}
	return len(line), nil
}

func TestUserWhoMayNotCountReplicasIsToldOnce(t *testing.T) {
	t.Parallel()
	eu, us := twoBrokers(t, "a", "b")
	eu.Grant("app", scripted.Permissions{Configure: `^wanbridge\.[ab]`, Write: ".*", Read: ".*"})
	cfg, told := load(t, eu.Cluster("app"), us.Cluster("app"), linksOf("a", "b")), &warnings{}
	s := runWith(t, bridge.Options{Log: slog.New(slog.NewTextHandler(told, nil))}, cfg)
	s.awaitRunning(2)
	eventually(t, "the warning", func() bool { return told.Load() > 0 })
	s.wantNoHandOver()
	if tries := countCalls(eu, "queue.declare"); tries != 1 || told.Load() != 1 || s.Status().Links[0].Health != "ok" {
		t.Errorf("%d tries and %d warnings, with links %+v", tries, told.Load(), s.Status().Links)
	}
	wantText(t, check(t, cfg), "without which replicas do not share the links")
}

func TestReplicaIsCountedAgainAfterTheQueueIsDeleted(t *testing.T) {
	t.Parallel()
	eu, us := twoBrokers(t, "a", "b")
	run(t, eu.Cluster("app"), us.Cluster("app"), linksOf("a", "b"))
	eventually(t, "a count", func() bool { return countCalls(eu, "queue.declare-passive") > 0 })
	calls := eu.Calls("basic.consume")
	queue := calls[slices.IndexFunc(calls, func(c scripted.Call) bool { return strings.Contains(c.Name, "@replicas") })].Name
	eu.Delete(queue)
	eventually(t, "a new consumer", func() bool { return countCalls(eu, "basic.consume") == 2 })
}

func TestReplicaThatCannotReachTheDestinationLeavesItsLinksToOneThatCan(t *testing.T) {
	t.Parallel()
	eu, us := twoBrokers(t, "a", "b")
	us.On("connection.open", func(c scripted.Call) scripted.Answer {
		if c.User == "cut-off" {
			return scripted.HangUp
		}
		return nil
	})
	sent := eu.Send("a", 10)
	cutOff := run(t, eu.Cluster("app"), us.Cluster("cut-off"), linksOf("a", "b"))
	eventually(t, "both links are down", func() bool { return len(cutOff.in("down")) == 2 })

	healthy := run(t, eu.Cluster("app"), us.Cluster("app"), linksOf("a", "b"))
	healthy.awaitRunning(2)
	wantBodies(t, us, "a", sent)
	if resent := healthy.Status().Links[0].ResentMessages; resent > 0 {
		t.Errorf("%d messages had been delivered before", resent)
	}
}

func TestLinkThatIsAddedAgainWaitsForItsOwnDrain(t *testing.T) {
	t.Parallel()
	eu, us := twoBrokers(t, "out", "other")
	link, confirm := strings.Replace(queueLink, "name: l,", "name: l, ordered: false,", 1), make(chan struct{})
	us.On("basic.publish", func(scripted.Call) scripted.Answer { <-confirm; return nil })
	sent := eu.Send("out", 1)
	s := run(t, eu.Cluster("app"), us.Cluster("app"), link)
	s.await("a message is in flight", func(l bridge.LinkStatus) bool { return l.InflightMessages == 1 })

	s.Apply(load(t, eu.Cluster("app"), us.Cluster("app"), linksOf("other")))
	s.await("the link is removed", func(l bridge.LinkStatus) bool { return l.Name == "other" })
	s.Apply(load(t, eu.Cluster("app"), us.Cluster("app"), link))
	s.await("the link is back", func(l bridge.LinkStatus) bool { return l.Name == "l" })
	time.Sleep(time.Second) // in which a link that did not wait would start
	if state := s.Status().Links[0].State; state != "connecting" {
		t.Errorf("the link is %s while its last run drains", state)
	}
	close(confirm)
	s.awaitRunning(1)
	wantBodies(t, us, "in", sent)
}
