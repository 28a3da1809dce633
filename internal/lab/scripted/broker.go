// Package scripted is a broker in memory that answers as a test tells it. It shows what the brokers
// that can be installed cannot: later versions of RabbitMQ, hosts' limits, and other plugins.
//
// It has one vhost under any name, accepts any password, and shares no protocol code with the product.
package scripted

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

// Broker is one node, with listeners for AMQP 0-9-1, the stream protocol and the management API.
type Broker struct {
	name, version string
	amqp, stream  net.Listener
	api           *httptest.Server
	workers       sync.WaitGroup

	mu        sync.Mutex // guards the rest, and all that it leads to
	stopped   bool
	peers     map[*peer]bool
	queues    map[string]*queue
	exchanges map[string]*exchange
	users     map[string]Permissions
	hooks     map[string][]Hook
	calls     []Call
	routes    *http.ServeMux // the test's own, which come before the API's
	statsOff  bool
	nodes     Nodes
}

var started atomic.Int64

// Start runs a broker on loopback until the test ends. It reports the version, and follows it where a comment here says so.
func Start(t testing.TB, version string) *Broker {
	t.Helper()
	b := &Broker{
		name: fmt.Sprint("scripted-", started.Add(1)), version: version, routes: http.NewServeMux(),
		peers: map[*peer]bool{}, queues: map[string]*queue{}, exchanges: map[string]*exchange{},
		users: map[string]Permissions{}, hooks: map[string][]Hook{}, nodes: Nodes{Self: "a", Leader: "a"},
	}
	b.amqp, b.stream, b.api = b.listen(t, b.serveAMQP), b.listen(t, b.serveStream), httptest.NewServer(b.management())
	t.Cleanup(func() {
		b.api.Close()
		_, _ = b.amqp.Close(), b.stream.Close()
		b.locked(func() {
			b.stopped = true
			for p := range b.peers {
				_ = p.socket.Close()
			}
		})
		b.workers.Wait()
	})
	return b
}

// URI is where a user logs in over AMQP 0-9-1.
func (b *Broker) URI(user string) string {
	return fmt.Sprintf("amqp://%s:secret@%s", user, b.amqp.Addr())
}

// StreamURI is where a user logs in over the stream protocol.
func (b *Broker) StreamURI(user string) string {
	return fmt.Sprintf("rabbitmq-stream://%s:secret@%s", user, b.stream.Addr())
}

// ManagementURL is the root of the management API.
func (b *Broker) ManagementURL() string { return b.api.URL }

// Cluster is the broker's entry under `clusters` in a file, without management.
func (b *Broker) Cluster(user string) string {
	return fmt.Sprintf("{uri: %q, stream_uri: %q}", b.URI(user), b.StreamURI(user))
}

// ManagedCluster is Cluster with management.
func (b *Broker) ManagedCluster(user string) string {
	return fmt.Sprintf("{uri: %q, stream_uri: %q, management: %q}", b.URI(user), b.StreamURI(user), b.ManagementURL())
}

// Permissions are regular expressions, as in RabbitMQ. An empty one allows nothing.
type Permissions struct{ Configure, Write, Read string }

// Grant limits a user. One that was never granted anything may do everything.
func (b *Broker) Grant(user string, p Permissions) { b.locked(func() { b.users[user] = p }) }

func (b *Broker) may(user, permission, name string) bool {
	p, limited := b.users[user]
	pattern := map[string]string{"configure": p.Configure, "write": p.Write, "read": p.Read}[permission]
	return !limited || pattern != "" && regexp.MustCompile(pattern).MatchString(name)
}

// mayLook follows the passive declares of rabbit_channel.erl at v4.2.5, v4.2.6, v4.2.7, v4.3.0 and v4.3.1.
func (b *Broker) mayLook(user, name string) bool {
	switch {
	case !b.atLeast(4, 2, 6), b.may(user, "configure", name):
		return true
	case b.version == "4.2.6", b.version == "4.3.0":
		return false
	}
	return b.may(user, "read", name) || b.may(user, "write", name)
}

func (b *Broker) atLeast(version ...int) bool {
	have := make([]int, 3)
	_, _ = fmt.Sscanf(b.version, "%d.%d.%d", &have[0], &have[1], &have[2])
	return slices.Compare(have, version) >= 0
}

func (b *Broker) locked(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
}
