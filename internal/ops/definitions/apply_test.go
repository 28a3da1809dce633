package definitions

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// move is a mock of the source's management API, and a scripted broker as the destination.
type move struct {
	t           *testing.T
	spec        config.Definitions
	network     amqp091.Network
	destination *scripted.Broker

	mu       sync.Mutex
	requests []*http.Request // at the source
}

func newMove(t *testing.T, source vhost) *move {
	m := &move{t: t, network: amqp091.Network{Dialer: dial.New(nil)}, destination: scripted.Start(t, "4.2.5")}
	vhosts := []management.VHost{{Name: "shop"}}
	replies := map[string]any{
		"/api/overview": management.Overview{Version: source.version}, "/api/vhosts": vhosts, "/api/policies/shop": source.policies,
		"/api/queues/shop": source.queues, "/api/exchanges/shop": source.exchanges, "/api/bindings/shop": source.bindings,
	}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		m.requests = append(m.requests, r)
		m.mu.Unlock()
		_ = json.NewEncoder(w).Encode(replies[r.URL.Path])
	}))
	t.Cleanup(api.Close)
	m.destination.OnHTTP("GET /api/vhosts", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(vhosts) })
	// Nothing listens at the source's AMQP address, so a run that dialled it would fail.
	cfg, err := config.Parse("w.yaml", fmt.Appendf(nil, `
clusters: {blue: {uri: "amqp://127.0.0.1:1", management: %q}, green: %s}
definitions: [{name: shop, from: {cluster: blue, vhost: shop}, to: {cluster: green}, queue_type: quorum}]`,
		api.URL, m.destination.ManagedCluster("ops")), config.Options{})
	if err != nil {
		t.Fatal(err)
	}
	m.spec = cfg.Definitions[0]
	return m
}

func (m *move) compare(opts Options) *Diff {
	m.t.Helper()
	d, err := Compare(m.t.Context(), m.network.Dialer, m.spec, opts)
	if err != nil {
		m.t.Fatal(err)
	}
	return d
}

func (m *move) apply(d *Diff) (output string, err error) {
	err = d.Apply(m.t.Context(), m.network, func(int, int) {})
	var out strings.Builder
	d.WriteApplied(&out)
	return out.String(), err
}

func shopWith(exchanges, queues, bindingsEach int) vhost {
	v := blue()
	for i := range exchanges {
		v.exchanges = append(v.exchanges, topic(fmt.Sprint("x", i)))
	}
	for i := range queues {
		name := fmt.Sprint("q", i)
		v.queues, v.bindings = append(v.queues, classic(name, nil)), append(v.bindings, bound(name, ""))
		for j := range bindingsEach {
			v.bindings = append(v.bindings, bound(name, fmt.Sprint("x", (i+j)%exchanges)))
		}
	}
	return v
}

func TestTenThousandQueuesCostTheSourceSixRequests(t *testing.T) {
	m := newMove(t, shopWith(500, 10_000, 5))
	d, steps := m.compare(Options{}), 0
	// The scripted broker refuses a binding whose queue does not exist yet.
	err := d.Apply(t.Context(), m.network, func(done, total int) {
		if steps++; done != steps || total != 60_500 {
			t.Errorf("step %d is shown as %d of %d", steps, done, total)
		}
	})
	if got, want := Tally(d.Changes), "500 exchanges, 10,000 queues and 50,000 bindings"; err != nil || len(d.Failed()) > 0 || got != want || steps != 60_500 {
		t.Fatalf("%s in %d steps, of which %d failed: %v; want %s", got, steps, len(d.Failed()), err, want)
	}
	if len(m.requests) != 6 {
		t.Errorf("the source got %d requests, want 6", len(m.requests))
	}
	for _, r := range m.requests {
		hasStatistics := !strings.HasPrefix(r.URL.Path, "/api/bindings") && !strings.HasPrefix(r.URL.Path, "/api/policies")
		if r.Method != http.MethodGet || hasStatistics && r.FormValue("disable_stats") != "true" {
			t.Errorf("the source got %s %s", r.Method, r.URL)
		}
	}
	if n := len(m.destination.Calls("connection.open")); n > 2*maxConnections {
		t.Errorf("the destination got %d connections", n)
	}

	again := m.compare(Options{})
	if output, err := m.apply(again); err != nil || !strings.HasSuffix(output, ": nothing to change\n") {
		t.Errorf("the second run: %v\n%.1000s", err, output)
	}
	if declares, binds := len(m.destination.Calls("queue.declare")), len(m.destination.Calls("queue.bind")); declares != 10_000 || binds != 50_000 {
		t.Errorf("both runs made %d declarations and %d bindings", declares, binds)
	}
}

// RabbitMQ 3.13.7 answers an unknown type in this way, in check_type of rabbit_exchange.erl.
func TestRefusedObjectStopsOnlyItsOwnBindings(t *testing.T) {
	m := newMove(t, shopWith(2, 2, 2))
	m.destination.Grant("ops", scripted.Permissions{Configure: "^(x.|q0)$", Write: ".", Read: "."})
	m.destination.On("exchange.declare", func(c scripted.Call) scripted.Answer {
		if c.Name == "x0" {
			return scripted.CloseConnection(503, "COMMAND_INVALID - unknown exchange type 'x-delayed-message'")
		}
		return nil
	})
	output, err := m.apply(m.compare(Options{}))
	for _, want := range []string{
		`failed  exchange "x0"`, "unknown exchange type", `failed  queue "q1"`, "1 exchange, 1 queue and 1 binding created; 1 exchange, 1 queue and 3 bindings not copied",
	} {
		if err != nil || !strings.Contains(output, want) {
			t.Errorf("want %q, got %v and\n%s", want, err, output)
		}
	}
}

func TestRunThatIsCutShortIsFinishedByTheNext(t *testing.T) {
	m := newMove(t, shopWith(1, 3, 1))
	var cut sync.Once
	m.destination.On("queue.declare", func(c scripted.Call) (answer scripted.Answer) {
		if c.Name == "q1" {
			cut.Do(func() { answer = scripted.HangUp })
		}
		return answer
	})
	if output, err := m.apply(m.compare(Options{})); err == nil || !strings.Contains(output, "2 queues and 3 bindings not copied") {
		t.Fatalf("the first run: %v\n%s", err, output)
	}
	if output, err := m.apply(m.compare(Options{})); err != nil || !strings.HasSuffix(output, ": 2 queues and 3 bindings created\n") {
		t.Fatalf("the second run: %v\n%s", err, output)
	}
}

func TestPolicyThatDiscardsWaitsForThoseAboveIt(t *testing.T) {
	source := blue()
	source.policies = []management.Policy{forAll("above", 9, table{"sharding": true}), forAll("ttl", 0, table{"message-ttl": int64(1)})}
	m := newMove(t, source)
	m.destination.OnHTTP("PUT /api/policies/shop/{name}", func(w http.ResponseWriter, r *http.Request) {
		if name := r.PathValue("name"); name != "above" {
			t.Errorf("the policy %q was written", name)
		}
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"error":"bad_request","reason":"Validation failed\n\nsharding is not recognised\n"}`)
	})
	if output, _ := m.apply(m.compare(Options{DiscardingPolicies: true})); !strings.Contains(output, "sharding is not recognised") || !strings.Contains(output, "2 policies not copied") {
		t.Error(output)
	}
}
