package orphan

import (
	"fmt"
	"slices"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// search returns the search of a sidecar whose file has one link.
func search(t *testing.T, cluster, name string) Search {
	t.Helper()
	cfg, err := config.Parse("links.yaml", fmt.Appendf(nil,
		"clusters: {eu: %s}\nlinks: [{name: %s, from: {cluster: eu, exchange: out, bindings: [k]}, to: {cluster: eu, queue: in}}]\n", cluster, name), config.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return Search{
		Network: amqp091.Network{Dialer: dial.New(nil)}, At: cfg.Links[0].From.Endpoint, Links: cfg.Links,
		Owned: func(link string) bool { return link == name },
	}
}

func TestOrphansAreTheMessagesOfLinksThatNobodyRuns(t *testing.T) {
	for name, cluster := range map[string]func(*scripted.Broker, string) string{
		"by the roster": (*scripted.Broker).Cluster, "by the management API": (*scripted.Broker).ManagedCluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := scripted.Start(t, "4.2.5")
			for _, link := range []string{"gone", "empty", "elsewhere", "mine"} {
				for _, q := range control.DurableQueues(link) {
					if broker.Queue(q.Name, nil); link != "empty" {
						broker.Send(q.Name, 2)
					}
				}
				if _, err := search(t, cluster(broker, "app"), link).Find(t.Context()); err != nil {
					t.Fatal(err)
				}
			}
			other := search(t, cluster(broker, "app"), "elsewhere")
			conn, err := other.connector().Connect(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			if err := control.TryLease(t.Context(), conn, other.Links[0]); err != nil {
				t.Fatal(err)
			}
			orphans, err := search(t, cluster(broker, "app"), "mine").Find(t.Context())
			var got []string
			for _, o := range orphans {
				got = append(got, fmt.Sprint(o.Queue, " ", o.Messages))
			}
			if want := []string{"wanbridge.gone 2", "wanbridge.gone.parked 2"}; !slices.Equal(got, want) || err != nil {
				t.Errorf("found %v and %v, want %v", got, err, want)
			}
		})
	}
}
