package main

import (
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// resumeTimeout is longer than most cuts of the run, and short enough for one fault to outlast.
const resumeTimeout = 8 * time.Second

// relay is a sidecar at us that runs no link.
type relay struct {
	*sidecar.Sidecar
	file    *file
	listen  string
	reloads int
}

// text is the relay's file. Each reload changes whom it allows, which restarts the relay.
func (r *relay) text() string {
	r.file.relay = fmt.Sprintf("relay: {listen: %q, allow: [site, other%d]}", r.listen, r.reloads)
	return r.file.String()
}

// startRelays starts two replicas of the relay, and gives the shared file a balancer that takes them in turn.
func (w *world) startRelays(build sidecar.Build) {
	pki := lab.NewPKI(w.t)
	keys := pki.Issue(w.t, lab.Certificate{Name: "site"})
	w.shared.relayTLS = fmt.Sprintf("relay_tls: {ca_file: %q, cert_file: %q, key_file: %q}", pki.CAFile, keys.CertFile, keys.KeyFile)
	var addresses []string
	for range 2 {
		own := *w.shared
		own.links = own.links[:1] // which runs at eu
		r := &relay{file: &own, listen: lab.FreeAddress()}
		r.Sidecar = build.Start(w.t, r.text(), "--site", "us")
		w.relays, addresses = append(w.relays, r), append(addresses, r.listen)
	}
	timeout := fmt.Sprint(", resume_timeout: ", resumeTimeout)
	if build == sidecar.Released {
		timeout = "" // it has no sessions
	}
	w.shared.relay = fmt.Sprintf("relay: {address: %q%s}", w.line.Balance(addresses...), timeout)
}

// sessionFaults need the relay to be on.
var sessionFaults = []fault{
	{"sessions resume through a load balancer that leads to another replica", func(w *world) { w.line.Reset() }},
	{"a replica of the relay is killed", func(w *world) { w.crash(w.busiestRelay().Sidecar) }},
	{"a reload restarts the relay", (*world).reloadRelays},
	{"a lease is lost while its link's session waits to resume", (*world).loseLeasesInACut},
	{"a cut outlasts the sessions' resume timeout", func(w *world) {
		w.line.Cut()
		w.pause(resumeTimeout, resumeTimeout+2*time.Second)
		w.line.Heal()
	}},
}

// prepare turns the relay on before a round that needs it. Within the round, the reload would be a second fault.
func (w *world) prepare(next fault) {
	if !w.shared.relayed && slices.ContainsFunc(sessionFaults, func(f fault) bool { return f.name == next.name }) {
		w.shared.relayed = true
		w.reload()
		w.catchUp()
	}
}

// busiestRelay returns the replica that carries the most connections.
func (w *world) busiestRelay() *relay {
	const connections = "wanbridge_relay_connections"
	if w.relays[0].Metric(connections) >= w.relays[1].Metric(connections) {
		return w.relays[0]
	}
	return w.relays[1]
}

func (w *world) reloadRelays() {
	for _, r := range w.relays {
		r.reloads++
		r.Reload(r.text())
	}
}

// loseLeasesInACut has the source close its consumers' connections while their sessions wait to resume.
func (w *world) loseLeasesInACut() {
	w.line.Cut()
	var connections []struct {
		Name       string
		Properties struct {
			Name string `json:"connection_name"`
		} `json:"client_properties"`
	}
	consuming := "wanbridge eu " + w.link("payments").name() + " consume"
	lab.Eventually(w.t, "the broker to list "+consuming, func() (closed bool) {
		w.eu.Node.Get(w.t, "connections", &connections)
		for _, c := range connections {
			if c.Properties.Name == consuming && w.eu.Node.Call("DELETE", "connections/"+url.PathEscape(c.Name), nil, nil) == nil {
				closed = true
			}
		}
		return closed
	})
	w.pause(time.Second, 3*time.Second)
	w.line.Heal()
}
