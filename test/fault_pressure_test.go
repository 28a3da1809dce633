package test

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestFaultFullDestinationIsRetriedFromMemory(t *testing.T) {
	t.Parallel()
	surviveFullDestination(t, 8*time.Second)
}

func surviveFullDestination(t *testing.T, full time.Duration) {
	s, ledger := newSites(t, atSource), lab.NewLedger()
	healthy := ledger.Copy()
	s.eu.Queue("out", deliveryLimit(0))
	s.us.Exchange("routed", "fanout")
	s.us.Queue("in", amqp.Table{"x-max-length": int64(100), "x-overflow": "reject-publish"})
	s.us.Queue("healthy", lab.Classic)
	s.us.Bind("in", "routed", "")
	s.us.Bind("healthy", "routed", "")
	s.eu.Send(ledger, "out", 1000)
	running := s.start(withKeys(routedLink, "stall_timeout: 3s, max_prefetch: 200"), otherLink)

	waitReason(t, running, "move", "blocked", "destination us", "full")
	unaffected := lab.NewLedger()
	running.WaitState("other", "running")
	s.eu.Send(unaffected, "other", 100)
	s.us.Receive("other", unaffected)
	unaffected.WantExactlyOnce(t)

	lab.Throughout(t, full, func() error { return stateIs(running.Link("move"), "blocked") })
	// What fitted, one prefetch, and then single retries that back off.
	if depth, most := s.us.Depth("healthy"), 100+2*200+10+int(full.Seconds()); depth > most {
		t.Errorf("the healthy queue has %d messages, want at most %d", depth, most)
	}

	link := s.drain(running, "move", ledger)
	s.us.Receive("healthy", healthy)
	t.Logf("the full queue: %v; the healthy one: %v", ledger, healthy)
	ledger.WantAll(t)
	healthy.WantAll(t)
	wantNothingSetAside(t, link)
	if link.Reconnects > 0 || ledger.Tally().Duplicated > 0 {
		t.Errorf("want no reconnect, and no copy in the queue that was full; got %d and %v", link.Reconnects, ledger)
	}
}

func TestFaultDestinationAlarmBlocksAndResumes(t *testing.T) {
	t.Parallel()
	for _, resource := range []lab.Resource{lab.Memory, lab.Disk} {
		t.Run(string(resource), func(t *testing.T) {
			t.Parallel()
			s, ledger := sitesOn(t, atSource, euNode, spares.Take(t, 1)[0]), lab.NewLedger()
			s.eu.Queue("out", lab.Classic)
			running := s.run(withKeys(moveLink, "max_inflight_bytes: 2MiB, stall_timeout: 2s"))
			idle := running.Metric("go_memstats_heap_alloc_bytes")

			clearAlarm := s.us.Node.Alarm(t, resource)
			s.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 1000, Size: 64 << 10})
			waitReason(t, running, "move", "blocked", "destination us", string(resource))
			lab.Throughout(t, 4*time.Second, func() error {
				if heap := running.Metric("go_memstats_heap_alloc_bytes") - idle; heap > 24<<20 {
					return fmt.Errorf("the heap holds %.0f bytes of a backlog of 64 MiB", heap)
				}
				return stateIs(running.Link("move"), "blocked")
			})

			running.Stop()
			running.Restart()
			waitReason(t, running, "move", "blocked", string(resource))

			clearAlarm()
			s.drain(running, "move", ledger)
			ledger.WantInOrder(t)
		})
	}
}

func TestFaultSourceAlarmDoesNotStopDraining(t *testing.T) {
	t.Parallel()
	s, good, odd := sitesOn(t, atSource, spares.Take(t, 1)[0], usNode), lab.NewLedger(), lab.NewLedger()
	s.routeOK()
	s.sendAmong(good, odd, lab.Traffic{Key: "nowhere"})
	clearAlarm := s.eu.Node.Alarm(t, lab.Memory)
	running := s.start(withKeys(routedLink, "prefetch: 50"))

	s.us.Receive("in", good)
	good.WantExactlyOnce(t)
	waitReason(t, running, "move", "blocked", "parking at source eu", "memory")
	lab.Until(t, "all to be acked but the message that waits to be parked", func() error {
		var queue struct{ Messages int }
		if s.eu.Node.Get(t, s.eu.Path("queues", "out"), &queue); queue.Messages != 1 {
			return fmt.Errorf("the source holds %d", queue.Messages)
		}
		return nil
	})

	clearAlarm()
	s.eu.TakeParked("move", odd, 1)
	running.WaitIdle("move")
}

// The park waits for the alarm, and the alarm for the link to drain the source: a shed must not wait for the park.
func TestFaultShedDoesNotWaitForAMessageThatCannotBeParked(t *testing.T) {
	t.Parallel()
	s, good, odd := newSites(t, atSource), lab.NewLedger(), lab.NewLedger()
	s.routeOK()
	// A policy can be lifted. Deleting the queue would race the retry, which a dying queue confirms and discards.
	s.eu.Put("policies", "full", lab.Object{"pattern": `\.parked$`, "definition": lab.Object{"max-length": 0, "overflow": "reject-publish"}})
	s.eu.Queue("wanbridge.move.parked", lab.Classic)
	s.sendAmong(good, odd, lab.Traffic{Key: "nowhere"})
	running := s.start(withKeys(routedLink, "prefetch: 100, max_inflight_bytes: 1MiB, stall_timeout: 2s"))
	waitForwarded(running, "move", 999)
	waitReason(t, running, "move", "blocked", "parking at source eu")

	s.line.Cut()
	s.eu.Publish(good, lab.Traffic{Exchange: "any", Key: "ok", Count: 20, Size: 200 << 10})
	running.WaitLink("move", "the excess is shed", func(l bridge.LinkStatus) bool { return l.BacklogMessages == 21 })
	s.line.Heal()
	s.us.Receive("in", good)
	good.WantInOrder(t)

	s.eu.Delete("policies", "full")
	s.eu.TakeParked("move", odd, 1)
}

func TestFaultAlarmsAtBothEndsOfTwoWayLinks(t *testing.T) {
	t.Parallel()
	nodes := spares.Take(t, 2)
	s := sitesOn(t, atSource, nodes[0], nodes[1])
	for _, at := range []*site{s.eu, s.us} {
		at.Exchange("events", "topic")
		at.Queue("in", lab.Classic)
		at.Bind("in", "events", "#")
	}
	const link = `{name: %s, from: {cluster: %s, exchange: events, bindings: ["#"]}, to: {cluster: %s, exchange: events}}`
	west, east := fmt.Sprintf(link, "west", "eu", "us"), fmt.Sprintf(link, "east", "us", "eu")
	file := s.file(west, east)
	eu, us := sidecar.Start(t, file, "--site", "eu"), sidecar.Start(t, file, "--site", "us")
	eu.WaitRunning()
	us.WaitRunning()

	// Leave a backlog at each site, and echoes at the head of the one at us.
	fromEU, fromUS, traffic := lab.NewLedger(), lab.NewLedger(), lab.Traffic{Exchange: "events", Key: "k", Count: 200}
	us.Reload(s.file(west, withKeys(east, "run_at: destination"), idleLinkAtUS))
	us.WaitLink("east", "to stop", func(l bridge.LinkStatus) bool { return l.Name == "" })
	lab.Eventually(t, "its consumer to go", func() bool {
		buffer, err := s.us.Inspect("wanbridge.east")
		return err == nil && buffer.Consumers == 0
	})
	s.eu.Publish(fromEU, traffic)
	s.us.WaitDepth("wanbridge.east", 200)
	s.us.Publish(fromUS, traffic)
	eu.Stop()
	s.eu.Publish(fromEU, traffic)

	clearEU, clearUS := s.eu.Node.Alarm(t, lab.Memory), s.us.Node.Alarm(t, lab.Memory)
	eu.Restart()
	us.Reload(file)
	waitReason(t, eu, "west", "blocked", "destination us", "memory")
	waitReason(t, us, "east", "blocked", "destination eu", "memory")
	us.WaitMetric(200, "wanbridge_dropped_messages_total", "link=east")

	// The way out: raise the limit at one site. The other's buffer then drains, which ends its alarm.
	clearUS()
	eu.WaitIdle("west")
	s.eu.WaitDepth("wanbridge.west", 0)
	clearEU()
	us.WaitIdle("east")

	for _, at := range []*site{s.eu, s.us} {
		ledgers := []*lab.Ledger{fromEU.Copy(), fromUS.Copy()}
		at.Receive("in", ledgers...)
		for _, ledger := range ledgers {
			ledger.WantExactlyOnce(t)
		}
	}
}

// idleLinkAtUS gives the sidecar at us something to do, so that it can keep its relay up while another link is away.
const idleLinkAtUS = `{name: idle, from: {cluster: us, queue: idle, declare: true}, to: {cluster: us, queue: idler}}`
