// Package dial opens every connection to a broker: plain, over TLS, through a proxy, or through its relay.
package dial

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/session"
	"github.com/wanbridge/wanbridge/internal/transport/tcp"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// stepTimeout bounds the connect and each handshake. It allows for two lost SYNs on a long line, and
// is short enough to move on to the next address within the time promised for a failover.
const stepTimeout = 5 * time.Second

// sessionMemory keeps 1 Gbit/s in flight over 100 ms, with the room that windows have to spare. A bridge
// sets its own, from its memory limit.
const sessionMemory = 64 << 20

// Resume says what a connection through a relay survives. Any other connection ends with its socket.
type Resume int

// The kinds of connection.
const (
	FailFast      Resume = iota // nothing: it reports on the line, or serves a command
	ResumeResets                // a reset, but not an outage: it may hold a lease that a standby is waiting for
	ResumeOutages               // a cut of up to relay.resume_timeout
)

// Protocol selects a service of a cluster.
type Protocol int

// The protocols.
const (
	AMQP Protocol = iota
	Stream
	Management // never through a relay
)

func (p Protocol) service(cluster config.Cluster) config.Service {
	switch p {
	case Stream:
		return cluster.Stream
	case Management:
		return cluster.Management
	default:
		return cluster.AMQP
	}
}

// Dialer opens connections. Any goroutine may use it.
type Dialer struct {
	timeout time.Duration
	meters  tunnel.Meters
	memory  *session.Budget
}

// New returns a dialer that registers its metrics with reg, which may be nil.
func New(reg prometheus.Registerer) *Dialer {
	return &Dialer{timeout: stepTimeout, meters: tunnel.NewMeters(reg), memory: session.NewBudget(sessionMemory)}
}

// SessionMemory is what the windows of all the process's sessions draw on, those of its relay included.
func (d *Dialer) SessionMemory() *session.Budget { return d.memory }

// Addresses returns how many values of Dial's turn it takes to try every address of a service, through every relay.
func Addresses(cluster config.Cluster, p Protocol) int {
	brokers := len(p.service(cluster).Addresses)
	if relays := len(cluster.Relay.Addresses); relays > 0 && p != Management {
		return relays * max(1, brokers)
	}
	return brokers
}

// InTurn calls open for each of a cluster's AMQP addresses, until one works.
func InTurn[C any](cluster config.Cluster, turn *atomic.Int64, open func(turn int) (*C, error)) (*C, error) {
	var worst error
	for range Addresses(cluster, AMQP) {
		// The turn moves on after a success too, so that a reconnect leaves a sick node.
		conn, err := open(int(turn.Add(1) - 1))
		if err == nil {
			return conn, nil
		}
		// A node's refusal is more informative than another node being unreachable.
		if worst == nil || is[*Error](worst) {
			worst = err
		}
	}
	return nil, worst
}

// Dial connects to the address whose turn it is. The context bounds only the dial.
func (d *Dialer) Dial(ctx context.Context, cluster config.Cluster, p Protocol, turn int) (Conn, error) {
	return d.DialResuming(ctx, cluster, p, turn, FailFast)
}

// DialResuming is Dial for a connection that carries messages.
func (d *Dialer) DialResuming(ctx context.Context, cluster config.Cluster, p Protocol, turn int, resume Resume) (Conn, error) {
	if len(cluster.Relay.Addresses) > 0 && p != Management {
		return d.dialRelay(ctx, cluster, p, turn, resume)
	}
	service := p.service(cluster)
	if len(service.Addresses) == 0 {
		return nil, fmt.Errorf("cluster %q has no address for this protocol", cluster.Name)
	}
	address := pick(service.Addresses, turn)
	var secure *tls.Config
	if address.TLS {
		var err error
		if secure, err = TLSConfig(service.TLS, hostOf(address.HostPort)); err != nil {
			return nil, err
		}
	}
	conn, err := d.connect(ctx, cluster, address.HostPort, secure)
	if err != nil {
		return nil, err
	}
	if resume == ResumeOutages {
		conn.socket.KeepAlive(cluster.Heartbeat) // at a relay, the connection may have only the broker's slow heartbeat
	}
	return &countingConn{transport: conn}, nil
}

// connect opens a way to one of a cluster's addresses and, unless secure is nil, shakes hands on it.
func (d *Dialer) connect(ctx context.Context, cluster config.Cluster, address string, secure *tls.Config) (*directConn, error) {
	proxy, err := proxyFor(cluster.Proxy, address)
	if err != nil {
		return nil, err
	}
	var conn *directConn
	if proxy.Address.HostPort == "" {
		conn, err = d.openSocket(ctx, address, cluster.TCP)
	} else {
		conn, err = d.throughProxy(ctx, proxy, address, cluster.TCP)
	}
	if err != nil || secure == nil {
		return conn, err
	}
	return conn, d.handshake(ctx, conn, secure)
}

func (d *Dialer) openSocket(ctx context.Context, address string, options config.TCP) (*directConn, error) {
	dialer := net.Dialer{Timeout: d.timeout, Control: tcp.Buffers(options)}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, explain(address, err)
	}
	socket := tcp.Socket{Conn: conn}
	if err := socket.ChooseCongestion(options.Congestion); err != nil {
		_ = socket.Close()
		return nil, err
	}
	dozer := &tcp.Dozer{Socket: socket}
	return &directConn{Conn: dozer, socket: socket, dozer: dozer, address: address}, nil
}

// handshake puts TLS over a connection, or closes it.
func (d *Dialer) handshake(ctx context.Context, conn *directConn, secure *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	encrypted := tls.Client(conn.Conn, secure)
	if err := encrypted.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return explainHandshake(conn.address, err)
	}
	conn.Conn, conn.overhead = encrypted, conn.overhead+recordOverhead
	return nil
}

func pick[T any](choices []T, turn int) T { return choices[uint(turn)%uint(len(choices))] }

// hostOf returns "" for a malformed address, which the connect then reports.
func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}
