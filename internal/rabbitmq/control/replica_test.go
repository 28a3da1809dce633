package control

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	queueLink      = "from: {cluster: eu, queue: out}, to: {cluster: eu, queue: in}"
	undeclaredLink = "from: {cluster: eu, queue: out, declare: false}, to: {cluster: eu, queue: in}"
)

// replica is the control queues of the link "l" on a scripted broker. The test makes each look, and moves the clock.
type replica struct {
	*ControlQueues
	t       *testing.T
	broker  *scripted.Broker
	watcher *watcher
	clock   time.Time
	said    []string // to the journal
}

func newBroker(t *testing.T) *scripted.Broker {
	t.Parallel()
	return scripted.Start(t, "4.2.5")
}

func newReplica(t *testing.T, broker *scripted.Broker, keys string) *replica {
	t.Helper()
	return newReplicaAt(t, broker, broker.Cluster("app"), keys)
}

func newReplicaAt(t *testing.T, broker *scripted.Broker, cluster, keys string) *replica {
	t.Helper()
	cfg, err := config.Parse("links.yaml", fmt.Appendf(nil, "clusters: {eu: %s}\nlinks: [{name: l, %s}]\n", cluster, keys), config.Options{})
	lab.Must(t, err)
	r := &replica{t: t, broker: broker, clock: time.Now()}
	link := cfg.Links[0]
	fromStream := link.From.Kind == config.Stream
	layout := Layout{FromStream: fromStream, Active: fromStream || !link.Ordered}
	r.ControlQueues = New(link, layout, amqp091.Network{Dialer: dial.New(nil)}, r)
	r.now = func() time.Time { return r.clock }
	r.watcher = newWatcher(r.ControlQueues)
	t.Cleanup(func() { r.watcher.close(t.Context()) })
	return r
}

func (r *replica) Notice(text string) { r.said = append(r.said, text) }
func (r *replica) Gap(text string, messages int64) {
	r.Notice(fmt.Sprintf("gap of %d: %s", messages, text))
}
func (r *replica) Raise(_ string, c health.Concern) { r.Notice(c.Reason) }
func (r *replica) Clear(string)                     {}

// look makes n looks, a SamplePeriod apart, and returns the last sample.
func (r *replica) look(n int) (sample engine.Sample) {
	r.t.Helper()
	for range n {
		r.clock = r.clock.Add(SamplePeriod)
		var err error
		sample, err = r.watcher.look(r.t.Context(), func(context.Context, *amqp091.Conn) (engine.Sample, error) { return engine.Sample{}, nil })
		lab.Must(r.t, err)
	}
	return sample
}

// wantSaid checks that the journal has got one entry for each text since the last check.
func (r *replica) wantSaid(texts ...string) {
	r.t.Helper()
	if !slices.EqualFunc(r.said, texts, strings.Contains) {
		r.t.Fatalf("the journal got %q, want %q", r.said, texts)
	}
	r.said = nil
}

func (r *replica) connect() *amqp091.Conn {
	r.t.Helper()
	conn, err := r.Connector("test").Connect(r.t.Context())
	lab.Must(r.t, err)
	r.t.Cleanup(conn.Close)
	return conn
}

// purge empties queues, as an operator or a policy's TTL does.
func (r *replica) purge(queues ...string) {
	r.t.Helper()
	for _, queue := range queues {
		_, err := Purge(r.t.Context(), r.connect(), queue)
		lab.Must(r.t, err)
	}
}
