package dial

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/session"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// joinTries is for a load balancer that leads to other replicas of the relay. If it takes them in
// turn, this many reach each of eight.
const joinTries = 8

// helloFor returns the hello of a new session, or nil for a connection that is to have none.
func helloFor(cluster config.Cluster, resume Resume) *tunnel.Hello {
	if resume == FailFast {
		return nil
	}
	timeout := 3 * cluster.Heartbeat // when the broker would give up on the connection
	if resume == ResumeOutages {
		timeout = cmp.Or(cluster.Relay.ResumeTimeout, config.DefaultResumeTimeout)
	}
	hello := &tunnel.Hello{Heartbeat: uint32(cluster.Heartbeat.Milliseconds()), ResumeTimeout: uint32(timeout.Milliseconds())}
	_, _ = rand.Read(hello.Token[:]) // never fails
	return hello
}

// SessionOptions returns the terms of a session with a peer, at either end. A relay's own settings bound the peer's.
func (d *Dialer) SessionOptions(relay config.Relay, hello tunnel.Hello, peer string) session.Options {
	return session.Options{
		Heartbeat:     min(max(time.Duration(hello.Heartbeat)*time.Millisecond, time.Second), time.Minute),
		ResumeTimeout: min(time.Duration(hello.ResumeTimeout)*time.Millisecond, cmp.Or(relay.ResumeTimeout, config.DefaultResumeTimeout)),
		MaxPaths:      cmp.Or(relay.MaxConnections, config.DefaultRelayConnections),
		Peer:          peer,
		Memory:        d.memory,
	}
}

func (d *Dialer) startSession(first *directConn, cluster config.Cluster, hello tunnel.Hello, resume Resume) sessionLine {
	options := d.SessionOptions(cluster.Relay, hello, cluster.Name)
	hello.Join = true
	j := joiner{dialer: d, cluster: cluster, address: first.address, hello: hello}
	line := sessionLine{Conn: session.Client(first.path(), j.join, options)}
	if resume == ResumeOutages {
		line.outlasts = options.ResumeTimeout
	}
	return line
}

func (c *directConn) path() session.Path { return session.Path{Conn: c.Conn, Socket: c.socket} }

type sessionLine struct {
	*session.Conn
	outlasts time.Duration
}

func (l sessionLine) Outlasts() time.Duration { return l.outlasts }

func (l sessionLine) unsent() int { return l.Unsent() }

// Cut gives a remedy to the errors of a socket, which have none.
func (l sessionLine) Cut() error {
	cause := l.Conn.Cut()
	if cause == nil || fault.Remedy(cause) != "" {
		return cause
	}
	return fault.With(cause, "Check the network path to the relay.")
}

// A joiner opens the further connections of one session.
type joiner struct {
	dialer  *Dialer
	cluster config.Cluster
	address string
	hello   tunnel.Hello
}

// join takes the session for lost if its relay stays away while another of the cluster's relays answers.
// The link then carries on through that one, and does not wait for the resume timeout.
func (j joiner) join(ctx context.Context) (session.Path, error) {
	path, err := j.joinAt(ctx, j.address)
	answers := func(other string) bool {
		if other == j.address {
			return false
		}
		joined, err := j.joinAt(ctx, other)
		path = joined // two addresses may lead to one relay
		return err == nil || errors.Is(err, session.ErrUnknown)
	}
	if err == nil || errors.Is(err, session.ErrUnknown) || !slices.ContainsFunc(j.cluster.Relay.Addresses, answers) {
		return path, err
	}
	if path.Conn == nil {
		// The line may have healed between the two dials.
		if path, err = j.joinAt(ctx, j.address); err != nil {
			return path, session.ErrUnknown
		}
	}
	return path, nil
}

func (j joiner) joinAt(ctx context.Context, address string) (session.Path, error) {
	for range joinTries {
		conn, _, err := j.dialer.askRelay(ctx, j.cluster, address, tunnel.Request{}, &j.hello)
		if err == nil {
			return conn.path(), nil
		}
		if refusal, ok := errors.AsType[*tunnel.Refusal](err); !ok || refusal.Reason != tunnel.UnknownSession {
			return session.Path{}, err
		}
	}
	return session.Path{}, session.ErrUnknown
}
