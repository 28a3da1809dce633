// Package dial opens every connection to a broker: plain, over TLS, or through its relay.
package dial

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// stepTimeout bounds the connect and each handshake. It allows for two lost SYNs on a long line, and
// is short enough to move on to the next address within the time promised for a failover.
const stepTimeout = 5 * time.Second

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
}

// New returns a dialer that registers its metrics with reg, which may be nil.
func New(reg prometheus.Registerer) *Dialer {
	return &Dialer{timeout: stepTimeout, meters: tunnel.NewMeters(reg)}
}

// Addresses returns how many values of Dial's turn it takes to try every address of a service, through every relay.
func Addresses(cluster config.Cluster, p Protocol) int {
	brokers := len(p.service(cluster).Addresses)
	if relays := len(cluster.Relay.Addresses); relays > 0 && p != Management {
		return relays * max(1, brokers)
	}
	return brokers
}

// Dial connects to the address whose turn it is. The context bounds only the dial.
func (d *Dialer) Dial(ctx context.Context, cluster config.Cluster, p Protocol, turn int) (Conn, error) {
	if len(cluster.Relay.Addresses) > 0 && p != Management {
		return d.dialRelay(ctx, cluster, p, turn)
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
	conn, err := d.connect(ctx, address.HostPort, cluster.TCP, secure)
	if err != nil {
		return nil, err
	}
	return &countingConn{transport: conn}, nil
}

// connect opens a socket and, unless secure is nil, shakes hands on it.
func (d *Dialer) connect(ctx context.Context, address string, tcp config.TCP, secure *tls.Config) (*directConn, error) {
	dialer := net.Dialer{Timeout: d.timeout, Control: Buffers(tcp)}
	socket, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, explain(address, err)
	}
	if secure == nil {
		return &directConn{Conn: socket, socket: socket, address: address}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	session := tls.Client(socket, secure)
	if err := session.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		return nil, explainHandshake(address, err)
	}
	return &directConn{Conn: session, socket: socket, address: address}, nil
}

func pick[T any](choices []T, turn int) T { return choices[uint(turn)%uint(len(choices))] }

// hostOf returns "" for a malformed address, which the connect then reports.
func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}
