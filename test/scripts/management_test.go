package scripts

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

func apiOf(t *testing.T, b *scripted.Broker) *management.Client {
	t.Helper()
	api := management.New(dial.New(nil), load(t, b.ManagedCluster("app"), b.Cluster("app"), queueLink).Clusters["eu"])
	t.Cleanup(api.Close)
	return api
}

// This follows user_matches_vhost and not_found in rabbit_web_dispatch_access_control.erl at v4.3.5.
func TestClosedVHostIsNeitherAWrongURLNorAMissingQueue(t *testing.T) {
	t.Parallel()
	eu := scripted.Start(t, "4.3.5")
	eu.OnHTTP("/api/queues/closed/", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, `{"error":"not_found","reason":"Not Found"}`)
	})
	api := apiOf(t, eu)
	if _, err := api.Queue(t.Context(), "closed", "q"); errors.Is(err, management.ErrNotFound) || !strings.Contains(fault.Remedy(err), "permissions in the vhost") {
		t.Errorf("in a closed vhost: %v. %s", err, fault.Remedy(err))
	}
	if _, err := api.Queue(t.Context(), "/", "q"); !errors.Is(err, management.ErrNotFound) {
		t.Errorf("for a missing queue: %v", err)
	}
}

// This follows RFC 6585, section 4.
func TestRateLimitIsNamedAndObeyedByEveryLink(t *testing.T) {
	t.Parallel()
	eu := scripted.Start(t, "4.3.5")
	var asked atomic.Int64
	// Under a prefix, so that the pause cannot meet another test that is given the same port.
	eu.OnHTTP("/limited/", func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		w.Header().Set("Retry-After", "300")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	entry := strings.Replace(eu.ManagedCluster("app"), eu.ManagementURL(), eu.ManagementURL()+"/limited", 1)
	for range 5 {
		api := management.New(dial.New(nil), load(t, entry, eu.Cluster("app"), queueLink).Clusters["eu"])
		if _, err := api.Queues(t.Context(), "/"); !strings.Contains(fault.Remedy(err), "rate limit") {
			t.Errorf("%v. %s", err, fault.Remedy(err))
		}
		api.Close()
	}
	if asked.Load() != 1 {
		t.Errorf("asked %d times, want once", asked.Load())
	}
}
