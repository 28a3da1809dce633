package test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// patternSources checks that there are links from these objects, given in order, and from no others.
func patternSources(s *sidecar.Sidecar, want ...string) func() error {
	return func() error {
		var got []string
		for _, link := range s.Status().Links {
			got = append(got, link.From.Name)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("links from %q, want %q", got, want)
		}
		return nil
	}
}

func TestQueuePatternLinksApplicationsQueuesAsTheyComeAndGo(t *testing.T) {
	t.Parallel()
	eu, us := euNode.VHost(t), usNode.VHost(t)
	const odd = "jobs/ü .."
	eu.Queue(odd, lab.Classic)
	eu.Queue("skipped", lab.Classic)
	eu.Queue("log", lab.Stream)
	eu.Queue("federation: events -> us", lab.Classic)
	ch := eu.Channel()
	for name, exclusive := range map[string]bool{"private": true, "": false} {
		_, err := ch.QueueDeclare(name, true, false, exclusive, false, nil)
		lab.Must(t, err)
	}
	s := sidecar.Start(t, fmt.Sprintf(`
clusters: {eu: %s, us: %s}
links: [{name: all, from: {cluster: eu, queue_pattern: ".*", except: ["^skip"]}, to: {cluster: us}, stall_timeout: 5s}]
`, managed(eu), unmanaged(us)))
	lab.Until(t, "the first link", patternSources(s, odd))
	s.WaitRunning()

	eu.Queue("later", lab.Quorum)
	for _, queue := range []string{odd, "later"} {
		ledger := lab.NewLedger()
		eu.Send(ledger, queue, 20)
		us.WaitDepth(queue, 20)
		us.Receive(queue, ledger)
		ledger.WantExactlyOnce(t)
	}
	lab.Must(t, patternSources(s, odd, "later")())
	eu.Delete("queues", "later")
	lab.Until(t, "the link to go", patternSources(s, odd))
}

func TestExchangePatternDeliversTheBufferOfAnExchangeThatHasGone(t *testing.T) {
	t.Parallel()
	eu, us := followSite(t, euNode), followSite(t, usNode)
	us.Bind("in", "events", "#")
	lab.Must(t, eu.Do(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare("inner", "topic", true, false, true, false, nil)
	}))
	line := wan.New(t, wan.Shape{})
	s := sidecar.Start(t, fmt.Sprintf(`
clusters: {eu: %s, us: {uri: %q}}
links: [{name: all, from: {cluster: eu, exchange_pattern: ".*", except: ['^amq\.'], bindings: ["#"]}, to: {cluster: us}, stall_timeout: 5s}]
`, managed(eu), line.URI(us)))
	lab.Until(t, "the link", patternSources(s, "events"))
	s.WaitRunning()
	followArrives(t, eu, us, "before")

	line.Cut()
	ledger := lab.NewLedger()
	eu.Publish(ledger, lab.Traffic{Exchange: "events", Key: "during", Count: 200})
	eu.Delete("exchanges", "events")
	lab.Throughout(t, 10*time.Second, patternSources(s, "events"))
	line.Heal()
	us.Receive("in", ledger)
	ledger.WantInOrder(t)
	s.WaitLink("all", "no match left", func(l bridge.LinkStatus) bool { return l.Reason == "nothing matches yet" })
}

func TestPatternKeepsItsLinksWhileTheAPIFails(t *testing.T) {
	t.Parallel()
	eu, us := euNode.VHost(t), usNode.VHost(t)
	eu.Queue("jobs", lab.Classic)
	line := wan.New(t, wan.Shape{})
	file := fmt.Sprintf(`
clusters: {eu: {uri: %q, management: "http://%s"}, us: %s}
links:
  - name: all
    from: {cluster: eu, queue_pattern: ^jobs}
    to: {cluster: us}
`, eu.URI(), line.Route(euNode.Management), unmanaged(us))
	s := sidecar.Start(t, file)
	lab.Until(t, "the link", patternSources(s, "jobs"))
	line.Cut()
	s.Reload(file + "    stall_timeout: 10s\n")
	if link := s.WaitState("all", "down"); link.Remedy == "" {
		t.Errorf("no remedy for %q", link.Reason)
	}
	eu.Send(lab.NewLedger(), "jobs", 5)
	us.WaitDepth("jobs", 5)
}
