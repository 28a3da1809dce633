package amqp10

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	amqp "github.com/Azure/go-amqp"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/build"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/tcpinfo"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire"
)

const (
	// callTimeout bounds the handshake and an attach, each a few round trips.
	callTimeout = 20 * time.Second
	// slowHeartbeat is the least idle timeout that every version of Service Bus accepts.
	slowHeartbeat = time.Minute
)

var errNoAnswer = fault.With(errors.New("the broker does not answer"), "Check that the broker is up, and that this is its AMQP 1.0 port.")

// Connector opens one role's connections to a cluster. Any goroutine may use it.
type Connector struct {
	Dialer  *dial.Dialer
	Cluster config.Cluster
	VHost   string // at a RabbitMQ cluster
	Name    string // which the broker shows for the connection
	Resume  dial.Resume

	turn atomic.Int64
	slow atomic.Bool // the broker has refused the cluster's heartbeat
}

// Conn is a connection with one session, which carries at most one link. The end of either ends all three.
type Conn struct {
	socket  *socket
	client  *amqp.Conn
	session *amqp.Session
	// RoundTrip is the time that the broker took to begin the session.
	RoundTrip time.Duration
}

// Connect tries each of the cluster's addresses once. The context bounds only the attempt.
func (c *Connector) Connect(ctx context.Context) (*Conn, error) { return c.connect(ctx, nil) }

func (c *Connector) connect(ctx context.Context, onMessage func([]byte, <-chan struct{})) (*Conn, error) {
	return dial.InTurn(c.Cluster, &c.turn, func(turn int) (*Conn, error) {
		conn, err := c.open(ctx, turn, onMessage)
		if refusal, ok := errors.AsType[*Error](err); ok && refusal.refusesIdleTimeout() && !c.slow.Swap(true) {
			return c.open(ctx, turn, onMessage)
		}
		return conn, err
	})
}

func (c *Connector) open(ctx context.Context, turn int, onMessage func([]byte, <-chan struct{})) (*Conn, error) {
	sasl, who, err := mechanism(c.Cluster.AMQP.Login)
	if err != nil {
		return nil, err
	}
	raw, err := c.Dialer.DialResuming(ctx, c.Cluster, dial.AMQP, turn, c.Resume)
	if err != nil {
		return nil, err
	}
	heartbeat := c.Cluster.Heartbeat
	if c.slow.Load() || raw.Outlasts() > 0 { // a session through a relay has pings of its own
		heartbeat = max(heartbeat, slowHeartbeat)
	}
	conn := &Conn{socket: newSocket(raw, 2*heartbeat+time.Second+raw.Outlasts(), onMessage)}
	err = conn.call(ctx, func(ctx context.Context) (err error) {
		conn.client, err = amqp.NewConn(ctx, conn.socket, &amqp.ConnOptions{
			SASLType: sasl, HostName: c.hostname(turn), MaxFrameSize: maxFrameSize,
			IdleTimeout: 2 * heartbeat, // the library asks for half
			Properties:  map[string]any{"product": "wanbridge", "version": build.Version(), "connection_name": c.Name},
		})
		if err != nil {
			return err
		}
		raw.Compress()
		began := time.Now()
		conn.session, err = conn.client.NewSession(ctx, nil)
		conn.RoundTrip = time.Since(began)
		return err
	})
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, errLoginRefused):
		return nil, fault.With(fmt.Errorf("%w for %s", err, who),
			"Check the user name and the password, token or client certificate; files are read again at each attempt.")
	case fault.Remedy(err) == "":
		err = fault.With(err, "Check that this is the broker's AMQP 1.0 port, that the URI says amqps:// if the port uses TLS, "+
			"and that the broker offers the cluster's way to log in: PLAIN with a user, EXTERNAL, or else ANONYMOUS.")
	}
	return nil, fmt.Errorf("AMQP 1.0 handshake: %w", err)
}

// mechanism reads a login's files as they are now.
func mechanism(login config.Login) (sasl amqp.SASLType, who string, err error) {
	user, password, err := dial.Credentials(login)
	switch {
	case login.External:
		return amqp.SASLTypeExternal(""), "the client certificate", err
	case login == config.Login{}:
		return amqp.SASLTypeAnonymous(), "an anonymous user", err
	}
	return amqp.SASLTypePlain(user, password.Reveal()), fmt.Sprintf("user %q", user), err
}

// hostname is how AMQP 1.0 chooses a virtual host.
func (c *Connector) hostname(turn int) string {
	if c.Cluster.Protocol != config.AMQP10 {
		return "vhost:" + c.VHost
	}
	var dialled string
	if addresses := c.Cluster.AMQP.Addresses; len(addresses) > 0 {
		dialled, _, _ = net.SplitHostPort(addresses[uint(turn)%uint(len(addresses))].HostPort)
	}
	return cmp.Or(c.Cluster.Hostname, c.Cluster.AMQP.TLS.ServerName, dialled)
}

// call runs calls that wait for the broker. If they fail or take too long, it closes the connection.
func (c *Conn) call(ctx context.Context, calls func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errNoAnswer)
	defer cancel()
	defer context.AfterFunc(ctx, func() { c.socket.fail(context.Cause(ctx)) })()
	err := calls(context.WithoutCancel(c.socket.life))
	if err = c.explain(err); err != nil {
		c.Close()
	}
	return err
}

// explain prefers the socket's cause to the library's account of it.
func (c *Conn) explain(err error) error {
	if cause := c.socket.cause(); err != nil && cause != nil && !errors.Is(cause, errClosed) {
		return cause
	}
	return err
}

// Close ends the connection within a moment, whether or not the broker is reading.
func (c *Conn) Close() {
	defer time.AfterFunc(lingerTime, func() { c.socket.fail(errClosed) }).Stop()
	if c.client != nil {
		_ = c.client.Close() // there is nothing left to lose
	}
	c.socket.fail(errClosed)
}

// Life ends with the connection, and Err then says why.
func (c *Conn) Life() context.Context { return c.socket.life }
func (c *Conn) Err() error            { return c.socket.cause() }

// Silence is how long a dead line may go unnoticed.
func (c *Conn) Silence() time.Duration { return c.socket.silence }

// Name is the cluster name that RabbitMQ reports. Other brokers have none.
func (c *Conn) Name() string { return c.property("cluster_name") }

// RabbitMQ returns the broker's version, or "" if it is another product.
func (c *Conn) RabbitMQ() wire.Version {
	if c.property("product") != "RabbitMQ" {
		return ""
	}
	return wire.Version(c.property("version"))
}

func (c *Conn) property(name string) string {
	text, _ := c.client.Properties()[name].(string)
	return text
}

// Sent, Received, Cut and LineStats are those of the dial.Conn.
func (c *Conn) Sent() int64              { return c.socket.Sent() }
func (c *Conn) Received() int64          { return c.socket.Received() }
func (c *Conn) Cut() error               { return c.socket.Cut() }
func (c *Conn) LineStats() tcpinfo.Stats { return c.socket.Stats() }
