package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const (
	// minChunkLimit is how large a chunk may be however small max_inflight_bytes is. The broker decides
	// the size of chunks, and a link cannot get past one that it will not read.
	minChunkLimit = 256 << 20
	// initialFrame is about what fits in a frame before the login, by default, where a broker limits that.
	initialFrame = 8000
	// leaderTries is how many nodes are tried before one that is not the leader will do. Behind a balancer
	// that takes them in turn, it covers a cluster of five.
	leaderTries = 5
	// memberTries is how many are tried for a node that holds the stream. With three replicas on nine nodes
	// and a balancer that picks at random, one search in 650 fails and is repeated.
	memberTries = 16
)

// role is what a connection is for. It is part of the connection's name.
type role string

const (
	publishing role = "publish"
	consuming  role = "consume"
	tracking   role = "position"
	watching   role = "watch"
	listing    role = "list"
	carrying   role = "offsets"
)

// resume gives the connections that carry messages a session. They need not outlast an outage, since
// the destination discards what is sent again.
func (r role) resume() dial.Resume {
	if r == publishing || r == consuming {
		return dial.ResumeResets
	}
	return dial.FailFast
}

// endpoint opens connections to a stream, dialling only the addresses in the file.
type endpoint struct {
	config.Endpoint
	network    amqp091.Network
	link       string
	chunkLimit int64
	arguments  map[string]string // of the stream if it has to be created; nil if it may not be
	template   *template         // gives the arguments that the file does not; may be nil
	timeout    time.Duration     // for a chunk that a broker owes
	turn       atomic.Int64      // picks the address to dial; it stays at the one that served last
	received   atomic.Int64      // bytes, on the connections that consume
}

func sourceEndpoint(link config.Link, network amqp091.Network) *endpoint {
	e := newEndpoint(link, network, link.From.Endpoint)
	if e.Declare == config.DeclareMissing {
		e.arguments = streamArguments(e.Arguments)
	}
	return e
}

func destinationEndpoint(link config.Link, network amqp091.Network) *endpoint {
	e := newEndpoint(link, network, link.To.Endpoint)
	if e.Declare != config.DeclareNothing && e.Declare != config.DeclareByDefinitions {
		e.arguments = streamArguments(e.Arguments, amqp091.RetentionArguments(link.To.Retention))
	}
	return e
}

func newEndpoint(link config.Link, network amqp091.Network, at config.Endpoint) *endpoint {
	return &endpoint{Endpoint: at, network: network, link: link.ID, chunkLimit: max(link.MaxInflightBytes, minChunkLimit), timeout: link.StallTimeout}
}

func (e *endpoint) String() string {
	return fmt.Sprintf("%s %q on %s", strings.ReplaceAll(string(e.Kind), "_", " "), e.Name, e.Cluster.Name)
}

// connect reaches any node, starting with the address that served last.
func (e *endpoint) connect(ctx context.Context, r role) (*streamwire.Conn, error) {
	first := int(e.turn.Load())
	for turn := first; ; turn++ {
		conn, err := e.login(ctx, r, turn)
		if err == nil {
			e.turn.Store(int64(turn))
			return conn, nil
		}
		if ctx.Err() != nil || turn+1 >= first+dial.Addresses(e.Cluster, dial.Stream) {
			return nil, err
		}
	}
}

func (e *endpoint) login(ctx context.Context, r role, turn int) (*streamwire.Conn, error) {
	login := e.Cluster.Stream.Login
	username, password, err := dial.Credentials(login)
	if err != nil {
		return nil, err
	}
	socket, err := e.network.Dialer.DialResuming(ctx, e.Cluster, dial.Stream, turn, e.network.Resume(r.resume()))
	if failure, ok := errors.AsType[*dial.Error](err); ok && failure.Cause == dial.Refused {
		return nil, fault.With(err, portRemedy)
	} else if err != nil {
		return nil, err
	}
	options := streamwire.Options{
		Name:  strings.Join(strings.Fields("wanbridge "+e.network.Site+" "+e.link+" "+string(r)), " "),
		VHost: e.VHost, Username: username, Password: password, External: login.External,
		Heartbeat: e.Cluster.Heartbeat, MaxChunk: e.chunkLimit,
	}
	if r == consuming {
		options.Received = &e.received
	}
	conn, err := streamwire.Open(ctx, socket, options)
	switch failure := e.explain("log in for", err); {
	case errors.Is(err, streamwire.ErrVHost):
		return nil, cmp.Or(e.limitError(ctx, err), fault.With(failure, amqp091.VHostRemedy(e.VHost)))
	case fault.Remedy(failure) != "":
		return nil, failure
	case err != nil && len(password.Reveal()) > initialFrame:
		return nil, fault.With(failure, "If the broker is RabbitMQ 4.3 or later, raise stream.initial_frame_max above the size of the token.")
	case err != nil:
		return nil, fault.With(failure, portRemedy)
	}
	socket.Compress()
	if e.network.Observe != nil {
		e.network.Observe(e.Cluster.Name, conn.Broker.Cluster)
	}
	return conn, nil
}

// open reaches a node that suits the role, creating the stream if it is missing and may be created.
// A name that a node advertises is never dialled, so it tries the file's addresses until the right node answers.
func (e *endpoint) open(ctx context.Context, r role) (*streamwire.Conn, error) {
	for try := 1; try <= memberTries; try++ {
		conn, err := e.connect(ctx, r)
		if err != nil {
			return nil, err
		}
		topology, err := e.topology(ctx, conn)
		if err != nil {
			conn.Close()
			return nil, err
		}
		node := conn.Broker.Node
		// Where all nodes advertise one name, such as a balancer's, that name proves nothing.
		holds := (node == topology.Leader) != slices.Contains(topology.Replicas, node)
		switch {
		case r == publishing && (node == topology.Leader || try >= leaderTries), // any node passes messages on, at the cost of a hop
			r != publishing && (holds || e.servedBy(ctx, conn)):
			return conn, nil
		}
		conn.Close()
		e.turn.Add(1)
	}
	return nil, fault.With(fmt.Errorf("none of %d connections reached a node that holds %s", memberTries, e),
		"List every node in stream_uri, or a load balancer that spreads connections over them.")
}

// servedBy asks a node that the topology does not name whether it has the stream. Before 4.1.4, a node gives
// one name in the login over TLS and another in the topology.
func (e *endpoint) servedBy(ctx context.Context, conn *streamwire.Conn) bool {
	_, _, err := conn.Peek(ctx, e.Name, streamwire.Next)
	return err == nil
}

// topology returns the nodes that hold the stream, which it creates if that is missing and allowed.
func (e *endpoint) topology(ctx context.Context, conn *streamwire.Conn) (streamwire.Topology, error) {
	topology, err := conn.Topology(ctx, e.Name)
	if errors.Is(err, streamwire.ErrNoStream) && e.arguments != nil {
		if err = e.create(ctx, func(arguments map[string]string) error { return conn.Create(ctx, e.Name, arguments) }); err != nil {
			return topology, err
		}
		topology, err = conn.Topology(ctx, e.Name)
	}
	// A leader on a node in maintenance is left out of the answer, and the replicas serve all the same.
	if err == nil && topology.Leader == "" && len(topology.Replicas) == 0 {
		err = streamwire.ErrUnavailable
	}
	return topology, e.explain("find", err)
}
