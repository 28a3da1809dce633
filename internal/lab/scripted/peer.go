package scripted

import (
	"bufio"
	"io"
	"net"
	"testing"
	"time"
)

// heartbeatPeriod is within the shortest heartbeat that a client can ask for, a second.
const heartbeatPeriod = 400 * time.Millisecond

// peer is a client's socket. What is sent to it waits in memory, so a client that does not read holds up no other.
type peer struct {
	socket     net.Conn
	in         *bufio.Reader
	user, name string

	out       []byte
	wake      chan struct{}
	heartbeat []byte // nil until the handshake is over
	leaving   bool   // hang up once out has been written
}

func (b *Broker) listen(t testing.TB, serve func(*peer)) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	b.workers.Go(func() {
		for {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			p := &peer{socket: socket, in: bufio.NewReader(socket), wake: make(chan struct{}, 1)}
			b.locked(func() { b.peers[p], p.leaving = true, b.stopped })
			b.workers.Go(func() { b.write(p) })
			b.workers.Go(func() {
				serve(p)
				b.locked(p.hangUp)
			})
		}
	})
	return listener
}

func (b *Broker) write(p *peer) {
	defer b.locked(func() { delete(b.peers, p) })
	defer func() { _ = p.socket.Close() }()
	for leaving := false; !leaving; {
		select {
		case <-p.wake:
		case <-time.After(heartbeatPeriod):
			b.locked(func() { p.send(p.heartbeat) })
		}
		var out []byte
		b.locked(func() { out, p.out, leaving = p.out, nil, p.leaving })
		if _, err := p.socket.Write(out); err != nil {
			return
		}
	}
}

func (p *peer) send(data []byte) {
	if !p.leaving {
		p.out = append(p.out, data...)
	}
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *peer) hangUp() {
	p.leaving = true
	p.send(nil)
}

// read returns the next n bytes, or nil if the connection ends first.
func (p *peer) read(n int) *decoder {
	data := make([]byte, n)
	if _, err := io.ReadFull(p.in, data); err != nil {
		return nil
	}
	return &decoder{data}
}
