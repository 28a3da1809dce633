package test

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

func demandSites(t *testing.T, kind amqp.Table) (eu, us *lab.VHost) {
	eu, us = euNode.VHost(t), usNode.VHost(t)
	eu.Queue("jobs", kind)
	us.Queue("jobs", kind)
	return eu, us
}

func demandFile(eu, us string, ways ...string) string {
	file := fmt.Sprintf("clusters: {eu: %s, us: %s}\nlinks:\n", eu, us)
	for _, way := range ways {
		file += fmt.Sprintf("  - {name: %s, from: {cluster: %s, queue: jobs}, to: {cluster: %s, queue: jobs}, on_demand: true, stall_timeout: 5s}\n",
			way, way[:2], way[3:])
	}
	return file
}

// demandWorker subscribes a consumer that takes one message and never finishes it.
func demandWorker(t *testing.T, v *lab.VHost) (leave func()) {
	ch := v.Channel()
	lab.Must(t, ch.Qos(1, 0, false))
	_, err := ch.Consume("jobs", "", false, false, false, false, nil)
	lab.Must(t, err)
	return func() { lab.Must(t, ch.Close()) }
}

func demandConsumers(t *testing.T, v *lab.VHost, want int) {
	t.Helper()
	lab.Eventually(t, fmt.Sprint(want, " consumers"), func() bool {
		queue, err := v.Inspect("jobs")
		return err == nil && queue.Consumers == want
	})
}

func demandForwarded(s *sidecar.Sidecar, want int64) func() error {
	return func() error {
		for _, l := range s.Status().Links {
			if l.ForwardedMessages != want || l.State != "running" {
				return fmt.Errorf("%s is %s (%s) and has forwarded %d, want %d", l.Name, l.State, l.Reason, l.ForwardedMessages, want)
			}
		}
		return nil
	}
}

func TestOnDemandMovesOnlyWhatIsWanted(t *testing.T) {
	t.Parallel()
	eu, us := demandSites(t, lab.Quorum)
	ledger := lab.NewLedger()
	eu.Send(ledger, "jobs", 5000)
	line := wan.New(t, wan.Shape{RTT: 80 * time.Millisecond})
	s := sidecar.Start(t, demandFile(unmanaged(eu), fmt.Sprintf("{uri: %q}", line.URI(us)), "eu-us"))
	s.WaitRunning()
	lab.Throughout(t, 7*time.Second, demandForwarded(s, 0)) // longer than stall_timeout
	if link := s.Link("eu-us"); link.LagSeconds != 0 || link.Reason != "no demand at the destination" {
		t.Errorf("lag %v and reason %q for messages that nobody wants", link.LagSeconds, link.Reason)
	}

	leave := demandWorker(t, us)
	link := s.WaitLink("eu-us", "one round", func(l bridge.LinkStatus) bool {
		return l.ForwardedMessages > 0 && l.Reason != "" && l.BacklogMessages == 0
	})
	t.Logf("a stuck consumer drew %d messages", link.ForwardedMessages)
	lab.Throughout(t, 2*time.Second, func() error {
		if left := eu.Depth("jobs"); left < 5000-64 {
			return fmt.Errorf("a stuck consumer has left only %d messages at the source", left)
		}
		return nil
	})
	leave()

	began := time.Now()
	us.Receive("jobs", ledger)
	t.Logf("a fast consumer drew the rest in %v", time.Since(began).Round(100*time.Millisecond))
	ledger.WantAll(t)
	if resent := s.Link("eu-us").ResentMessages; resent != 0 {
		t.Errorf("%d messages were requeued between rounds", resent)
	}
}

func TestOnDemandLetsTheSourcesOwnConsumersComeFirst(t *testing.T) {
	t.Parallel()
	eu, us := demandSites(t, lab.Quorum)
	s := sidecar.Start(t, demandFile(unmanaged(eu), unmanaged(us), "eu-us"))
	demandWorker(t, us)
	demandConsumers(t, eu, 1)
	own, err := eu.Channel().Consume("jobs", "", true, false, false, false, nil)
	lab.Must(t, err)
	eu.Send(lab.NewLedger(), "jobs", 50)
	for range 50 {
		select {
		case <-own:
		case <-time.After(lab.Patience):
			t.Fatalf("the link took %d of the messages", s.Link("eu-us").ForwardedMessages)
		}
	}
}

func TestOnDemandLinksDoNotTakeEachOtherForDemand(t *testing.T) {
	t.Parallel()
	eu, us := demandSites(t, lab.Classic)
	s := sidecar.Start(t, demandFile(unmanaged(eu), unmanaged(us), "eu-us", "us-eu"))
	s.WaitRunning()
	// A worker at each site has both links consuming, and then only they are left.
	leaveEU, leaveUS := demandWorker(t, eu), demandWorker(t, us)
	demandConsumers(t, eu, 2)
	demandConsumers(t, us, 2)
	leaveEU()
	leaveUS()
	demandConsumers(t, eu, 0)
	demandConsumers(t, us, 0)
	eu.Post("", "jobs", amqp.Publishing{})
	lab.Throughout(t, 2*time.Second, demandForwarded(s, 0))

	// The message follows the demand, there and back.
	for _, way := range []struct {
		link     string
		from, to *lab.VHost
	}{{"eu-us", eu, us}, {"us-eu", us, eu}} {
		leave := demandWorker(t, way.to)
		s.WaitLink(way.link, "the message moved", func(l bridge.LinkStatus) bool { return l.ForwardedMessages == 1 })
		leave()
		way.to.WaitDepth("jobs", 1)
		demandConsumers(t, way.from, 0) // until its next look, the link would take the message again
	}
	lab.Throughout(t, 2*time.Second, demandForwarded(s, 1))
}

func TestOnDemandDoesNotTakeFederationForDemand(t *testing.T) {
	t.Parallel()
	eu, us := demandSites(t, lab.Classic)
	upstream := eu.Upstream(lab.Object{"uri": us.URI()})
	eu.Put("policies", "federate", lab.Object{"pattern": "^jobs$", "apply-to": "queues", "definition": lab.Object{"federation-upstream": upstream}})
	demandWorker(t, eu)
	lab.Eventually(t, "the API to show Federation's consumer", func() bool {
		var queue struct {
			Consumers []lab.Object `json:"consumer_details"`
		}
		usNode.Get(t, us.Path("queues", "jobs"), &queue)
		return len(queue.Consumers) == 1
	})
	s := sidecar.Start(t, demandFile(unmanaged(eu), managed(us), "eu-us"))
	s.WaitRunning()
	lab.Throughout(t, 2*time.Second, func() error {
		if link := s.Link("eu-us"); link.Reason != "no demand at the destination" {
			return fmt.Errorf("the link sees demand: %+v", link)
		}
		return nil
	})
	demandWorker(t, us)
	demandConsumers(t, eu, 2)
}

func TestOnDemandDoesNotBringBackADeletedQueue(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("jobs", nil)
	d.eu.Send(lab.NewLedger(), "jobs", 5)
	running := sidecar.Start(t, d.file("name: a, from: {cluster: eu, queue: jobs}, to: {cluster: us}, on_demand: true"))
	running.WaitLink("a", "to see no demand", func(l bridge.LinkStatus) bool { return l.State == "running" && l.Reason != "" })
	d.wantObjects(d.us, "queues")

	d.us.Queue("jobs", nil)
	demandWorker(t, d.us)
	waitForwarded(running, "a", 5)
}
