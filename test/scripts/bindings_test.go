package scripts

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

// exchangeLink copies from the exchange x at eu to the queue in at us. More is added to its keys.
func exchangeLink(name, bindings string, more ...string) string {
	return fmt.Sprintf("{name: %s, from: {cluster: eu, exchange: x, bindings: %s}, to: {cluster: us, queue: in}, %s}", name, bindings, strings.Join(more, ", "))
}

const followLink = "{name: l, from: {cluster: eu, exchange: x, bindings: follow}, to: {cluster: us, exchange: x}}"

// exchangeSites both have a topic exchange x, and us has the queue in.
func exchangeSites(t *testing.T) (eu, us *scripted.Broker) {
	eu, us = scripted.Start(t, "4.2.5"), scripted.Start(t, "4.2.5")
	eu.Exchange("x", "topic")
	us.Exchange("x", "topic")
	us.Queue("in", nil)
	return eu, us
}

// wantBound waits until a link's buffer is bound to x for the keys, which are sorted, and for nothing else.
func wantBound(t *testing.T, b *scripted.Broker, link string, keys ...string) {
	t.Helper()
	var want []string
	for _, key := range keys {
		want = append(want, "x "+key)
	}
	eventually(t, fmt.Sprintf("the buffer of %s is bound for %q", link, keys), func() bool { return slices.Equal(b.Bindings("wanbridge."+link), want) })
}

// runBound runs a link until it has bound its buffer.
func runBound(t *testing.T, eu, us, link string) sidecar {
	t.Helper()
	s := run(t, eu, us, link)
	s.await("the link runs", func(link bridge.LinkStatus) bool { return link.State == "running" && link.Reason == "" })
	return s
}

func TestBindingIsRecordedFirstAndUnboundOnlyAfterItsReplacement(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	eu.On("queue.bind", func(c scripted.Call) scripted.Answer {
		if record := eu.Look("wanbridge.l.bindings"); len(record.Ready)+record.Unacked == 0 {
			t.Errorf("%q is bound before it is recorded", c.Key)
		}
		return nil
	})
	eu.On("queue.unbind", func(c scripted.Call) scripted.Answer {
		if !slices.Contains(eu.Bindings("wanbridge.l"), "x c") {
			t.Errorf("%q is unbound before its replacement is bound", c.Key)
		}
		return nil
	})
	runBound(t, eu.Cluster("app"), us.Cluster("app"), exchangeLink("l", "[a, b]")).stop()
	wantBound(t, eu, "l", "a", "b")
	run(t, eu.Cluster("app"), us.Cluster("app"), exchangeLink("l", "[b, c]"))
	wantBound(t, eu, "l", "b", "c")
}

func TestDeletedBindingIsBoundAgainWithoutManagement(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	runBound(t, eu.Cluster("app"), us.Cluster("app"), exchangeLink("l", "[a, b]"))
	eu.Unbind("wanbridge.l", "x", "a")
	wantBound(t, eu, "l", "a", "b")
}

func TestBindingDeletedWhileTheLinkWasStoppedIsAGap(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	runBound(t, eu.ManagedCluster("app"), us.Cluster("app"), exchangeLink("l", "[a, b]")).stop()
	eu.Unbind("wanbridge.l", "x", "a")
	s := run(t, eu.ManagedCluster("app"), us.Cluster("app"), exchangeLink("l", "[a, b]"))
	if link := s.says(`such as that for key "a"`); link.Gaps != 1 {
		t.Errorf("%d gaps, want 1", link.Gaps)
	}
	wantBound(t, eu, "l", "a", "b")
}

func TestLostRecordOfBindingsIsRebuiltOrReported(t *testing.T) {
	t.Parallel()
	withoutRecord := func(t *testing.T) (eu, us *scripted.Broker) {
		eu, us = exchangeSites(t)
		runBound(t, eu.Cluster("app"), us.Cluster("app"), exchangeLink("l", "[a, b]")).stop()
		eu.Delete("wanbridge.l.bindings")
		return eu, us
	}
	t.Run("with management", func(t *testing.T) {
		t.Parallel()
		eu, us := withoutRecord(t)
		run(t, eu.ManagedCluster("app"), us.Cluster("app"), exchangeLink("l", "[b]"))
		wantBound(t, eu, "l", "b")
	})
	t.Run("without", func(t *testing.T) {
		t.Parallel()
		eu, us := withoutRecord(t)
		run(t, eu.Cluster("app"), us.Cluster("app"), exchangeLink("l", "[b]")).says("was discarded while the link was stopped")
	})
}

func TestRefusedBindingBlocksTheLinkUntilItIsAllowed(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	var allowed atomic.Bool
	eu.On("queue.bind", func(c scripted.Call) scripted.Answer {
		if c.Key != "b" || allowed.Load() {
			return nil
		}
		return scripted.CloseChannel(403, "ACCESS_REFUSED - read access to topic 'b' in exchange 'x' in vhost '/' refused for user 'app'")
	})
	s := run(t, eu.Cluster("app"), us.Cluster("app"), exchangeLink("l", "[a, b, c]"))
	if link := s.says("1 of 3 refused"); link.State != "blocked" {
		t.Errorf("the link is %s, want blocked", link.State)
	}
	wantBound(t, eu, "l", "a", "c")
	allowed.Store(true)
	wantBound(t, eu, "l", "a", "b", "c")
}

func TestDeletedSourceExchangeIsAGapAndIsBoundOnItsReturn(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	s := runBound(t, eu.Cluster("app"), us.Cluster("app"), exchangeLink("l", "[a]"))
	eu.DeleteExchange("x")
	s.says(`the exchange "x" was deleted`)
	eu.Exchange("x", "topic")
	wantBound(t, eu, "l", "a")
}

func TestFollowedBindingsComeAndGoWithTheDestinations(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	us.Bind("in", "x", "a")
	runBound(t, eu.Cluster("app"), us.ManagedCluster("app"), followLink)
	wantBound(t, eu, "l", "a")
	us.Bind("in", "x", "b")
	us.Unbind("in", "x", "a")
	wantBound(t, eu, "l", "b")
}

func TestFollowedBindingsOutlastARestartWhileTheAPIFails(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	us.Bind("in", "x", "a")
	runBound(t, eu.Cluster("app"), us.ManagedCluster("app"), followLink).stop()
	us.OnHTTP("/api/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	run(t, eu.Cluster("app"), us.ManagedCluster("app"), followLink).says("keeping the last known bindings")
	wantBound(t, eu, "l", "a")
}

func TestWildcardOnADirectExchangeAsksForAttention(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	eu.Exchange("x", "direct")
	run(t, eu.ManagedCluster("app"), us.Cluster("app"), exchangeLink("l", "[a.*]")).await("the cause is bindings", func(link bridge.LinkStatus) bool {
		return slices.ContainsFunc(link.Attention, func(a bridge.Attention) bool { return a.Cause == "bindings" })
	})
}
