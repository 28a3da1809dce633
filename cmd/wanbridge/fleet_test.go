package main

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
)

func heardLink(name, state, health string) bridge.FleetLink {
	link := bridge.FleetLink{LinkStatus: linkIn(state, name), Site: "eu"}
	if link.Health = health; state != "unknown" {
		link.Replica = bridge.Replica{Host: "eu-1", Active: true, ReportedAt: time.Now(), ReportAgeSeconds: 3.2}
	}
	return link
}

func sidecarSeeing(t *testing.T, notices []bridge.Notice, links ...bridge.FleetLink) (address string) {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("/api/fleet", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(bridge.Fleet{Site: "us", Time: time.Now(), Notices: notices, Links: links})
	})
	return sidecarThat(t, mux.ServeHTTP)
}

func TestFleetStatusSaysWhoReportsEachLinkAndKeepsTheirTextHarmless(t *testing.T) {
	t.Parallel()
	stray, unheard := heardLink("stray", "running", "ok"), heardLink("orders", "unknown", "unknown")
	stray.Unexpected, stray.Host, unheard.Reason = true, "\x1b[2J", "no sidecar has reported this link"
	address := sidecarSeeing(t, []bridge.Notice{{Text: "no reports pass at us"}}, stray, unheard)

	got, _ := invoke(t.Context(), "status", "--fleet", address)
	want := `LINK    FROM    TO     STATE    LAG    BACKLOG  MSG/S   WINDOW  RTT    PARKED  HEALTH   SITE  REPLICA    HEARD
orders  eu:out  us:in  unknown  -      -        -       -       -      0       unknown  eu    -          never
stray   eu:out  us:in  running  104ms  1,200    11,500  2,400   100ms  0       ok       eu    "\x1b[2J"  3s ago

` + address + `: no reports pass at us

orders is unknown: no sidecar has reported this link

stray is reported from eu, where this sidecar's file has no such link
`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}

	got, _ = invoke(t.Context(), "status", "--fleet", "--json", address)
	for _, want := range []string{`[{"address":"` + address + `","site":"us"`, `"notices":[`, `"report_age_seconds":3.2`, `"unexpected":true`} {
		if !strings.Contains(got, want) {
			t.Errorf("the JSON lacks %s:\n%s", want, got)
		}
	}
}

func TestFleetStatusExitsAsStatusDoes(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ health, flag, want string }{
		{"ok", "--strict", ""},
		{"ok", "--max-lag=50ms", "1 link more than 50ms behind"},
		{"failing", "--json", "1 link unhealthy"},
		{"attention", "--json", ""},
		{"attention", "--strict", "1 link in need of attention"},
		{"unknown", "--json", ""},
		{"unknown", "--strict", "1 link not heard of"},
	} {
		if _, got := invoke(t.Context(), "status", "--fleet", c.flag, sidecarSeeing(t, nil, heardLink("a", "running", c.health))); got != c.want {
			t.Errorf("%s with %s fails with %q, want %q", c.health, c.flag, got, c.want)
		}
	}
	if output, failure := invoke(t.Context(), "status", "--fleet", sidecarWith(t)); failure != "1 sidecar not reached" || !strings.Contains(output, "without --fleet") {
		t.Errorf("a sidecar with no fleet view gives %q, and:\n%s", failure, output)
	}
}
