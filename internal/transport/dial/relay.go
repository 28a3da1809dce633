package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// RelayTLSConfig reads the files of either end of a tunnel. A relayed connection looks local to the
// broker, so no setting weakens it, and the system's authorities are never trusted.
func RelayTLSConfig(files config.TLS, host string) (*tls.Config, error) {
	if files.CAFile == "" || files.CertFile == "" || files.KeyFile == "" {
		return nil, fault.With(errors.New("a relay needs mutual TLS"), "Set ca_file, cert_file and key_file under relay_tls.")
	}
	files.InsecureSkipVerify = false
	secure, err := TLSConfig(files, host)
	if err != nil {
		return nil, err
	}
	secure.MinVersion = tls.VersionTLS13
	secure.NextProtos = []string{tunnel.Version}
	return secure, nil
}

// Meter returns the counters of the bytes that cross a cluster's relay.
func (d *Dialer) Meter(cluster string) tunnel.Meter { return d.meters.For(cluster) }

// dialRelay takes the relays in turn, and asks for the next broker after each round of them.
func (d *Dialer) dialRelay(ctx context.Context, cluster config.Cluster, p Protocol, turn int) (Conn, error) {
	meter := d.Meter(cluster.Name)
	address := pick(cluster.Relay.Addresses, turn)
	secure, err := RelayTLSConfig(cluster.Relay.TLS, hostOf(address))
	if err != nil {
		return nil, err
	}
	conn, err := d.connect(ctx, address, cluster.TCP, secure)
	if err != nil {
		return nil, err
	}
	request := tunnel.Request{Service: tunnel.AMQP, Turn: uint16(turn / len(cluster.Relay.Addresses))}
	if p == Stream {
		request.Service = tunnel.Stream
	}
	// The relay may need a connect and a handshake of its own before it can say why it failed.
	ctx, cancel := context.WithTimeout(ctx, 2*d.timeout+time.Second)
	defer cancel()
	if err := requestService(ctx, conn, request); err != nil {
		_ = conn.Close()
		return nil, explainHandshake(address, err)
	}
	return &countingConn{transport: relayConn{tunnel.NewConn(conn, meter), conn}}, nil
}

// relayConn is a connection through a relay.
type relayConn struct {
	*tunnel.Conn
	direct *directConn
}

func (c relayConn) unsent() int { return c.direct.unsent() }

var errNoVersion = errors.New("no protocol was agreed")

func requestService(ctx context.Context, conn *directConn, request tunnel.Request) error {
	session := conn.Conn.(*tls.Conn)
	if session.ConnectionState().NegotiatedProtocol != tunnel.Version {
		return errNoVersion
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := tunnel.Ask(session, request)
	if !stop() {
		return ctx.Err()
	}
	return err
}
