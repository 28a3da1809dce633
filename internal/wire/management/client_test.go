package management

import (
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

const password = "canary"

func serve(t *testing.T, handler http.HandlerFunc) config.Address {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return config.Address{HostPort: server.Listener.Addr().String()}
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func client(t *testing.T, files config.TLS, addresses ...config.Address) *Client {
	login := config.Login{Username: "bridge", Password: config.NewSecret(password)}
	c := New(dial.New(nil), config.Cluster{Name: "eu", Management: config.Service{Addresses: addresses, TLS: files, Login: login}})
	t.Cleanup(c.Close)
	return c
}

func TestNamesAreEscapedAndNumbersKeepTheirKind(t *testing.T) {
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, got, _ := r.BasicAuth(); got != password || r.URL.EscapedPath() != "/rabbit/api/exchanges/%2F/%2E%2E%3F/bindings/source" {
			t.Errorf("asked for %s with password %q", r.URL.EscapedPath(), got)
		}
		_, _ = io.WriteString(w, `[{"arguments": {"n": 9007199254740993, "f": 2.0, "list": [{"a": 1}]}}, {"arguments": []}]`)
	})
	address.Path = "/rabbit"
	bindings, err := client(t, config.TLS{}, address).ExchangeBindings(t.Context(), "/", "..?")
	want := []Binding{{Arguments: Table{"n": int64(1<<53 + 1), "f": 2.0, "list": []any{config.Table{"a": int64(1)}}}}, {}}
	if err != nil || !reflect.DeepEqual(bindings, want) {
		t.Errorf("got %#v, %v", bindings, err)
	}
}

func TestFailuresHaveARemedyAndNoSecret(t *testing.T) {
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") })
	for remedy, handler := range map[string]http.HandlerFunc{
		"management tag":               answer(http.StatusUnauthorized, password),
		"path prefix":                  answer(http.StatusNotFound, password),
		"right scheme":                 answer(http.StatusOK, "<html>"+password),
		"log of the":                   answer(http.StatusBadGateway, password),
		"Correct the name":             answer(http.StatusNotFound, `{"error": "Object Not Found"}`),
		"permissions in the vhost, or": answer(http.StatusNotFound, `{"error": "not_found", "reason": "Not Found"}`),
		"final URL":                    http.RedirectHandler("http://"+elsewhere.HostPort, http.StatusFound).ServeHTTP,
		"several vhosts":               answer(http.StatusOK, strings.Repeat(" ", maxReply+1)),
	} {
		_, err := client(t, config.TLS{}, serve(t, handler)).Queues(t.Context(), "/")
		if !strings.Contains(fault.Remedy(err), remedy) || strings.Contains(err.Error(), password) {
			t.Errorf("%v, with the remedy %q; want one with %q", err, fault.Remedy(err), remedy)
		}
		if errors.Is(err, ErrNotFound) != (remedy == "Correct the name") {
			t.Errorf("wrong about what is missing: %v", err)
		}
	}
}

func TestTheAddressThatAnswersIsKept(t *testing.T) {
	failures := make(chan struct{}, 3)
	sick := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		failures <- struct{}{}
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	c := client(t, config.TLS{}, sick, serve(t, answer(http.StatusOK, `{"name": "eu"}`)))
	for range cap(failures) {
		if name, err := c.ClusterName(t.Context()); name != "eu" {
			t.Fatal(name, err)
		}
	}
	if len(failures) != 1 {
		t.Errorf("the sick address was asked %d times", len(failures))
	}
}

func TestTLSIsVerified(t *testing.T) {
	server := httptest.NewTLSServer(answer(http.StatusOK, `[]`))
	defer server.Close()
	address := config.Address{HostPort: server.Listener.Addr().String(), TLS: true}
	_, err := client(t, config.TLS{}, address).Exchanges(t.Context(), "/")
	if failure, ok := errors.AsType[*dial.Error](err); !ok || failure.Cause != dial.UnknownCA {
		t.Errorf("with no CA file: %v", err)
	}
	files := config.TLS{CAFile: filepath.Join(t.TempDir(), "ca.pem")}
	if err := os.WriteFile(files.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := client(t, files, address).Exchanges(t.Context(), "/"); err != nil {
		t.Error(err)
	}
}
