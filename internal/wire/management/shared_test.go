package management

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

// countingAPI is a cluster whose clients never run out of patience, unless a test says so.
type countingAPI struct {
	*shared
	requests, lists, connections atomic.Int64
}

func countingServer(t *testing.T, handler http.HandlerFunc) *countingAPI {
	api := &countingAPI{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if api.requests.Add(1); r.URL.Path == "/api/bindings/v" {
			api.lists.Add(1)
		}
		handler(w, r)
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			api.connections.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	api.shared = share(dial.New(nil), config.Cluster{Management: config.Service{Addresses: []config.Address{{HostPort: server.Listener.Addr().String()}}}})
	t.Cleanup(api.release)
	api.patience = time.Hour
	return api
}

// round has each of so many links ask with a client of its own, in one round of their polls.
func (api *countingAPI) round(links int, ask func(link int, c *Client)) {
	var group sync.WaitGroup
	since := time.Now()
	for link := range links {
		group.Go(func() {
			c := New(api.dialer, api.cluster)
			defer c.Close()
			c.since = since
			ask(link, c)
		})
	}
	group.Wait()
}

func TestLinksShareAFewConnections(t *testing.T) {
	api := countingServer(t, answer(http.StatusOK, "[]"))
	api.round(200, func(link int, c *Client) {
		if _, err := c.Policies(t.Context(), fmt.Sprint(link)); err != nil {
			t.Error(err)
		}
	})
	// net/http finishes a dial even if a connection comes free meanwhile, so a busy machine opens a few spare ones.
	if api.requests.Load() != 200 || api.connections.Load() > 5*usualConnections {
		t.Errorf("%d requests on %d connections", api.requests.Load(), api.connections.Load())
	}
}

func TestOneRequestAnswersARoundAndNoLaterOne(t *testing.T) {
	api := countingServer(t, answer(http.StatusOK, `[{"name": "q"}]`))
	for round := range int64(3) {
		api.round(50, func(_ int, c *Client) {
			if queues, err := c.DeclaredQueues(t.Context(), "v"); len(queues) != 1 {
				t.Errorf("got %v, %v", queues, err)
			}
		})
		if api.requests.Load() != round+1 {
			t.Fatalf("%d requests after %d rounds", api.requests.Load(), round+1)
		}
	}
}

// followers serves 200 exchanges with one binding each, in a vhost whose list also has the padding. It answers
// only the list until that has been asked for, so that the links overlap however slow the machine is.
func followers(t *testing.T, padding int) (api *countingAPI, round func()) {
	binding := func(name string) string { return fmt.Sprintf(`{"source": %q, "routing_key": "of %s"}`, name, name) }
	listed := make(chan struct{})
	markListed := sync.OnceFunc(func() { close(listed) })
	api = countingServer(t, func(w http.ResponseWriter, r *http.Request) {
		if path := strings.Split(r.URL.Path, "/"); path[2] == "exchanges" {
			<-listed
			fmt.Fprintf(w, "[%s]", binding(path[4]))
			return
		}
		markListed()
		all := make([]string, 200)
		for link := range all {
			all[link] = binding(fmt.Sprint("x", link))
		}
		fmt.Fprintf(w, "[%s%s]", strings.Join(all, ","), strings.Repeat(" ", padding))
	})
	for range 2 * minCrowd { // so that the list finds a connection
		api.slots <- time.Time{}
	}
	return api, func() {
		api.round(200, func(link int, c *Client) {
			name := fmt.Sprint("x", link)
			if got, err := c.ExchangeBindings(t.Context(), "v", name); len(got) != 1 || got[0].Key != "of "+name {
				t.Errorf("%s has %v, %v", name, got, err)
			}
		})
	}
}

func TestOneListAnswersTheFollowersOfAVHost(t *testing.T) {
	api, round := followers(t, 0)
	if round(); api.lists.Load() != 1 || api.requests.Load() > minCrowd {
		t.Errorf("%d requests, %d of them for the list", api.requests.Load(), api.lists.Load())
	}
}

func TestAListThatCostsMoreThanItSavesIsReadOnce(t *testing.T) {
	api, round := followers(t, 200*requestBytes)
	for range 3 {
		round()
	}
	if api.lists.Load() != 1 {
		t.Errorf("the list was read %d times", api.lists.Load())
	}
}

func TestRequestsThatHangBlockNoOther(t *testing.T) {
	hanging := make(chan struct{})
	api := countingServer(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "healthy") {
			select {
			case hanging <- struct{}{}:
			case <-t.Context().Done(): // a request that comes late has nobody to tell
			}
			<-r.Context().Done()
		}
		_, _ = io.WriteString(w, "[]")
	})
	api.patience = time.Millisecond
	c := &Client{shared: api.shared}
	var stuck sync.WaitGroup
	t.Cleanup(stuck.Wait)
	var answered atomic.Int64
	for link := range minCrowd + 1 { // the vhost's list hangs too
		stuck.Go(func() {
			_, _ = c.ExchangeBindings(t.Context(), "v", fmt.Sprint(link))
			answered.Add(1)
		})
		<-hanging
	}
	go func() {
		for {
			select {
			case <-hanging:
			case <-t.Context().Done():
				return
			}
		}
	}()
	if _, err := c.ExchangeBindings(t.Context(), "v", "healthy"); err != nil || answered.Load() > 0 {
		t.Errorf("got %v, after %d of those that hang", err, answered.Load())
	}
}

func TestPollsOfOneClusterFallTogether(t *testing.T) {
	s := &shared{epoch: time.Now()}
	for _, c := range []struct{ now, took, want int }{{10, 0, 1000}, {990, 5, 1000}, {1000, 0, 2000}, {1400, 400, 2000}, {1700, 700, 3000}} {
		ms := func(n int) time.Duration { return time.Duration(n) * time.Millisecond }
		if got := s.nextRound(s.epoch.Add(ms(c.now)), ms(c.took), time.Second).Sub(s.epoch); got != ms(c.want) {
			t.Errorf("after %d ms that ended at %d ms: at %v, want %d ms", c.took, c.now, got, c.want)
		}
	}
}

func TestAListThatStaysTheSameIsDecodedOnce(t *testing.T) {
	var version atomic.Int64
	api := countingServer(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `[{"routing_key": "%d"}]`, version.Add(1)/2)
	})
	ctx, stop := context.WithCancel(t.Context())
	var got []*Binding
	New(api.dialer, api.cluster).PollBindings(ctx, time.Millisecond, nil, func(r Round) {
		listed, err := r.ExchangeBindings(ctx, "v", "x")
		if err != nil {
			t.Fatal(err)
		}
		if got = append(got, &listed[0]); len(got) == 4 {
			stop()
		}
	})
	if stop(); got[0].Key != "0" || got[1].Key != "1" || got[2] != got[1] || got[3].Key != "2" {
		t.Errorf("got %v", got)
	}
}

func TestEachCallerHasItsOwnTablesOfAQueue(t *testing.T) {
	api := countingServer(t, answer(http.StatusOK, `{"arguments": {"a": 1}, "effective_policy_definition": {"b": 2}}`))
	c := &Client{shared: api.shared, since: time.Now()}
	for _, read := range []func(context.Context, string, string) (Queue, error){c.Queue, c.Queue, c.QueueSettings, c.QueueSettings} {
		queue, err := read(t.Context(), "v", "q")
		if len(queue.Arguments) != 1 || len(queue.EffectivePolicy) != 1 {
			t.Fatalf("got %+v, %v", queue, err)
		}
		clear(queue.Arguments)
		clear(queue.EffectivePolicy)
	}
}

// overPipes serves a cluster's API in memory, so that a test can run on a fake clock.
func overPipes(t *testing.T, handler http.HandlerFunc) *Client {
	c := New(dial.New(nil), config.Cluster{Management: config.Service{Addresses: []config.Address{{HostPort: "api.invalid:1"}}}})
	t.Cleanup(c.Close)
	c.shared.nodes[0].transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer func() { _ = far.Close() }()
			for in := bufio.NewReader(far); ; {
				request, err := http.ReadRequest(in)
				if err != nil {
					return
				}
				reply := httptest.NewRecorder()
				handler(reply, request)
				_, _ = fmt.Fprintf(far, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", reply.Body.Len(), reply.Body)
			}
		}()
		return near, nil
	}
	return c
}

// startTogether has each of so many links read its own queue, and counts those that get no answer.
func startTogether(ctx context.Context, c *Client, links int) int64 {
	var failed atomic.Int64
	var group sync.WaitGroup
	for link := range links {
		group.Go(func() {
			if _, err := c.Queue(WithAnswerTimeout(ctx, 3*time.Second), "v", fmt.Sprint(link)); err != nil {
				failed.Add(1)
			}
		})
	}
	group.Wait()
	return failed.Load()
}

// A link that gets no answer does not learn its source's delivery limit.
func TestLinksThatStartTogetherAllGetTheirAnswerAcrossAWAN(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := overPipes(t, func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(100 * time.Millisecond)
			_, _ = io.WriteString(w, "{}")
		})
		if failed := startTogether(t.Context(), c, 500); failed > 0 {
			t.Errorf("%d links got no answer", failed)
		}
	})
}

func TestSilentAPIHoldsNoLinkUpAndIsSparedWhatTheyGaveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int64
		back := make(chan struct{})
		c := overPipes(t, func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			<-back
			_, _ = io.WriteString(w, "{}")
		})
		began := time.Now()
		if failed := startTogether(t.Context(), c, 100); failed != 100 || time.Since(began) != 3*time.Second {
			t.Errorf("%d links gave up, after %v", failed, time.Since(began))
		}
		synctest.Wait()
		sent := requests.Load()
		close(back)
		if time.Sleep(time.Minute); requests.Load() != sent {
			t.Errorf("%d requests were sent for nobody", requests.Load()-sent)
		}
		if failed := startTogether(t.Context(), c, 100); failed > 0 {
			t.Errorf("%d links got no answer once the API was back", failed)
		}
	})
}
