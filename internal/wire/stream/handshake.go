package stream

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/build"
	"github.com/wanbridge/wanbridge/internal/wire"
)

// handshakeTimeout outlasts the three seconds that a broker waits before it refuses a login.
const handshakeTimeout = 6 * time.Second

// ErrProtocol means that the peer is no stream listener, or a broken one.
var ErrProtocol = errors.New("the peer does not speak the stream protocol")

// Options say how to open a connection.
type Options struct {
	Name      string // shown by the broker's tools
	VHost     string
	Username  string
	Password  config.Secret
	External  bool // the client certificate is the identity
	Heartbeat time.Duration
	MaxChunk  int64         // the most bytes that a chunk, or a batch in it once decompressed, may take
	Received  *atomic.Int64 // counts the bytes read, unless it is nil
}

// Broker is the node at the other end of a connection.
type Broker struct {
	Cluster  string
	Version  wire.Version
	Node     string // the host and port that it advertises: its name in a Topology, never an address to dial
	MaxFrame int
}

// Open logs in. It owns the socket, whether or not it succeeds; the context bounds only the login.
func Open(ctx context.Context, socket Socket, options Options) (*Conn, error) {
	c := &Conn{socket: socket, options: options, calls: map[uint32]chan *decoder{}, tuned: make(chan *decoder, 1)}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.readTimeout.Store(int64(handshakeTimeout))
	c.workers.Go(func() { _ = c.fail(c.readLoop()) })
	defer context.AfterFunc(ctx, func() { _ = c.fail(context.Cause(ctx)) })()
	for _, step := range []func(context.Context) error{c.exchangeProperties, c.authenticate, c.tune} {
		if err := step(ctx); err != nil {
			c.Abort()
			return nil, err
		}
	}
	return c, nil
}

func (c *Conn) exchangeProperties(ctx context.Context) error {
	answer, err := c.callOK(ctx, request(cmdPeerProperties).table(map[string]string{
		"connection_name": c.options.Name, "product": "wanbridge", "version": build.Version(), "platform": "Go",
	}))
	if err != nil {
		return err
	}
	properties := answer.table()
	c.Broker.Cluster, c.Broker.Version = properties["cluster_name"], wire.Version(properties["version"])
	return answer.err
}

func (c *Conn) authenticate(ctx context.Context) error {
	if _, err := c.callOK(ctx, request(cmdSASLHandshake)); err != nil {
		return err
	}
	mechanism, credentials := "PLAIN", "\x00"+c.options.Username+"\x00"+c.options.Password.Reveal()
	if c.options.External {
		mechanism, credentials = "EXTERNAL", ""
	}
	_, err := c.callOK(ctx, request(cmdSASLAuthenticate).text(mechanism).opaque(credentials))
	return err
}

// tune takes the broker's frame limit, sets the heartbeat and enters the vhost.
func (c *Conn) tune(ctx context.Context) error {
	offer, err := c.await(c.tuned)
	if err != nil {
		return err
	}
	maxFrame := offer.u32()
	c.Broker.MaxFrame = int(min(cmp.Or(maxFrame, math.MaxInt32), math.MaxInt32))
	heartbeat := max(c.options.Heartbeat.Round(time.Second), time.Second)
	if err := c.send(newFrame(cmdTune).u32(maxFrame).u32(uint32(heartbeat / time.Second)).sized()); err != nil {
		return err
	}
	answer, err := c.callOK(ctx, request(cmdOpen).text(c.options.VHost))
	if err != nil {
		return err
	}
	properties := answer.table()
	c.Broker.Node = net.JoinHostPort(properties["advertised_host"], properties["advertised_port"])
	c.readTimeout.Store(int64(2 * heartbeat))
	c.workers.Go(func() { c.sendHeartbeats(heartbeat / 2) })
	return answer.err
}
