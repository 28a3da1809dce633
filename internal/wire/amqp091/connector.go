package amqp091

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/build"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

// Network is what all the connections of a process share.
type Network struct {
	Dialer *dial.Dialer
	Site   string
	// Sessions lets the connections that carry messages resume through a relay. Commands fail fast instead.
	Sessions bool
	// Observe, if set, is told the name that each cluster reports.
	Observe func(cluster, reported string)
	// AtLimit, if set, is told when a cluster refuses a connection, a channel or a queue because of a limit.
	AtLimit func(cluster string)
}

// Connector opens one role's connections to a vhost.
type Connector struct {
	network Network
	cluster config.Cluster
	vhost   string
	name    string
	resume  dial.Resume
	calling bool
	turn    atomic.Int64 // selects the next address to try
	spare   atomic.Int64 // the channels that a limit has left room for; 0 until one is met
}

// Connector returns a connector whose connections are named for the site, the link and the role.
func (n Network) Connector(cluster config.Cluster, vhost, link, role string) *Connector {
	return &Connector{network: n, cluster: cluster, vhost: vhost, name: n.ConnectionName(link, role)}
}

// ConnectionName is what a broker shows for a connection.
func (n Network) ConnectionName(link, role string) string {
	return strings.Join(strings.Fields(fmt.Sprint("wanbridge ", n.Site, " ", link, " ", role)), " ")
}

// Source returns a connector to the vhost of a link's source or, if that is an AMQP 1.0 address, of the link's own queues.
func (n Network) Source(link config.Link, role string) *Connector {
	at := link.ControlEnd()
	return n.Connector(at.Cluster, at.VHost, link.ID, role)
}

// Resume returns what a connection may survive on this network, of all that its role allows.
func (n Network) Resume(allowed dial.Resume) dial.Resume {
	if n.Sessions {
		return allowed
	}
	return dial.FailFast
}

// Resuming marks a new connector as one whose connections carry messages, and returns it.
func (c *Connector) Resuming(allowed dial.Resume) *Connector {
	c.resume = c.network.Resume(allowed)
	return c
}

// OnlyCalling marks a new connector as one whose connections only make calls, and returns it. They must hold nothing
// that others wait for, since a broker takes slowBeats times as long to find one dead.
func (c *Connector) OnlyCalling() *Connector {
	c.calling = true
	return c
}

// Connect tries each of the cluster's addresses once. The context bounds only the attempt.
func (c *Connector) Connect(ctx context.Context) (*Conn, error) { return c.ConnectWithin(ctx, nil) }

// ConnectWithin is Connect for a consumer, whose deliveries stay within a limiter's bound.
func (c *Connector) ConnectWithin(ctx context.Context, limiter *InflightLimiter) (*Conn, error) {
	return dial.InTurn(c.cluster, &c.turn, func(turn int) (*Conn, error) { return c.open(ctx, turn, limiter) })
}

func (c *Connector) open(ctx context.Context, turn int, limiter *InflightLimiter) (*Conn, error) {
	login := c.cluster.AMQP.Login
	user, password, err := dial.Credentials(login)
	if err != nil {
		return nil, err
	}
	var auth amqp.Authentication = &amqp.PlainAuth{Username: user, Password: password.Reveal()}
	if login.External {
		auth = &amqp.ExternalAuth{}
	}
	raw, err := c.network.Dialer.DialResuming(ctx, c.cluster, dial.AMQP, turn, c.resume)
	if err != nil {
		return nil, err
	}

	// A short heartbeat would have the broker give up during a cut. The session has pings of its own.
	heartbeat := c.cluster.Heartbeat
	pinged := c.calling && c.spare.Load() == 0 // a ping needs a spare channel
	if raw.Outlasts() > 0 {
		heartbeat = 0 // the broker's
	} else if pinged {
		heartbeat *= slowBeats
	}
	conn := &Conn{connector: c, side: Redialer{Connector: c}, socket: newSocket(raw, c.cluster.Heartbeat, limiter), done: make(chan struct{})}
	conn.socket.heartbeats.wanted = heartbeat
	var handshake error
	if err := conn.Guard(ctx, func() error {
		conn.client, handshake = amqp.Open(conn.socket, amqp.Config{
			SASL:       []amqp.Authentication{auth},
			Vhost:      c.vhost,
			Locale:     "en_US",
			Properties: amqp.Table{"product": "wanbridge", "version": build.Version(), "connection_name": c.name},
		})
		return handshake
	}); err != nil {
		conn.Abort(err)
		return nil, c.diagnose(handshake, err, user)
	}
	raw.Compress()
	if heartbeat == 0 {
		conn.socket.allowSilence(silenceFor(conn.client.Config.Heartbeat) + raw.Outlasts())
	} else if pinged {
		conn.pinger = newPinger(conn, c.cluster.Heartbeat)
	}
	conn.socket.frameSize.Store(int64(conn.FrameSize()))

	blocks := conn.client.NotifyBlocked(make(chan amqp.Blocking, 1))
	closes := conn.client.NotifyClose(make(chan *amqp.Error, 1))
	conn.workers.Go(func() { conn.watch(blocks, closes) })
	if login.TokenFile != "" {
		conn.workers.Go(func() { conn.refreshToken(login, password) })
	}
	if c.network.Observe != nil {
		c.network.Observe(c.cluster.Name, conn.Name())
	}
	return conn, nil
}

// Redialer keeps a connection, which it opens when that is first needed, and again once it has ended.
// Only one goroutine at a time may use it.
type Redialer struct {
	Connector *Connector
	conn      *Conn
}

func (r *Redialer) Conn(ctx context.Context) (_ *Conn, err error) {
	if r.conn == nil || r.conn.Ended() {
		r.Close()
		r.conn, err = r.Connector.Connect(ctx)
	}
	return r.conn, err
}

// Close ends the connection, if there is one. The next call of Conn opens another.
func (r *Redialer) Close() {
	if r.conn != nil {
		r.conn.Close()
		r.conn = nil
	}
}

// ErrLoginRefused says that a broker did not accept the credentials.
var ErrLoginRefused = errors.New("login refused")

// diagnose names the cause of a failed handshake. The library blames the password or the vhost for
// whatever goes wrong at those steps, so the socket's own error takes precedence.
func (c *Connector) diagnose(handshake, cause error, user string) error {
	hungUp := errors.Is(cause, errHungUp)
	switch {
	case Limited(cause) != 0:
		return fmt.Errorf("open vhost %q: %w", c.vhost, cause)
	case errors.Is(handshake, amqp.ErrSASL):
		return fault.With(errors.New("the broker does not offer this way to log in"),
			"Add PLAIN or EXTERNAL to the broker's auth_mechanisms, or change the cluster's auth.")
	case Code(cause) == amqp.AccessRefused, hungUp && errors.Is(handshake, amqp.ErrCredentials):
		return fault.With(fmt.Errorf("%w for user %q", ErrLoginRefused, user),
			"Check the user name and the password, token or client certificate; files are read again at each attempt.")
	case Code(cause) == amqp.NotAllowed:
		return fault.With(fmt.Errorf("open vhost %q: %w", c.vhost, cause), VHostRemedy(c.vhost))
	case hungUp, Code(cause) == 0 && fault.Remedy(cause) == "":
		return fault.With(fmt.Errorf("AMQP handshake: %w", cause),
			"Check that the broker is up, that this is its AMQP port, and that the URI says amqps:// if the port uses TLS.")
	}
	return fmt.Errorf("AMQP handshake: %w", cause)
}

// VHostRemedy is for a vhost that a user cannot enter. The slash after a URI's host is no part of the name.
func VHostRemedy(vhost string) string {
	const usual = "Create the vhost, or give the user permissions in it, or correct its name in the file."
	if strings.HasPrefix(vhost, "/") {
		return usual
	}
	return fmt.Sprintf("%s If it is called %q, write %s after the URI's slash.", usual, "/"+vhost, url.PathEscape("/"+vhost))
}

// tokenPoll is far shorter than any token's life.
const tokenPoll = time.Second

// refreshToken sends the token file to the broker whenever it changes, until the connection ends.
func (c *Conn) refreshToken(login config.Login, sent config.Secret) {
	for backoff.Sleep(c.socket.life, tokenPoll) {
		_, token, err := dial.Credentials(login)
		if err != nil || token.Reveal() == "" || token.Reveal() == sent.Reveal() {
			continue // a file that is being replaced; one that stays unreadable fails the trial dial
		}
		sent = token
		// A broker that refuses the token closes the connection, and so reports it.
		_ = c.socket.conn.Private(func() error { return c.client.UpdateSecret(token.Reveal(), "token file changed") })
	}
}
