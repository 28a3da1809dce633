package relay

import (
	"context"
	"errors"
	"sync"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/session"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// maxExtraPaths bounds the connections that all sessions have beyond their first. Peers share them evenly.
const maxExtraPaths = 1024

// sessionKey includes the peer's name, so that a token is of no use to another site.
type sessionKey struct {
	peer  string
	token [16]byte
}

// sessionTable has the sessions that a peer can join.
type sessionTable struct {
	mu   sync.Mutex
	open map[sessionKey]*session.Conn
}

func (t *sessionTable) add(key sessionKey, conn *session.Conn) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[key] != nil {
		return false
	}
	t.open[key] = conn
	return true
}

func (t *sessionTable) remove(key sessionKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.open, key)
}

func (t *sessionTable) find(key sessionKey) *session.Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open[key]
}

// pipeSession starts a session on a peer's connection, and pipes it until it ends.
func (s *Server) pipeSession(ctx context.Context, p *peer, relay config.Relay, pipe pipe) *refusal {
	options := s.dialer.SessionOptions(relay, *p.hello, p.name)
	options.Paths = s.extraPaths
	conn, key := session.Server(p.path(), options), sessionKey{p.name, p.hello.Token}
	if !s.sessions.add(key, conn) {
		return &refusal{reasonVersion, errors.New("the session exists already")}
	}
	defer s.sessions.remove(key)
	if err := tunnel.Reply(p.tls, ""); err != nil {
		_ = conn.Close()
		return &refusal{reasonHandshake, err}
	}

	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { conn.Carry(p.path()) })
	running.Go(conn.Serve)
	running.Go(func() {
		// A peer that has given the session up must have nothing more delivered, even to a broker that is slow to read.
		<-conn.Done()
		_ = pipe.broker.Close()
	})
	pipe.writeTimeout += options.ResumeTimeout
	s.recordCorruption(p, pipe.run(ctx, conn))
	return nil
}

// joinSession gives a peer's connection to its session. An unknown session is routine behind a load
// balancer, so it is not counted as a refusal.
func (s *Server) joinSession(p *peer) {
	conn := s.sessions.find(sessionKey{p.name, p.hello.Token})
	if conn == nil {
		_ = tunnel.Reply(p.tls, tunnel.UnknownSession)
	} else if tunnel.Reply(p.tls, "") == nil {
		conn.Carry(p.path())
	}
}
