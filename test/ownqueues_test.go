package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

const (
	// ownLink copies the key "a" to a queue, and parks the key "p".
	ownLink = `name: a, from: {cluster: eu, exchange: events, bindings: [a, p, %s]}, to: {cluster: us, queue: in}, ` +
		`filter: 'routing_key != "p"', on_filtered: park`
	// policyTime outlasts the policies' own times, and the tick on which a quorum queue checks `expires`.
	policyTime = 10 * time.Second
	// gapTime is longer than a link takes to report a fall in depth.
	gapTime = 6 * time.Second
)

// policyCase is one way for a policy to meet a link.
type policyCase struct {
	key      string
	value    any
	operator bool
	late     bool // it is set after the link has started
	managed  bool
}

func (c policyCase) String() string {
	choose := func(which bool, yes, no string) string { return map[bool]string{true: yes, false: no}[which] }
	return strings.Join([]string{
		c.key, choose(c.operator, "operator", "policy"), choose(c.late, "after", "before"), choose(c.managed, "managed", "unmanaged"),
	}, " ")
}

// discards reports whether the policy takes messages that wait in a queue.
func (c policyCase) discards() bool {
	return c.key == "expires" || c.key == "message-ttl" || strings.HasPrefix(c.key, "max-length")
}

func ownDesk(t *testing.T, managed bool) *desk {
	d := newDesk(t)
	if !managed {
		d.euAccess = streamAccess(d.eu.URI(), d.eu.StreamURI())
	}
	d.eu.Exchange("events", "topic")
	d.us.Queue("in", lab.Classic)
	return d
}

func (d *desk) catchAll(kind string, definition lab.Object) {
	d.t.Helper()
	d.eu.Put(kind, "all", lab.Object{"pattern": ".*", "apply-to": "queues", "definition": definition})
}

func (d *desk) impose(c policyCase) {
	d.t.Helper()
	d.catchAll(map[bool]string{false: "policies", true: "operator-policies"}[c.operator], lab.Object{c.key: c.value})
}

func (d *desk) publish(key string, count int) *lab.Ledger {
	d.t.Helper()
	ledger := lab.NewLedger()
	d.eu.Publish(ledger, lab.Traffic{Exchange: "events", Key: key, Count: count, Size: 100})
	return ledger
}

// startOwnLink returns once the link has moved a message.
func (d *desk) startOwnLink(more string) *sidecar.Sidecar {
	d.t.Helper()
	s := sidecar.Start(d.t, d.file(fmt.Sprintf(ownLink, "old")+more))
	s.WaitRunning()
	waitBound(d.t, d.eu, "a", "old", "p")
	d.us.Receive("in", d.publish("a", 1))
	return s
}

func pauseLink(t *testing.T, s *sidecar.Sidecar) {
	t.Helper()
	wantSuccess(t, s.Run("pause", "a"), "a paused")
	s.WaitState("a", "paused")
}

func waitGapIn(t *testing.T, s *sidecar.Sidecar, queue string) bridge.LinkStatus {
	t.Helper()
	lab.Eventually(t, "a gap in "+queue, func() bool {
		for line := range strings.Lines(s.Log()) {
			if strings.Contains(line, "possible gap") && strings.Contains(line, queue+`\"`) {
				return true
			}
		}
		return false
	})
	return s.Link("a")
}

func wantNoFalseGap(t *testing.T, replicas ...*sidecar.Sidecar) {
	t.Helper()
	lab.Throughout(t, gapTime, func() error {
		for _, s := range replicas {
			if link := s.Link("a"); link.Gaps > 0 {
				return fmt.Errorf("a false gap: %v", link.Notices)
			}
		}
		return nil
	})
}

func wantStaysPaused(t *testing.T, replicas ...*sidecar.Sidecar) {
	t.Helper()
	lab.Throughout(t, policyTime, func() error {
		for _, s := range replicas {
			if link := s.Link("a"); link.State == "running" {
				return fmt.Errorf("the %v build has resumed by itself: %+v", s.Build, link)
			}
		}
		return nil
	})
}

// surviveAPolicy takes two replicas of an exchange link through all that a policy could undo.
func surviveAPolicy(t *testing.T, c policyCase) {
	d := ownDesk(t, c.managed)
	if !c.late {
		d.impose(c)
	}
	active := d.startOwnLink("")
	standby := sidecar.StartFile(t, active.Config)
	standby.WaitState("a", "standby")
	if c.late {
		d.impose(c)
		lab.Pause(t, time.Second) // a queue hears of a policy a moment after the call returns
	}

	// A link that knows of the policy holds the messages instead of parking them.
	holds := c.managed && c.discards()
	if !holds {
		d.publish("p", 20)
		active.WaitMetric(20, "wanbridge_parked_messages_total", "link=a")
	}
	pauseLink(t, active)
	standby.WaitState("a", "paused")
	waiting := d.publish("a", 20)
	wantStaysPaused(t, active, standby)

	if c.discards() && !holds {
		waitGapIn(t, active, "wanbridge.a.parked")
	}
	if c.key == "expires" || c.key == "message-ttl" {
		waitGapIn(t, active, "wanbridge.a")
	}
	if link := active.Link("a"); link.GapMessages > 40 || !c.discards() && link.Gaps > 0 {
		t.Errorf("more is reported missing than is: %+v", link)
	}
	if link := standby.Link("a"); link.ForwardedMessages > 0 || strings.Contains(standby.Log(), "link is running") {
		t.Errorf("both replicas have been active: %+v", link)
	}

	// With no sidecar, nothing keeps a queue from expiring.
	standby.Stop()
	active.Stop()
	lab.Pause(t, policyTime)
	active.Rewrite(d.file(fmt.Sprintf(ownLink, "new")))
	active.Restart()
	active.WaitState("a", "paused")
	wantStaysPaused(t, active)
	wantSuccess(t, active.Run("resume", "a"), "a resumed")
	active.WaitState("a", "running")
	if !c.discards() {
		d.us.Receive("in", waiting)
	}
	lab.Eventually(t, "the old key to be unbound, or a word that it may not be", func() bool {
		return boundExactly(t, d.eu, "a", "new", "p")() == nil || !c.managed && c.discards() && strings.Contains(active.Log(), "still bound")
	})
	// Until it is consumed, the buffer can still expire, with its bindings. The link reports that as a gap.
	lab.Eventually(t, "the buffer to be consumed and bound", func() bool {
		buffer, err := d.eu.Inspect("wanbridge.a")
		return err == nil && buffer.Consumers > 0 && slices.Contains(boundKeys(t, d.eu), "new")
	})
	moved := active.WaitIdle("a").ForwardedMessages
	d.publish("new", 1)
	waitForwarded(active, "a", moved+1)
}

func TestPolicyUndoesNothing(t *testing.T) {
	t.Parallel()
	for _, c := range []policyCase{
		{key: "expires", value: 3000, late: true},
		{key: "message-ttl", value: 3000, operator: true},
	} {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			surviveAPolicy(t, c)
		})
	}
}

func TestPolicyExpiresNoLease(t *testing.T) {
	t.Parallel()
	d := ownDesk(t, false)
	d.eu.Queue("out", lab.Classic)
	d.eu.Queue("jobs", lab.Classic)
	d.eu.Queue("audit", lab.Stream)
	d.eu.Put("policies", "own", lab.Object{"pattern": `^wanbridge\.`, "apply-to": "queues", "definition": lab.Object{"expires": 2000}})
	file := d.file(
		"name: moved, renamed_from: former, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}",
		"name: wanted, from: {cluster: eu, queue: jobs}, to: {cluster: us, queue: in}, on_demand: true",
		"name: tailed, from: {cluster: eu, stream: audit}, to: {cluster: us, queue: in}",
		"name: loose, from: {cluster: eu, exchange: events, bindings: [a]}, to: {cluster: us, queue: in}, ordered: false")
	active := sidecar.Start(t, file)
	active.WaitRunning()
	waitBound(t, d.eu, "a")
	lab.Pause(t, policyTime) // a look would restart a classic queue's clock

	for _, lease := range []string{"moved.lease", "former.lease", "wanted.lease", "tailed.lease", "loose.lease.bindings"} {
		if _, err := d.eu.Inspect("wanbridge." + lease); !strings.Contains(fmt.Sprint(err), "RESOURCE_LOCKED") {
			t.Errorf("%s is not held: %v", lease, err)
		}
	}
	for _, queue := range []string{"tailed.origin", "tailed.active", "wanted.active"} {
		if _, err := d.eu.Inspect("wanbridge." + queue); err != nil {
			t.Error(err)
		}
	}
	standby := sidecar.Start(t, file, "--no-balance")
	for _, link := range []string{"moved", "wanted", "tailed"} {
		standby.WaitState(link, "standby")
		if got := active.Link(link); got.State != "running" || got.Reconnects > 0 {
			t.Errorf("the holder was disturbed: %+v", got)
		}
	}
}

func TestDeletedLeaseIsNoticed(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]string{"by its consumer": ".*", "by a user who may not consume it": `^(out|wanbridge\.a\.pa.*)$`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDesk(t)
			d.eu.Queue("out", lab.Classic)
			d.euAccess = fmt.Sprintf("uri: %q", d.userWith(d.eu, ".*", ".*", read))
			s := sidecar.Start(t, d.file(deskQueueLink))
			s.WaitRunning()
			d.catchAll("policies", lab.Object{"expires": 2000})
			lab.Throughout(t, 4*time.Second, func() error { return stateIs(s.Link("a"), "running") })
			if link := s.Link("a"); link.Reconnects > 0 {
				t.Fatalf("the lease has expired: %+v", link)
			}

			// Only `expires` can delete another connection's exclusive queue, and only while it has no consumer.
			if read == ".*" {
				d.eu.Node.Ctl(t, "eval", fmt.Sprintf(`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<%q>>, queue, <<"wanbridge.a.lease">>)),
					rabbit_amqqueue:delete(Q, false, false, <<"test">>).`, d.eu.Name))
			} else {
				d.eu.Put("policies", "all", lab.Object{"pattern": `\.lease$`, "definition": lab.Object{"expires": 1}})
			}
			s.WaitLink("a", "a new connection", func(l bridge.LinkStatus) bool { return l.Reconnects > 0 })
		})
	}
}
