package session

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab/seed"
	"github.com/wanbridge/wanbridge/internal/transport/tcp"
)

const (
	heartbeat     = 3 * time.Second
	resumeTimeout = time.Minute
)

var errCut = errors.New("the line is cut")

// A line joins the two ends of a session in a synctest bubble. Each write takes a random time, so
// connections overtake each other.
type line struct {
	client, server *Conn
	memory, paths  *Budget

	mu      sync.Mutex
	chance  *rand.Rand
	refusal error // what a join meets
	wires   []*wire
}

// A wire is one connection. A silent one discards what it is given.
type wire struct {
	ends   [2]net.Conn
	silent bool
}

func newLine(t *testing.T, memory int) *line {
	l := &line{memory: NewBudget(memory), paths: NewBudget(64), chance: rand.New(seed.Noise(1))}
	options := Options{Heartbeat: heartbeat, ResumeTimeout: resumeTimeout, MaxPaths: 16, Memory: l.memory, Paths: l.paths}
	near, far := l.connect()
	l.server = Server(far, options)
	go l.server.Serve()
	go l.server.Carry(far)
	l.client = Client(near, l.join, options)
	t.Cleanup(func() {
		_, _ = l.client.Close(), l.server.Close()
		l.cut(errCut)
		time.Sleep(2 * closeTimeout)
		synctest.Wait()
		if l.memory.Used() != 0 || l.paths.Used() != 0 {
			t.Errorf("a closed session holds %d bytes and %d connections of the budgets", l.memory.Used(), l.paths.Used())
		}
	})
	return l
}

func (l *line) join(context.Context) (Path, error) {
	l.mu.Lock()
	refusal := l.refusal
	l.mu.Unlock()
	if refusal != nil {
		return Path{}, refusal
	}
	near, far := l.connect()
	go l.server.Carry(far)
	return near, nil
}

func (l *line) connect() (near, far Path) {
	a, b := net.Pipe()
	c, d := net.Pipe()
	w := &wire{ends: [2]net.Conn{b, c}}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wires = append(l.wires, w)
	go l.pass(w, b, c)
	go l.pass(w, c, b)
	return Path{a, tcp.Socket{Conn: a}}, Path{d, tcp.Socket{Conn: d}}
}

func (l *line) pass(w *wire, from, to net.Conn) {
	for chunk := make([]byte, 3000); ; {
		n, err := from.Read(chunk)
		l.mu.Lock()
		silent, delay := w.silent, time.Duration(l.chance.IntN(4000))*time.Microsecond
		l.mu.Unlock()
		time.Sleep(delay)
		if !silent && err == nil {
			_, err = to.Write(chunk[:n])
		}
		if err != nil {
			if _ = from.Close(); !silent {
				_ = to.Close()
			}
			return
		}
	}
}

// cut resets every connection, and has joins fail with refusal until it is called with nil.
func (l *line) cut(refusal error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range l.wires {
		w.reset()
	}
	l.wires, l.refusal = nil, refusal
}

func (w *wire) reset() { _, _ = w.ends[0].Close(), w.ends[1].Close() }

// strike applies a fault to one of the latest connections.
func (l *line) strike(which int, fault func(*wire)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.wires) > 0 {
		fault(l.wires[max(len(l.wires)-1-which, 0)])
	}
}

// stripe has an end want several connections, as loss would.
func stripe(c *Conn, paths int) {
	c.change(func() { c.stripes.want = paths })
	c.wake.Send()
}

// send writes size bytes of noise in pieces of many sizes, and returns them and a wait for what the other end has read.
func send(from, to *Conn, size int) (sent []byte, received func() ([]byte, error)) {
	sent = make([]byte, size)
	_, _ = seed.Noise(2).Read(sent)
	go func() {
		sizes := rand.New(seed.Noise(3))
		for rest := sent; len(rest) > 0; {
			n, err := from.Write(rest[:min(len(rest), 1+sizes.IntN(1<<sizes.IntN(17)))])
			if err != nil {
				return
			}
			rest = rest[n:]
		}
		from.CloseWrite()
	}()
	var got []byte
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		got, err = io.ReadAll(to)
	}()
	return sent, func() ([]byte, error) {
		<-done
		return got, err
	}
}
