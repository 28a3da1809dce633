package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/tcp"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// RelayTLSConfig reads the files of either end of a tunnel. A relayed connection looks local to the
// broker, so no setting weakens it, and the system's authorities are never trusted.
func RelayTLSConfig(files config.TLS, host string, versions ...string) (*tls.Config, error) {
	if files.CAFile == "" || files.CertFile == "" || files.KeyFile == "" {
		return nil, fault.With(errors.New("a relay needs mutual TLS"), "Set ca_file, cert_file and key_file under relay_tls.")
	}
	files.InsecureSkipVerify = false
	secure, err := TLSConfig(files, host)
	if err != nil {
		return nil, err
	}
	secure.MinVersion = tls.VersionTLS13
	secure.NextProtos = versions
	return secure, nil
}

// Meter returns the counters of the bytes that cross a cluster's relay.
func (d *Dialer) Meter(cluster string) tunnel.Meter { return d.meters.For(cluster) }

// dialRelay takes the relays in turn, and asks for the next broker after each round of them.
func (d *Dialer) dialRelay(ctx context.Context, cluster config.Cluster, p Protocol, turn int, resume Resume) (Conn, error) {
	meter := d.Meter(cluster.Name)
	address := pick(cluster.Relay.Addresses, turn)
	request := tunnel.Request{Service: tunnel.AMQP, Turn: uint16(turn / len(cluster.Relay.Addresses))}
	if p == Stream {
		request.Service = tunnel.Stream
	}
	hello := helloFor(cluster, resume)
	conn, inSession, err := d.askRelay(ctx, cluster, address, request, hello)
	if err != nil {
		return nil, err
	}
	var line relayLine = conn
	if inSession {
		line = d.startSession(conn, cluster, *hello, resume)
	}
	return &countingConn{transport: relayConn{tunnel.NewConn(line, meter), line}}, nil
}

// A relayLine carries a tunnel's frames: one connection, or a session.
type relayLine interface {
	net.Conn
	Outlasts() time.Duration
	Cut() error
	Stats() tcp.Stats
	unsent() int
}

// relayConn is a connection through a relay.
type relayConn struct {
	*tunnel.Conn
	line relayLine
}

func (c relayConn) Outlasts() time.Duration { return c.line.Outlasts() }
func (c relayConn) Cut() error              { return c.line.Cut() }
func (c relayConn) Stats() tcp.Stats        { return c.line.Stats() }
func (c relayConn) unsent() int             { return c.line.unsent() }

func (relayConn) ExpectHeartbeats(int, time.Duration) {}
func (relayConn) Gather(bool)                         {}

var errNoVersion = errors.New("no protocol was agreed")

// askRelay connects to a relay and has it accept a request. With a hello it offers a session, which a
// relay of an earlier release does not take.
func (d *Dialer) askRelay(ctx context.Context, cluster config.Cluster, address string, request tunnel.Request, hello *tunnel.Hello,
) (conn *directConn, inSession bool, err error) {
	versions := []string{tunnel.Version}
	if hello != nil {
		versions = append(versions, tunnel.SessionVersion)
	}
	secure, err := RelayTLSConfig(cluster.Relay.TLS, hostOf(address), versions...)
	if err != nil {
		return nil, false, err
	}
	if conn, err = d.connect(ctx, cluster, address, secure); err != nil {
		return nil, false, err
	}
	agreed := conn.Conn.(*tls.Conn).ConnectionState().NegotiatedProtocol
	inSession = agreed == tunnel.SessionVersion
	switch {
	case agreed == "":
		err = errNoVersion
	case inSession:
		err = d.ask(ctx, conn, request, hello)
	case hello != nil && hello.Join:
		err = &tunnel.Refusal{Reason: tunnel.UnknownSession}
	default:
		err = d.ask(ctx, conn, request, nil)
	}
	if err != nil {
		_ = conn.Close()
		return nil, false, explainHandshake(address, err)
	}
	return conn, inSession, nil
}

func (d *Dialer) ask(ctx context.Context, conn *directConn, request tunnel.Request, hello *tunnel.Hello) error {
	// The relay may need a connect and a handshake of its own before it can say why it failed.
	return within(ctx, 2*d.timeout+time.Second, conn, func() error { return tunnel.Ask(conn.Conn, request, hello) })
}

// within closes a connection if an exchange on it outlasts the timeout or ctx.
func within(ctx context.Context, timeout time.Duration, conn net.Conn, exchange func() error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := exchange()
	if !stop() {
		return ctx.Err()
	}
	return err
}
