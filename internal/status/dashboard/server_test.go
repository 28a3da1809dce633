package dashboard

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/crypto/bcrypt"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/fault"
)

func options() Options {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector())
	return Options{
		Listen:   "127.0.0.1:0",
		Status:   func() bridge.Status { return bridge.Status{Site: "eu", Links: []bridge.LinkStatus{{Name: "orders"}}} },
		Fleet:    func() bridge.Fleet { return bridge.Fleet{Site: "eu"} },
		Ready:    func() bool { return true },
		Gatherer: registry,
		Log:      slog.New(slog.DiscardHandler),
	}
}

// serve runs Serve until the test ends, and returns the address that it logged.
func serve(t *testing.T, o Options) string {
	t.Helper()
	addresses := make(chan string, 1)
	o.Log = slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == "address" && len(addresses) == 0 {
				addresses <- a.Value.String()
			}
			return a
		},
	}))
	done := make(chan error, 1)
	go func() { done <- Serve(t.Context(), o) }()
	select {
	case err := <-done:
		t.Fatalf("Serve ended at once: %v", err)
		return ""
	case address := <-addresses:
		t.Cleanup(func() {
			if err := <-done; err != nil {
				t.Errorf("Serve ended with %v, want nil", err)
			}
		})
		return address
	}
}

func want(t *testing.T, client *http.Client, method, url string, code int, text string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != code || !strings.Contains(string(body), text) {
		t.Errorf("%s %s = %d %.200q (%v), want %d with %q", method, url, response.StatusCode, body, err, code, text)
	}
}

func TestEveryRouteIsReadOnly(t *testing.T) {
	t.Parallel()
	base := "http://" + serve(t, options())
	for path, text := range map[string]string{
		"/":             "<title>wanbridge</title>",
		"/page/main.js": "api/fleet",
		"/api/links":    `"name":"orders"`,
		"/api/history":  `"times"`,
		"/metrics":      "go_goroutines",
		"/healthz":      "ok",
		"/readyz":       "ready",
	} {
		want(t, http.DefaultClient, http.MethodGet, base+path, http.StatusOK, text)
		want(t, http.DefaultClient, http.MethodPost, base+path, http.StatusMethodNotAllowed, "")
	}
	want(t, http.DefaultClient, http.MethodGet, base+"/api/link", http.StatusNotFound, "")
	want(t, http.DefaultClient, http.MethodGet, base+"/api/history?after=noon", http.StatusBadRequest, "milliseconds")
}

func TestAnUnreadySidecarIsStillAlive(t *testing.T) {
	t.Parallel()
	var ready atomic.Bool
	o := options()
	o.Ready = ready.Load
	base := "http://" + serve(t, o)
	want(t, http.DefaultClient, http.MethodGet, base+"/readyz", http.StatusServiceUnavailable, "not ready")
	want(t, http.DefaultClient, http.MethodGet, base+"/healthz", http.StatusOK, "ok")
	ready.Store(true)
	want(t, http.DefaultClient, http.MethodGet, base+"/readyz", http.StatusOK, "ready")
}

func TestPprofIsServedOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	o := options()
	want(t, http.DefaultClient, http.MethodGet, "http://"+serve(t, o)+"/debug/pprof/goroutine", http.StatusNotFound, "")
	o.Pprof = true
	want(t, http.DefaultClient, http.MethodGet, "http://"+serve(t, o)+"/debug/pprof/goroutine?debug=1", http.StatusOK, "goroutine profile")
}

func TestATakenPortFailsAtOnceWithARemedy(t *testing.T) {
	t.Parallel()
	o := options()
	o.Listen = serve(t, o)
	err := Serve(t.Context(), o)
	if err == nil || !strings.Contains(err.Error(), o.Listen) || !strings.Contains(fault.Remedy(err), "--listen") {
		t.Errorf("Serve = %v, remedy %q", err, fault.Remedy(err))
	}
}

func TestABadWebConfigFailsAtOnce(t *testing.T) {
	t.Parallel()
	o := options()
	o.WebConfigFile = writeFile(t, t.TempDir(), "web.yaml", []byte("basic_auth: {}\n"))
	if err := Serve(t.Context(), o); err == nil || !strings.Contains(err.Error(), "web.yaml") {
		t.Errorf("Serve = %v, want an error that names the file", err)
	}
}

func TestServeEndsWithItsContextEvenBeforeItServes(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Serve(ctx, options()); err != nil {
		t.Errorf("Serve = %v, want nil", err)
	}
}

func TestWebConfigPutsEveryRouteBehindTLSAndAPassword(t *testing.T) {
	t.Parallel()
	// httptest has a certificate for loopback, and a client that trusts it.
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	dir := t.TempDir()
	writeKeyPair(t, dir, lender.TLS.Certificates[0])
	hash, err := bcrypt.GenerateFromPassword([]byte("sesame"), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	o := options()
	o.WebConfigFile = writeFile(t, dir, "web.yaml", fmt.Appendf(nil,
		"tls_server_config: {cert_file: cert.pem, key_file: key.pem}\nbasic_auth_users: {ops: %q}\n", hash))
	address := serve(t, o)

	for _, path := range []string{"/", "/api/links", "/api/history", "/metrics", "/healthz"} {
		want(t, lender.Client(), http.MethodGet, "https://"+address+path, http.StatusUnauthorized, "")
		want(t, lender.Client(), http.MethodGet, "https://ops:wrong@"+address+path, http.StatusUnauthorized, "")
		want(t, lender.Client(), http.MethodGet, "https://ops:sesame@"+address+path, http.StatusOK, "")
	}
	want(t, lender.Client(), http.MethodGet, "http://ops:sesame@"+address+"/metrics", http.StatusBadRequest, "HTTPS")
}

func TestHistoryIsEmptyJSONBeforeTheFirstSample(t *testing.T) {
	t.Parallel()
	reply := httptest.NewRecorder()
	serveHistory(new(history))(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/history?after=5", nil))
	var got timeline
	if err := json.Unmarshal(reply.Body.Bytes(), &got); err != nil || len(got.Times) != 0 {
		t.Errorf("got %q (%v)", reply.Body, err)
	}
}

func writeKeyPair(t *testing.T, dir string, pair tls.Certificate) {
	t.Helper()
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, dir, "cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}))
	writeFile(t, dir, "key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

func writeFile(t *testing.T, dir, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
