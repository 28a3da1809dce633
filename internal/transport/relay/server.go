// Package relay accepts other sites' connections, and pipes each to the AMQP or stream port of this
// site's cluster. It holds no messages: confirms and heartbeats stay end to end.
package relay

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/semaphore"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/transport/session"
	"github.com/wanbridge/wanbridge/internal/transport/tcp"
)

const (
	maxConnections   = 4096 // a link uses up to three, and one for each further lane
	maxHandshakes    = 1024 // lets hundreds of links come back together after a cut
	handshakeTimeout = 5 * time.Second
	writeTimeout     = time.Minute            // twice what a broker allows a client that does not read
	acceptPause      = 100 * time.Millisecond // after an error such as running out of descriptors
)

// Server is a process's relay. It outlives reloads, and so do its metrics.
type Server struct {
	dialer   *dial.Dialer
	log      *slog.Logger
	open     prometheus.Gauge
	refusals *refusalLog

	// Unauthenticated peers can use up only the handshakes, and so never displace an admitted peer.
	handshakes, connections        *semaphore.Weighted
	handshakeTimeout, writeTimeout time.Duration

	sessions   sessionTable
	extraPaths *session.Budget
}

// NewServer registers the relay's metrics with reg, which may be nil.
func NewServer(dialer *dial.Dialer, log *slog.Logger, reg prometheus.Registerer) *Server {
	extraPaths := session.NewBudget(maxExtraPaths)
	promauto.With(reg).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "wanbridge_relay_extra_connections",
		Help: "TCP connections that this site's relay allows its sessions beyond their first, against packet loss.",
	}, func() float64 { return float64(extraPaths.Used()) })
	return &Server{
		dialer: dialer,
		log:    log,
		open: promauto.With(reg).NewGauge(prometheus.GaugeOpts{
			Name: "wanbridge_relay_connections",
			Help: "Connections that this site's relay is piping to its cluster.",
		}),
		refusals:         newRefusalLog(log, reg),
		handshakes:       semaphore.NewWeighted(maxHandshakes),
		connections:      semaphore.NewWeighted(maxConnections),
		handshakeTimeout: handshakeTimeout,
		writeTimeout:     writeTimeout,
		sessions:         sessionTable{open: map[sessionKey]*session.Conn{}},
		extraPaths:       extraPaths,
	}
}

// Uses returns the part of a cluster that its relay depends on. A change of anything else, such as a
// password, is no reason to cut the other sites off.
func Uses(cluster config.Cluster) config.Cluster {
	if cluster.Relay.Listen == "" {
		return config.Cluster{}
	}
	cluster.AMQP.Login, cluster.Stream.Login = config.Login{}, config.Login{}
	cluster.Relay.Allow = slices.Sorted(slices.Values(cluster.Relay.Allow))
	return config.Cluster{Name: cluster.Name, AMQP: cluster.AMQP, Stream: cluster.Stream, TCP: cluster.TCP, Proxy: cluster.Proxy, Relay: cluster.Relay}
}

// Run serves a cluster's relay until ctx ends, then closes its connections and returns nil. It fails
// only at the start, if the certificates or the address cannot be used.
func (s *Server) Run(ctx context.Context, cluster config.Cluster) error {
	if _, err := serverTLS(cluster.Relay); err != nil {
		return fmt.Errorf("start the relay of %s: %w", cluster.Name, err)
	}
	listener, err := (&net.ListenConfig{Control: tcp.Buffers(cluster.TCP)}).Listen(ctx, "tcp", cluster.Relay.Listen)
	if err != nil {
		return fault.With(fmt.Errorf("start the relay of %s: %w", cluster.Name, err),
			"Set relay.listen to a free port on an address of this machine.")
	}
	s.log.Info("Relay is listening", "cluster", cluster.Name, "address", listener.Addr().String())
	s.serve(ctx, listener, cluster)
	return nil
}

func (s *Server) serve(ctx context.Context, listener net.Listener, cluster config.Cluster) {
	cluster.Relay.Addresses = nil // the way to the brokers is never through a relay
	var peers sync.WaitGroup
	defer peers.Wait()
	peers.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})
	for {
		socket, err := listener.Accept()
		if err == nil {
			peers.Go(func() { s.handle(ctx, socket, cluster) })
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(acceptPause):
			s.refusals.record(listener.Addr(), &refusal{reasonBusy, err})
		}
	}
}

func (s *Server) handle(ctx context.Context, socket net.Conn, cluster config.Cluster) {
	p := &peer{socket: tcp.Socket{Conn: socket}}
	defer p.close()

	// Once admitted, a connection ends with its pipe, which may have a last word for the peer.
	admitted := context.AfterFunc(ctx, p.close)
	refused := s.admit(ctx, p, cluster)
	admitted()
	switch {
	case refused != nil:
	case p.hello != nil && p.hello.Join:
		s.joinSession(p)
	default:
		refused = s.pipeToBroker(ctx, p, cluster)
	}
	if refused != nil && ctx.Err() == nil {
		s.refusals.record(socket.RemoteAddr(), refused)
		p.decline(refused)
	}
}
