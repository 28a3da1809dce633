package session

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/wanbridge/wanbridge/internal/transport/tcp"
)

func TestBytesArriveOnceAndInOrderThroughAnyFaults(t *testing.T) {
	type fault struct {
		After       time.Duration
		Kind, Which int
	}
	rapid.Check(t, func(r *rapid.T) {
		memory := rapid.SampledFrom([]int{0, 100 << 10, 64 << 20}).Draw(r, "memory")
		faults := rapid.SliceOfN(rapid.Custom(func(r *rapid.T) fault {
			return fault{
				time.Duration(rapid.IntRange(0, 60).Draw(r, "after")) * time.Millisecond,
				rapid.IntRange(0, 4).Draw(r, "kind"), rapid.IntRange(0, 3).Draw(r, "which"),
			}
		}), 0, 8).Draw(r, "faults")
		var intact bool
		synctest.Test(t, func(t *testing.T) {
			l := newLine(t, memory)
			up, receivedUp := send(l.client, l.server, 300<<10)
			down, receivedDown := send(l.server, l.client, 300<<10)
			for _, f := range faults {
				time.Sleep(f.After)
				switch f.Kind {
				case 0:
					l.strike(f.Which, (*wire).reset)
				case 1:
					l.strike(f.Which, func(w *wire) { w.silent = true })
				case 2:
					l.cut(errCut)
					time.Sleep(time.Duration(f.Which) * 4 * time.Second)
					l.cut(nil)
				case 3:
					stripe(l.client, 1+2*f.Which)
				case 4:
					stripe(l.server, 1+2*f.Which)
				}
			}
			gotUp, errUp := receivedUp()
			gotDown, errDown := receivedDown()
			intact = errUp == nil && errDown == nil && bytes.Equal(gotUp, up) && bytes.Equal(gotDown, down)
		})
		if !intact {
			r.Fatal("what was read is not what was written")
		}
	})
}

func TestSessionOutlivesACutUntilItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLine(t, 0)
		l.cut(errCut)
		sent, received := send(l.client, l.server, 200<<10)
		time.Sleep(resumeTimeout - 5*time.Second)
		if !errors.Is(l.client.Cut(), errCut) {
			t.Errorf("during the cut, its cause is %v", l.client.Cut())
		}
		l.cut(nil)
		if got, err := received(); err != nil || !bytes.Equal(got, sent) || l.client.Cut() != nil {
			t.Fatalf("%d of %d bytes arrived: %v", len(got), len(sent), err)
		}

		l.cut(errCut)
		began := time.Now()
		_, err := l.client.Read(make([]byte, 1))
		if took := time.Since(began); !errors.Is(err, errCut) || took > resumeTimeout+time.Second || took < resumeTimeout-heartbeat {
			t.Errorf("the session ended after %v: %v", took, err)
		}
		<-l.server.Done()
	})
}

func TestSessionThatTimesOutDropsWhatWasNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLine(t, 0)
		_, _ = l.server.Write([]byte("a delivery"))
		time.Sleep(time.Second)
		l.cut(io.EOF) // as from a load balancer that has no relay behind it
		<-l.client.Done()
		if n, err := l.client.Read(make([]byte, 1)); n > 0 || err == nil {
			t.Errorf("read %d bytes after the end: %v", n, err)
		}
	})
}

func TestIdleSessionStaysUpAndFindsASilentConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLine(t, 0)
		time.Sleep(time.Hour)
		l.strike(0, func(w *wire) { w.silent = true })
		if len(l.wires) != 1 {
			t.Errorf("an idle session took %d connections", len(l.wires))
		}
		began := time.Now()
		_, received := send(l.client, l.server, 10)
		if got, _ := received(); len(got) != 10 || time.Since(began) > 2*heartbeat+2*time.Second {
			t.Errorf("%d bytes arrived after %v", len(got), time.Since(began))
		}
	})
}

func TestSessionEndsAtOnceIfTheRelayHasForgottenIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := newLine(t, 0), time.Now()
		l.cut(ErrUnknown)
		if _, err := l.client.Read(make([]byte, 1)); !errors.Is(err, ErrUnknown) || time.Since(began) > time.Second {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}

func TestCloseDiscardsWhatHasNotCrossed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLine(t, 0)
		l.cut(errCut)
		_, received := send(l.client, l.server, 1000)
		time.Sleep(time.Second)
		_ = l.client.Close()
		l.cut(nil)
		if got, _ := received(); len(got) > 0 {
			t.Errorf("%d bytes arrived after the close", len(got))
		}
	})
}

func TestPeerHearsOfACloseAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := newLine(t, 0), time.Now()
		_ = l.client.Close()
		if _, err := l.server.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || time.Since(began) >= closeTimeout {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}

func TestReaderThatStopsHoldsUpTheWriterAndKeepsItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLine(t, 1<<20)
		_ = l.client.SetWriteDeadline(time.Now().Add(10 * time.Minute))
		n, err := l.client.Write(make([]byte, 8<<20))
		if !errors.Is(err, os.ErrDeadlineExceeded) || n > 1<<20 || len(l.wires) != 1 {
			t.Errorf("wrote %d bytes on %d connections: %v", n, len(l.wires), err)
		}
	})
}

func TestWindowGrowsForABacklogAndIsGivenBackWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLine(t, 64<<20)
		_, received := send(l.client, l.server, 1<<20)
		if _, err := received(); err != nil || l.memory.Used() == 0 {
			t.Errorf("the windows took %d bytes of the budget: %v", l.memory.Used(), err)
		}
		time.Sleep(3 * windowLife)
		if l.memory.Used() != 0 {
			t.Errorf("an idle session holds %d bytes of the budget", l.memory.Used())
		}
	})
}

func TestServerAllowsOnlyTheConnectionsThatItsBudgetHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLine(t, 0)
		other := share{budget: l.paths, peer: "other"}
		other.resize(60, 0)
		defer other.resize(0, 0)
		stripe(l.client, 16)
		time.Sleep(time.Minute)
		if got := l.client.Stats().Connections; got != 5 {
			t.Errorf("the session has %d connections, want its first and the 4 that were left", got)
		}
		stripe(l.client, 1)
		time.Sleep(time.Minute)
		if got := l.client.Stats().Connections; got != 1 {
			t.Errorf("the session keeps %d connections that it does not want", got)
		}
	})
}

func TestBudgetIsSharedByPeerAndThenBySession(t *testing.T) {
	budget := NewBudget(1200)
	shares := []*share{{budget: budget, peer: "a"}, {budget: budget, peer: "a"}, {budget: budget, peer: "a"}, {budget: budget, peer: "b"}}
	var got [4]int
	for range 3 {
		for i, s := range shares {
			if got[i] = s.resize(5000, 0); budget.Used() > 1200 {
				t.Fatalf("%d of 1200 are given out", budget.Used())
			}
		}
	}
	if got != [4]int{200, 200, 200, 600} {
		t.Errorf("the shares are %v", got)
	}
}

// FuzzPeer gives a server any bytes. It must not panic, nor hold more than its window and one segment.
func FuzzPeer(f *testing.F) {
	flood := appendAck(nil, ack{serial: 1, want: 1 << 60, paths: 1 << 60, window: 1 << 63, read: 1 << 63})
	for number := range uint64(3000) {
		flood = appendData(flood, 2*number+1, []byte("x"))
	}
	f.Add(flood)
	f.Add(appendAck(appendData(nil, 0, []byte("hello")), ack{serial: 1, received: 7}))
	f.Add(append(appendData(nil, 1<<63, []byte("far")), kindData, 0, 0xff, 0xff, 0xff, 0x7f))
	f.Add([]byte{kindClose})
	f.Fuzz(func(t *testing.T, input []byte) {
		const memory = 32 << 10
		conn, _ := net.Pipe()
		p := &path{Path: Path{conn, tcp.Socket{Conn: conn}}}
		c := Server(p.Path, Options{MaxPaths: 4, Memory: NewBudget(memory), Paths: NewBudget(4)})
		c.sender.write(make([]byte, 3*maxPayload))
		for in := bufio.NewReader(bytes.NewReader(input)); ; {
			c.frames(p)
			frame, err := readFrame(in)
			if err != nil {
				return
			}
			_ = c.receive(p, frame) // a peer may carry on over another connection
			if held := c.receiver.held; held > minWindow+memory+maxPayload+overhead || len(c.receiver.early)*overhead > held {
				t.Fatalf("the server holds %d bytes in %d segments", held, len(c.receiver.early))
			}
		}
	})
}
