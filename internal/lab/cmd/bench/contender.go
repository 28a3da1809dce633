package main

import (
	"fmt"
	"maps"
	"path/filepath"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// A contender moves messages from eu to us, and acks each only when it is confirmed.
type contender interface {
	// declare makes the queue that it will consume, and returns the name.
	declare(t *trial) string
	start(t *trial)
}

// plainSource is the source of the contenders that read any queue.
type plainSource struct{}

func (plainSource) declare(t *trial) string {
	t.from.Queue(sourceName, t.kind)
	return sourceName
}

// wanbridge is the real binary, with default settings apart from those given.
type wanbridge struct {
	plainSource
	settings string // more keys of the link, as `key: value, key: value`
	pull     bool   // it runs beside the destination
	auditLog bool   // it writes one to a file
	relay    bool   // a second sidecar relays at the far site
}

func (w wanbridge) start(t *trial) {
	kind, settings := "queue", w.settings
	if t.kind[queueType] == stream {
		kind = "stream"
	}
	if w.pull {
		settings = "run_at: destination, " + settings
	}
	w.run(t, fmt.Sprintf("  - {name: %s, from: {cluster: eu, %s: %s}, to: {cluster: us, %[2]s: %[4]s}, %s}\n",
		t.link, kind, sourceName, destinationName, settings))
}

// run starts the sidecars on a list of links. The first of t.sidecars is the one that runs them.
func (w wanbridge) run(t *trial, links string) {
	near := func(v *lab.VHost) string { return fmt.Sprintf("uri: %q, stream_uri: %q", v.URI(), v.StreamURI()) }
	far := func(v *lab.VHost) string {
		return fmt.Sprintf("uri: %q, stream_uri: %q", t.far(v), v.StreamURIAt(t.line.Route(v.Node.Stream)))
	}
	site, other, here, there := "eu", "us", t.from, t.to
	if w.pull {
		site, other, here, there = other, site, there, here
	}
	across, relayTLS := far(there), ""
	if w.relay {
		pki, listen := lab.NewPKI(t), lab.FreeAddress()
		pair := pki.Issue(t, lab.Certificate{Name: "site"})
		across = fmt.Sprintf("%s, relay: {address: %q, listen: %q}", near(there), t.line.Route(listen), listen)
		relayTLS = fmt.Sprintf("relay_tls: {ca_file: %q, cert_file: %q, key_file: %q, server_name: localhost}\n", pki.CAFile, pair.CertFile, pair.KeyFile)
	}
	yaml := fmt.Sprintf("clusters:\n  %s: {%s}\n  %s: {%s}\n%slinks:\n%s", site, near(here), other, across, relayTLS, links)
	if w.relay {
		t.sidecars = append(t.sidecars, t.build.Start(t, yaml, "--site", other))
		t.sidecars[0].WaitLog("Relay is listening")
	}
	flags := []string{"--site", site, "--pprof"}
	if w.auditLog {
		flags = append(flags, "--audit-log", filepath.Join(lab.TempDir(t), "audit.jsonl"))
	}
	t.sidecars = append([]*sidecar.Sidecar{t.build.Start(t, yaml, flags...)}, t.sidecars...)
}

// shovel is the Shovel plugin on the source's node, which it reads without a socket.
type shovel struct {
	plainSource
	prefetch int // 0 is its default, 1000
}

func (s shovel) start(t *trial) { s.move(t, t.link, sourceName, destinationName) }

func (s shovel) move(t *trial, name, from, to string) {
	value := lab.Object{
		"src-uri": "amqp:///" + t.from.Name, "src-queue": from, "src-predeclared": true,
		"dest-uri": t.far(t.to), "dest-queue": to, "dest-predeclared": true,
		"ack-mode": "on-confirm",
	}
	if s.prefetch > 0 {
		value["src-prefetch-count"] = s.prefetch
	}
	if t.kind[queueType] == stream {
		value["src-consumer-args"] = lab.Object{"x-stream-offset": "first"}
	}
	t.from.Put("parameters/shovel", name, lab.Object{"value": value})
	t.Cleanup(func() { t.from.Delete("parameters/shovel", name) })
}

// federation is an exchange link of the Federation plugin, with its default prefetch of 1000.
type federation struct{}

// declare makes the link's upstream queue ahead of the link, so that a backlog can be put in it.
func (federation) declare(t *trial) string {
	name := fmt.Sprintf("federation: %s -> %s:%s:%s", sourceName, t.to.Node.Name, t.to.Name, destinationName)
	arguments := amqp.Table{"x-internal-purpose": "federation"}
	maps.Copy(arguments, t.kind)
	t.from.Queue(name, arguments)
	return name
}

func (federation) start(t *trial) {
	t.from.Exchange(sourceName, amqp.ExchangeFanout)
	t.to.Exchange(destinationName, amqp.ExchangeFanout)
	t.to.Bind(destinationName, destinationName, "")
	t.to.Put("parameters/federation-upstream", t.link, lab.Object{"value": lab.Object{
		"uri": t.far(t.from), "exchange": sourceName, "ack-mode": "on-confirm",
		"queue-type": t.kind[queueType], "resource-cleanup-mode": "never",
	}})
	t.to.Put("policies", t.link, lab.Object{
		"pattern": "^" + destinationName + "$", "apply-to": "exchanges",
		"definition": lab.Object{"federation-upstream": t.link},
	})
	if t.emulated != nil {
		t.Cleanup(t.emulated.Cut) // or the link would take its leave across the line, slowly
	}
}
