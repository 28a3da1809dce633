//go:build clients

package clients

import (
	"fmt"
	"strconv"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// The exchanges of Celery's control commands, and of their replies.
const commands, answers = "celery.pidbox", "reply.celery.pidbox"

// celerySites returns a site for clients, and one with a worker.
func celerySites(t *testing.T) (eu, us *lab.VHost) {
	eu, us = euNode.VHost(t), usNode.VHost(t)
	for _, v := range []*lab.VHost{eu, us} {
		v.Queue("celery", nil)
		for name, kind := range map[string]string{commands: "fanout", answers: "direct"} {
			lab.Must(t, v.Do(func(ch *amqp.Channel) error { return ch.ExchangeDeclare(name, kind, false, false, false, false, nil) }))
		}
	}
	serve(t, us, "celery", "tasks.py", "work", us.URI())
	return eu, us
}

func bridgeCelery(t *testing.T, line *wan.Line, eu, us *lab.VHost) {
	file := fmt.Sprintf(`
clusters: {eu: %s, us: %s}
links:
  - {name: tasks, from: {cluster: eu, queue: celery}, to: {cluster: us}, replies: true}
  - {name: commands, from: {cluster: eu, exchange: %s, bindings: follow}, to: {cluster: us}}
  - {name: answers, from: {cluster: us, exchange: %s, bindings: follow}, to: {cluster: eu}, on_unroutable: drop}
`, cluster(line, eu, "events_vhost: /"), cluster(line, us, "events_vhost: /"), commands, answers)
	run(t, file, "eu")
	run(t, file, "us").WaitMetric(1, "wanbridge_binding_events_heard", "cluster=eu")
}

func federateCelery(t *testing.T, line *wan.Line, eu, us *lab.VHost) {
	for exchange, ends := range map[string][2]*lab.VHost{commands: {eu, us}, answers: {us, eu}} {
		upstream, downstream := ends[0], ends[1]
		definition := lab.Object{"federation-upstream": downstream.Upstream(lab.Object{"uri": line.URI(upstream)})}
		downstream.Put("policies", "federate", lab.Object{"pattern": "^" + exchange + "$", "apply-to": "exchanges", "definition": definition})
	}
	for _, v := range []*lab.VHost{eu, us} {
		lab.Eventually(t, "Federation's link", func() bool {
			var links []struct{ Status string }
			v.Node.Get(t, "federation-links/"+v.Name, &links)
			return len(links) == 1 && links[0].Status == "running"
		})
	}
}

// A ping's reply is lost unless its new binding reaches the worker's site first, under Federation too. On a busy machine
// either loses some by chance, so the test logs both counts, and fails only far below Federation's. Polling alone answers none.
func TestCeleryPingsAreAnsweredAsUnderFederation(t *testing.T) {
	const pings = 16
	for name, shape := range map[string]wan.Shape{"no delay": {}, "80 ms": ocean} {
		t.Run(name, func(t *testing.T) {
			var uris []string
			for _, join := range []func(*testing.T, *wan.Line, *lab.VHost, *lab.VHost){bridgeCelery, federateCelery} {
				eu, us := celerySites(t)
				join(t, wan.New(t, shape), eu, us)
				lab.Eventually(t, "the worker's binding to reach the clients' site", func() bool {
					var bindings []struct{ Destination string }
					eu.Node.Get(t, eu.Path("exchanges", commands)+"/bindings/source", &bindings)
					return len(bindings) > 0
				})
				uris = append(uris, eu.URI())
			}
			var got [2]int
			var clients sync.WaitGroup // at the same time, so that both meet the same load
			for i, uri := range uris {
				clients.Go(func() { got[i] = answered(t, "tasks.py", "ping", uri, strconv.Itoa(pings)) })
			}
			clients.Wait()
			t.Logf("of %d pings, %d were answered through wanbridge and %d through Federation", pings, got[0], got[1])
			if 2*got[0] <= got[1] {
				t.Error("want about as many as through Federation")
			}
		})
	}
}

func TestCeleryResultsComeBack(t *testing.T) {
	t.Parallel()
	eu, us := celerySites(t)
	bridgeCelery(t, wan.New(t, ocean), eu, us)
	if got := answered(t, "tasks.py", "add", eu.URI(), "20"); got != 20 {
		t.Errorf("%d of 20 results came back", got)
	}
}
