package main

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/status/table"
)

// invoke runs a command in this process, and returns its output and the text of its error.
func invoke(ctx context.Context, args ...string) (output, failure string) {
	var out strings.Builder
	root := newRoot()
	root.SetOut(&out)
	root.SetErr(io.Discard)
	root.SetArgs(args)
	if err := root.ExecuteContext(ctx); err != nil {
		failure = err.Error()
	}
	return out.String(), failure
}

func linkIn(state, name string) bridge.LinkStatus {
	return bridge.LinkStatus{
		Name: name, State: state, From: bridge.Place{Cluster: "eu", Name: "out"}, To: bridge.Place{Cluster: "us", Name: "in"},
		LagSeconds: 0.104, LagKnown: true, BacklogMessages: 1200, BacklogKnown: true, MessagesPerSecond: 11_500.4, WindowMessages: 2400, RTTSeconds: 0.1,
	}
}

func replyWith(status bridge.Status) http.HandlerFunc {
	status.Time = time.Now()
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/links" {
			http.NotFound(w, r)
			return
		}
		_ = json.NewEncoder(w).Encode(status)
	}
}

func sidecarThat(t *testing.T, answers http.HandlerFunc) (address string) {
	t.Helper()
	server := httptest.NewServer(answers)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func sidecarWith(t *testing.T, links ...bridge.LinkStatus) (address string) {
	t.Helper()
	return sidecarThat(t, replyWith(bridge.Status{Site: "eu", Links: links}))
}

func TestStatusListsTheWorstLinkFirstAndSaysWhatToDo(t *testing.T) {
	t.Parallel()
	down := linkIn("down", "payments")
	down.Reason, down.Remedy = "login refused", "Check the password."
	down.LagSeconds, down.LagKnown, down.BacklogKnown, down.MessagesPerSecond, down.ParkedDepth = 95.2, false, false, 0.5, 3

	got, failure := invoke(t.Context(), "status", sidecarWith(t, linkIn("standby", "audit"), linkIn("running", "orders"), down))
	want := `LINK      FROM    TO     STATE    LAG      BACKLOG  MSG/S   WINDOW  RTT    PARKED  HEALTH
payments  eu:out  us:in  down     >=1m35s  >=1,200  0.5     2,400   100ms  3       failing
orders    eu:out  us:in  running  104ms    1,200    11,500  2,400   100ms  0       ok
audit     eu:out  us:in  standby  -        -        -       -       -      0       ok

payments is down: login refused
  Check the password.

payments needs attention (parked): 3 messages are parked
  Run ` + "`wanbridge parked list payments` for the reasons. Remove the cause and `parked replay`, or `parked purge`.\n"
	if got != want || failure != "1 link unhealthy" {
		t.Errorf("failure %q, output:\n%s\nwant:\n%s", failure, got, want)
	}
}

func TestStatusFailsExactlyWhenSomethingIsWrong(t *testing.T) {
	t.Parallel()
	for state, fails := range map[string]bool{
		"running": false, "standby": false, "throttled": false, "paused": false,
		"connecting": true, "blocked": true, "stalled": true, "down": true, "of-a-later-version": true,
	} {
		if _, failure := invoke(t.Context(), "status", sidecarWith(t, linkIn(state, "orders"))); (failure != "") != fails {
			t.Errorf("%s: failure %q", state, failure)
		}
	}

	healthy := sidecarWith(t, linkIn("running", "orders"))
	for _, c := range []struct {
		args            []string
		output, failure string
	}{
		{[]string{healthy, "--max-lag", "1s"}, "orders", ""},
		{[]string{healthy, "--max-lag", "50ms"}, "orders", "1 link more than 50ms behind"},
		{[]string{sidecarWith(t)}, "no link runs here", ""},
		{[]string{sidecarThat(t, replyWith(bridge.Status{ConfigError: "a.yaml:1:1: one\na.yaml:2:1: two"}))}, "\n  a.yaml:2:1: two", "1 config file refused"},
		{[]string{healthy + "/elsewhere"}, "404", "1 sidecar not reached"},
		{[]string{sidecarThat(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") })}, "not a sidecar", "1 sidecar not reached"},
		{[]string{sidecarThat(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), "--timeout", "10ms"}, "Timeout", "1 sidecar not reached"},
		{[]string{"amqp://bridge:canary@" + healthy}, "", "address 1 is neither host:port nor an http or https URL"},
		{[]string{healthy, "--watch", "--interval", "0s"}, "", "--interval, --timeout and --max-lag must be positive"},
	} {
		if output, failure := invoke(t.Context(), append([]string{"status"}, c.args...)...); !strings.Contains(output, c.output) || failure != c.failure {
			t.Errorf("%v: failure %q, output %q; want %q and %q", c.args, failure, output, c.failure, c.output)
		}
	}
}

func TestOnlyStrictStatusFailsOnAttention(t *testing.T) {
	t.Parallel()
	current := linkIn("running", "orders")
	current.Health, current.Attention = "attention", []bridge.Attention{{Cause: "policy", Reason: "it has a TTL", Remedy: "Shield it."}}
	current.DroppedMessages = map[string]int64{"cycle": 5100, "filtered": 0}
	released := linkIn("running", "orders") // reports no health
	released.Notices = []bridge.Notice{{Time: time.Now(), Text: "possible gap: the buffer was deleted"}}

	for want, link := range map[string]bridge.LinkStatus{
		"(policy): it has a TTL\n  Shield it.\n\norders has dropped 5,100 as cycle\n": current,
		"): the buffer was deleted\n  Compare":                                        released,
		"needs attention (paused)":                                                    linkIn("paused", "orders"),
	} {
		address := sidecarWith(t, link)
		if output, failure := invoke(t.Context(), "status", address); failure != "" || !strings.Contains(output, want) {
			t.Errorf("failure %q; want %q in:\n%s", failure, want, output)
		}
		if _, failure := invoke(t.Context(), "status", "--strict", address); failure != "1 link in need of attention" {
			t.Errorf("%s: failure %q", want, failure)
		}
	}
	if _, failure := invoke(t.Context(), "status", "--strict", sidecarWith(t, linkIn("standby", "orders"))); failure != "" {
		t.Errorf("a standby: failure %q", failure)
	}
}

func TestStatusReportsTheOtherSidecarsWhenOneIsGone(t *testing.T) {
	t.Parallel()
	alive := sidecarWith(t, linkIn("running", "orders"))
	gone := sidecarThat(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })

	printed, failure := invoke(t.Context(), "status", gone, alive)
	if !strings.Contains(printed, alive+"\n") || !strings.Contains(printed, gone+": ") || failure != "1 sidecar not reached" {
		t.Errorf("failure %q, output:\n%s", failure, printed)
	}

	text, failure := invoke(t.Context(), "status", "--json", gone, alive)
	var answers []table.Answer
	if err := json.Unmarshal([]byte(text), &answers); err != nil || len(answers) != 2 || failure == "" {
		t.Fatalf("failure %q, output %s (%v)", failure, text, err)
	}
	if answers[0].Address != gone || answers[0].Error == "" || answers[1].Site != "eu" || answers[1].Links[0].BacklogMessages != 1200 {
		t.Errorf("got %s", text)
	}
}

func TestStatusKeepsABrokersTextFromTheTerminal(t *testing.T) {
	t.Parallel()
	link := linkIn("down", "orders")
	link.From.Name, link.To.Name, link.Reason = "a\tb\nc", "Zürich", "gone\x1b[2J\r"
	link.Notices = []bridge.Notice{{Text: "bell\a"}}
	got, _ := invoke(t.Context(), "status", sidecarWith(t, link))
	if strings.ContainsAny(got, "\t\x1b\r\a") || !strings.Contains(got, `"eu:a\tb\nc"  us:Zürich`) {
		t.Errorf("got %q", got)
	}
}

func TestStatusLogsInOverTLSAndNeverShowsThePassword(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ops" || password != "canary" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		replyWith(bridge.Status{Links: []bridge.LinkStatus{linkIn("running", "orders")}})(w, r)
	}))
	defer server.Close()
	address := server.Listener.Addr().String()
	ca, password := filepath.Join(t.TempDir(), "ca.pem"), filepath.Join(t.TempDir(), "password")
	for file, content := range map[string][]byte{
		ca:       pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		password: []byte("canary\n"),
	} {
		if err := os.WriteFile(file, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}

	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{server.URL, "--ca-file", ca, "--username", "ops", "--password-file", password}, "orders"},
		{[]string{"https://ops:canary@" + address, "--ca-file", ca, "--json"}, "orders"},
		{[]string{"https://dev:canary@" + address, "--ca-file", ca}, "login was refused"},
		{[]string{"https://ops:canary@" + address}, "certificate"},
		{[]string{"https://ops:canary%zz@" + address}, "neither host:port"},
		{[]string{address}, "https://"},
	} {
		got := fmt.Sprint(invoke(t.Context(), append([]string{"status"}, c.args...)...))
		if !strings.Contains(got, c.want) || strings.Contains(got, "canary") {
			t.Errorf("%v: got %q, want %q", c.args, got, c.want)
		}
	}
}

func TestStatusWatchesThroughTroubleUntilInterrupted(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var calls atomic.Int32
	address := sidecarThat(t, func(w http.ResponseWriter, r *http.Request) {
		switch calls.Add(1) {
		case 1:
			replyWith(bridge.Status{Links: []bridge.LinkStatus{linkIn("down", "orders")}})(w, r)
		case 2:
			w.WriteHeader(http.StatusBadGateway)
		case 3:
			replyWith(bridge.Status{Links: []bridge.LinkStatus{linkIn("running", "orders")}})(w, r)
		default:
			interrupt()
		}
	})

	got, failure := invoke(ctx, "status", address, "--watch", "--interval", "1ms")
	for _, verdict := range []string{"  1 link unhealthy\n", "  1 sidecar not reached\n", "  healthy\n"} {
		if strings.Count(got, verdict) != 1 || failure != "" {
			t.Errorf("failure %q; want %q once in:\n%s", failure, verdict, got)
		}
	}
}
