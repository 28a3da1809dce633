package relay

import (
	"net"

	"github.com/wanbridge/wanbridge/internal/transport/session"
	"github.com/wanbridge/wanbridge/internal/transport/tcp"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// peer is a connection from another site.
type peer struct {
	socket tcp.Socket

	// Once the peer is admitted:
	tls     net.Conn
	name    string // from its certificate
	request tunnel.Request
	hello   *tunnel.Hello // nil if it asks for no session
}

func (p *peer) close() { _ = p.socket.Close() }

// decline gives an admitted peer the reason. The others have had TLS's alert, if anything.
func (p *peer) decline(refused *refusal) {
	if p.tls != nil {
		_ = tunnel.Reply(p.tls, refused.Error())
	}
}

func (p *peer) path() session.Path { return session.Path{Conn: p.tls, Socket: p.socket} }

// A line carries the frames of one tunnel: a single connection, or a session.
type line interface {
	net.Conn
	// CloseWrite tells the peer that nothing more will come.
	CloseWrite()
}

// singleLine is the line of a peer that asks for no session.
type singleLine struct {
	net.Conn
	socket tcp.Socket
}

func (l singleLine) CloseWrite() {
	if conn, ok := l.socket.Conn.(*net.TCPConn); ok {
		_ = conn.CloseWrite()
	}
}

// Close skips TLS's close_notify, which would wait for a peer that is not reading.
func (l singleLine) Close() error { return l.socket.Close() }
