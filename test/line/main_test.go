//go:build line

// Package line drives the real binary over a line that carries packets, and through real proxies.
// It runs in a network namespace of its own, with its own brokers.
package line

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/packetline"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

var euNode, usNode *lab.Node

func TestMain(m *testing.M) {
	// What needs the network is done before the process leaves it.
	if code := lab.Run("prepare", func(t lab.T) {
		lab.InstallRabbitMQ(t)
		sidecar.Binary(t)
	}); code != 0 {
		os.Exit(code)
	}
	packetline.Isolate()
	os.Exit(lab.Run("line", func(t lab.T) {
		lab.Must(t, packetline.Available())
		lab.Must(t, flag.Set("test.parallel", "8")) // the tests mostly wait
		flag.Parse()
		euNode, usNode = lab.Sites(t)
		if m.Run() != 0 {
			t.Errorf("failed")
		}
	}))
}

// shape is a line between continents, but thin and short enough for a quick test.
func shape(loss float64, onlyCubic bool) packetline.Shape {
	return packetline.Shape{RTT: 80 * time.Millisecond, Bandwidth: 10 * wan.Mbit, Buffer: 80 * time.Millisecond, Loss: loss, OnlyCubic: onlyCubic}
}

// sites is a vhost at eu, which has the queue "out", and one at us across a line.
type sites struct {
	t      *testing.T
	eu, us *lab.VHost
	line   *packetline.Line
}

func newSites(t *testing.T, shape packetline.Shape) *sites {
	s := &sites{t: t, eu: euNode.VHost(t), us: usNode.VHost(t), line: packetline.New(t, shape)}
	s.eu.Queue("out", lab.Classic)
	return s
}

// file has the link "move" from eu to us, and further keys of the cluster us.
func (s *sites) file(keys string) string {
	return fmt.Sprintf(`
clusters:
  eu: {uri: %q}
  us: {uri: %q, %s}
links: [{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}}]
`, s.eu.URI(), s.us.URIAt(s.line.Route(s.us.Node.AMQP)), keys)
}

// startRelayed starts the sidecars of both sites.
func (s *sites) startRelayed() (link, relay *sidecar.Sidecar) {
	pki, listen := lab.NewPKI(s.t), lab.FreeAddress()
	pair := pki.Issue(s.t, lab.Certificate{Name: "site"})
	file := s.file(fmt.Sprintf("local: {uri: %q}, relay: {address: %q, listen: %q}", s.us.URI(), s.line.Route(listen), listen)) +
		fmt.Sprintf("relay_tls: {ca_file: %q, cert_file: %q, key_file: %q, server_name: localhost}\n", pki.CAFile, pair.CertFile, pair.KeyFile)
	relay = sidecar.Start(s.t, file, "--site", "us")
	relay.WaitLog("Relay is listening")
	return sidecar.Start(s.t, file, "--site", "eu"), relay
}
