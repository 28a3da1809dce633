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
	"github.com/wanbridge/wanbridge/internal/transport/session"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// linger is how long a peer has to read the last bytes of a connection that is closing.
const linger = 2 * time.Second

var protocols = map[tunnel.Service]dial.Protocol{tunnel.AMQP: dial.AMQP, tunnel.Stream: dial.Stream}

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
	if p.hello != nil {
		// The peer may use the broker's slow heartbeat, so TCP's keep-alive must find a dead broker at the peer's pace.
		cluster.Heartbeat = s.dialer.SessionOptions(cluster.Relay, *p.hello, p.name).Heartbeat
	}
	broker, err := s.dialer.DialResuming(ctx, cluster, protocol, int(p.request.Turn), dial.ResumeOutages)
	if err != nil {
		return &refusal{reasonBroker, err}
	}
	defer broker.Close()

	pipe := pipe{broker: broker, meter: s.dialer.Meter(cluster.Name), writeTimeout: s.writeTimeout}
	s.open.Inc()
	defer s.open.Dec()
	if p.hello != nil {
		return s.pipeSession(ctx, p, cluster.Relay, pipe)
	}
	if err := tunnel.Reply(p.tls, ""); err != nil {
		return &refusal{reasonHandshake, err}
	}
	s.recordCorruption(p, pipe.run(ctx, singleLine{p.tls, p.socket}))
	return nil
}

func (s *Server) recordCorruption(p *peer, err error) {
	if errors.Is(err, tunnel.ErrCorrupt) || errors.Is(err, session.ErrCorrupt) {
		s.refusals.record(p.socket.RemoteAddr(), &refusal{reasonVersion, err})
	}
}

// A pipe joins a peer to a broker.
type pipe struct {
	broker       net.Conn
	meter        tunnel.Meter
	writeTimeout time.Duration // for the peer
}

// run returns when either side has ended, or ctx has, with the error of reading from the peer.
// Each direction holds one chunk, and reads no more until that is written.
func (p pipe) run(ctx context.Context, peer line) (err error) {
	closeBoth := func() { _, _ = p.broker.Close(), peer.Close() }
	defer context.AfterFunc(ctx, closeBoth)()
	frames := tunnel.NewConn(peer, p.meter)
	frames.Compress() // a broker sends no credentials

	var up sync.WaitGroup
	up.Go(func() {
		if err = copyChunks(p.broker, frames, 0); errors.Is(err, errNotWritten) {
			_, _ = io.Copy(io.Discard, peer) // the broker's last frames may still be on their way out
		}
		closeBoth()
	})
	_ = copyChunks(frames, p.broker, p.writeTimeout)
	_ = p.broker.Close()
	// Closing a socket with unread bytes resets it, which could overtake the reason that the broker just gave.
	peer.CloseWrite()
	_ = peer.SetReadDeadline(time.Now().Add(linger))
	up.Wait()
	return err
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
