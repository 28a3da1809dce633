package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// linger is how long a peer has to read the last bytes of a connection that is closing.
const linger = 2 * time.Second

var protocols = map[tunnel.Service]dial.Protocol{tunnel.AMQP: dial.AMQP, tunnel.Stream: dial.Stream}

// peer is a connection from another site.
type peer struct {
	socket  net.Conn
	session net.Conn // TLS, once the peer is admitted
	request tunnel.Request
}

func (p *peer) close() { _ = p.socket.Close() }

// closeWrite tells the peer that nothing more will come, and gives it a moment to hang up too. Closing a
// socket with unread bytes resets it, which could overtake the reason that was just sent.
func (p *peer) closeWrite() {
	if tcp, ok := p.socket.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
	}
	_ = p.socket.SetReadDeadline(time.Now().Add(linger))
}

// decline gives an admitted peer the reason. The others have had TLS's alert, if anything.
func (p *peer) decline(refused *refusal) {
	if p.session != nil {
		_ = tunnel.Reply(p.session, refused.Error())
	}
}

// pipeToBroker serves an admitted peer's request until either side ends.
func (s *Server) pipeToBroker(ctx context.Context, p *peer, cluster config.Cluster) *refusal {
	protocol, ok := protocols[p.request.Service]
	if !ok {
		return &refusal{reasonVersion, fmt.Errorf("this release has no service %q", rune(p.request.Service))}
	}
	if !s.connections.TryAcquire(1) {
		return &refusal{reasonBusy, errors.New("it has all the connections that it takes")}
	}
	defer s.connections.Release(1)
	broker, err := s.dialer.Dial(ctx, cluster, protocol, int(p.request.Turn))
	if err != nil {
		return &refusal{reasonBroker, err}
	}
	closeBroker := func() { _ = broker.Close() }
	defer context.AfterFunc(ctx, closeBroker)()
	defer closeBroker()
	if err := tunnel.Reply(p.session, ""); err != nil {
		return &refusal{reasonHandshake, err}
	}

	s.open.Inc()
	defer s.open.Dec()
	tunnelled := tunnel.NewConn(p.session, s.dialer.Meter(cluster.Name))
	tunnelled.Compress() // a broker sends no credentials

	// Each direction holds one chunk, and reads no more until that is written. Silence passes through as
	// silence, so each end's heartbeats notice it as they would without a relay.
	var up sync.WaitGroup
	defer up.Wait()
	up.Go(func() {
		if err := copyChunks(broker, tunnelled, 0); errors.Is(err, errNotWritten) {
			_, _ = io.Copy(io.Discard, p.socket) // the broker's last frames may still be on their way out
		} else if errors.Is(err, tunnel.ErrCorrupt) {
			s.refusals.record(p.socket.RemoteAddr(), &refusal{reasonVersion, err})
		}
		closeBroker()
		p.close()
	})
	_ = copyChunks(tunnelled, broker, s.writeTimeout)
	closeBroker()
	p.closeWrite()
	return nil
}

var errNotWritten = errors.New("the other side is gone")

// copyChunks copies until a side fails. A write may take as long as it likes if timeout is zero, as one to a
// broker with an alarm must.
func copyChunks(to, from net.Conn, timeout time.Duration) error {
	chunk := make([]byte, tunnel.Chunk)
	for {
		n, err := from.Read(chunk)
		if n > 0 {
			if timeout > 0 {
				_ = to.SetWriteDeadline(time.Now().Add(timeout))
			}
			if _, err := to.Write(chunk[:n]); err != nil {
				return errNotWritten
			}
		}
		if err != nil {
			return err
		}
	}
}
