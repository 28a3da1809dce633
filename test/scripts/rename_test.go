package scripts

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

var (
	oldLink     = exchangeLink("old", "[a]")
	renamedLink = exchangeLink("new", "[a]", "renamed_from: old")
)

// numbered publishes to x with the key a, and remembers what.
type numbered struct {
	broker *scripted.Broker
	mu     sync.Mutex
	bodies []string
}

func (p *numbered) publish(n int) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for range n {
		body := strconv.Itoa(len(p.bodies) + 1)
		p.bodies = append(p.bodies, body)
		p.broker.Publish(scripted.Message{Exchange: "x", Key: "a", Body: []byte(body)})
	}
	return slices.Clone(p.bodies)
}

// withBacklog leaves ten messages in the buffer of oldLink, which has stopped.
func withBacklog(t *testing.T) (eu, us *scripted.Broker, sent *numbered) {
	t.Helper()
	eu, us = exchangeSites(t)
	runBound(t, eu.Cluster("app"), us.Cluster("app"), oldLink).stop()
	sent = &numbered{broker: eu}
	sent.publish(10)
	return eu, us, sent
}

func wantGone(t *testing.T, b *scripted.Broker, queues ...string) {
	t.Helper()
	for _, queue := range queues {
		eventually(t, queue+" is deleted", func() bool { return !b.Look(queue).Exists })
	}
}

// The source hangs up before one call of the switch, and a message is published before every call.
func TestRenameResumesFromEachStepOfTheSwitch(t *testing.T) {
	t.Parallel()
	steps := []string{
		"exchange.declare wanbridge.new.switch", "queue.bind wanbridge.old", "exchange.bind wanbridge.new.switch a", "queue.unbind wanbridge.old a",
		"exchange.declare wanbridge.new.switch.alternate", "queue.bind wanbridge.new", "queue.unbind wanbridge.old", "queue.bind wanbridge.new a",
		"queue.delete wanbridge.old.bindings", "exchange.delete wanbridge.new.switch", "exchange.delete wanbridge.new.switch.alternate",
	}
	var group sync.WaitGroup // the steps mostly wait, so they all run at once whatever -parallel says
	defer group.Wait()
	for _, step := range steps {
		group.Go(func() {
			t.Run(step, func(t *testing.T) {
				eu, us, sent := withBacklog(t)
				var hungUp, over atomic.Bool
				for _, method := range []string{"exchange.declare", "exchange.bind", "exchange.delete", "queue.bind", "queue.unbind", "queue.delete"} {
					eu.On(method, func(c scripted.Call) scripted.Answer {
						if !over.Load() && strings.Contains(c.Connection, "takeover") {
							sent.publish(1)
						}
						if strings.TrimSpace(c.Method+" "+c.Name+" "+c.Key) == step && !hungUp.Swap(true) {
							return scripted.HangUp
						}
						return nil
					})
				}
				s := run(t, eu.Cluster("app"), us.Cluster("app"), renamedLink)
				wantGone(t, eu, "wanbridge.old", "wanbridge.old.parked", "wanbridge.old.pause", "wanbridge.new.lineage")
				over.Store(true)
				wantBound(t, eu, "new", "a")
				wantBodies(t, us, "in", sent.publish(1))
				if !hungUp.Load() || eu.HasExchange("wanbridge.new.switch") || eu.HasExchange("wanbridge.new.switch.alternate") {
					t.Error("the step never came, or an exchange of the switch is left")
				}
				if link := s.Status().Links[0]; link.Gaps > 0 {
					t.Errorf("a gap: %v", link.Notices)
				}
			})
		})
	}
}

func TestRenameMovesParkedMessagesAndThePause(t *testing.T) {
	t.Parallel()
	eu, us, _ := withBacklog(t)
	eu.Queue("wanbridge.old.parked", quorum)
	parked := eu.Send("wanbridge.old.parked", 450)
	eu.Exchange("wanbridge.old.paused", "fanout")
	s := run(t, eu.Cluster("app"), us.Cluster("app"), renamedLink)
	s.await("the link is paused", func(link bridge.LinkStatus) bool { return link.State == "paused" })
	wantBodies(t, eu, "wanbridge.new.parked", parked)
	wantEmptied(t, eu, "wanbridge.old.parked")
	if sent := us.Look("in").Bodies(); len(sent) > 0 || eu.HasExchange("wanbridge.old.paused") {
		t.Errorf("the paused link sent %v, or its former name is still paused", sent)
	}
}

func TestRenameReportsAFormerBufferThatWasDeleted(t *testing.T) {
	t.Parallel()
	eu, us, _ := withBacklog(t)
	eu.Delete("wanbridge.old")
	if link := run(t, eu.Cluster("app"), us.Cluster("app"), renamedLink).says(`the former buffer "wanbridge.old" was deleted`); link.Gaps != 1 {
		t.Errorf("%d gaps, want 1", link.Gaps)
	}
}

func TestRenameKeepsUsingTheFormerBufferWhileTheSwitchIsRefused(t *testing.T) {
	t.Parallel()
	eu, us, sent := withBacklog(t)
	eu.On("exchange.bind", scripted.Always(scripted.CloseChannel(403, "ACCESS_REFUSED - write access to exchange refused for user 'app'")))
	run(t, eu.Cluster("app"), us.Cluster("app"), renamedLink).says("cannot move the bindings")
	wantBodies(t, us, "in", sent.publish(0))
	wantBodies(t, us, "in", sent.publish(10))
}

func TestOldFileTakesTheLinkBackAfterARename(t *testing.T) {
	t.Parallel()
	eu, us, sent := withBacklog(t)
	s := run(t, eu.Cluster("app"), us.Cluster("app"), renamedLink)
	wantGone(t, eu, "wanbridge.old")
	s.stop()
	sent.publish(10)
	run(t, eu.Cluster("app"), us.Cluster("app"), oldLink)
	wantGone(t, eu, "wanbridge.new")
	wantBound(t, eu, "old", "a")
	wantBodies(t, us, "in", sent.publish(1))
}

func TestLinkThatNowReadsAQueueDeliversItsBufferFirst(t *testing.T) {
	t.Parallel()
	eu, us, sent := withBacklog(t)
	eu.Queue("out", nil)
	want := append(sent.publish(0), eu.Send("out", 3)...)
	run(t, eu.Cluster("app"), us.Cluster("app"), "{name: old, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}}")
	wantBodies(t, us, "in", want)
	wantGone(t, eu, "wanbridge.old", "wanbridge.old.bindings")
}

func TestNewLinkWaitsUnderAnInterimNameUntilTheFormerNameIsFree(t *testing.T) {
	t.Parallel()
	eu, us, sent := withBacklog(t)
	eu.Exchange("y", "topic")
	run(t, eu.Cluster("app"), us.Cluster("app"), renamedLink+", {name: old, from: {cluster: eu, exchange: y, bindings: [b]}, to: {cluster: us, queue: other}}")
	eventually(t, "the new link has the name", func() bool { return slices.Equal(eu.Bindings("wanbridge.old"), []string{"y b"}) })
	wantGone(t, eu, "wanbridge.old.interim")
	wantBodies(t, us, "in", sent.publish(1))
	if got := us.Look("other").Bodies(); len(got) > 0 {
		t.Errorf("the new link delivered %v, which are the renamed link's", got)
	}
}
