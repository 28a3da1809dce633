package tcp

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wanbridge/wanbridge/internal/lab"
)

const (
	beatSize = 8
	patience = 30 * time.Second
)

// dozing returns a socket that has been quiet for long, and its peer. It looks for heartbeats once in a period.
func dozing(t *testing.T, period, deadline time.Duration) (*Dozer, net.Conn) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	lab.Must(t, err)
	far, err := listener.Accept()
	lab.Must(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	d := &Dozer{Socket: Socket{near}}
	d.Expect(beatSize, period)
	d.activeAt = time.Time{}
	if lab.Must(t, d.SetReadDeadline(time.Now().Add(deadline))); !d.awaitsBeats() {
		t.Fatal("the socket does not doze")
	}
	return d, far
}

func send(t *testing.T, conn net.Conn, bytes int) {
	t.Helper()
	_, err := conn.Write(make([]byte, bytes))
	lab.Must(t, err)
}

// waitingRead starts a read of so many bytes, and gives it time to wait in the kernel.
func waitingRead(conn net.Conn, bytes int) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := io.ReadFull(conn, make([]byte, bytes))
		done <- err
	}()
	time.Sleep(200 * time.Millisecond)
	return done
}

func result(t *testing.T, read <-chan error) error {
	t.Helper()
	select {
	case err := <-read:
		return err
	case <-time.After(patience):
		t.Fatal("the read still waits")
		return nil
	}
}

func TestDozeEndsAtOnceForAnythingButHeartbeats(t *testing.T) {
	for name, c := range map[string]struct {
		bytes  int
		happen func(t *testing.T, d *Dozer, far net.Conn)
		want   error
	}{
		"the shortest frame": {12, func(t *testing.T, _ *Dozer, far net.Conn) { send(t, far, 12) }, nil},
		"a frame with a short tail": {21, func(t *testing.T, _ *Dozer, far net.Conn) {
			send(t, far, 20)
			time.Sleep(100 * time.Millisecond)
			send(t, far, 1)
		}, nil},
		"a short reply": {12, func(t *testing.T, d *Dozer, far net.Conn) { send(t, d, 12); send(t, far, 12) }, nil},
		"a hang-up":     {1, func(t *testing.T, _ *Dozer, far net.Conn) { lab.Must(t, far.Close()) }, io.EOF},
	} {
		t.Run(name, func(t *testing.T) {
			d, far := dozing(t, time.Hour, 2*time.Hour)
			read := waitingRead(d, c.bytes)
			c.happen(t, d, far)
			if err := result(t, read); !errors.Is(err, c.want) {
				t.Errorf("the read ended with %v, want %v", err, c.want)
			}
		})
	}
}

func TestKernelHoldsHeartbeatsBackWhileOnlyTheyPass(t *testing.T) {
	d, far := dozing(t, time.Hour, 2*time.Hour)
	send(t, d, beatSize)
	send(t, far, beatSize)
	raw, err := d.Conn.(*net.TCPConn).SyscallConn()
	lab.Must(t, err)
	lab.Must(t, raw.Control(func(fd uintptr) {
		if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 200); ready > 0 {
			t.Errorf("heartbeats would wake the process (%v)", err)
		}
	}))
}

func TestHeartbeatThatLayUnreadDoesNotPutOffTheDeadline(t *testing.T) {
	const period, silence = time.Second, 3 * time.Second
	d, far := dozing(t, period, patience)
	read := waitingRead(d, beatSize)
	send(t, far, beatSize)
	sent := time.Now()
	lab.Must(t, result(t, read))
	lab.Must(t, d.SetReadDeadline(time.Now().Add(silence)))
	if late := d.deadline.Sub(sent.Add(silence)); late > time.Since(sent)/2+100*time.Millisecond {
		t.Errorf("the deadline is %v late, and the heartbeat was read after %v", late, time.Since(sent))
	}
	if _, err := d.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) || time.Now().Before(d.deadline) {
		t.Errorf("%v before the deadline, the read ended with %v", time.Until(d.deadline), err)
	}
}

func TestOnlyTheNextDeadlineIsBroughtForward(t *testing.T) {
	d, _ := dozing(t, time.Hour, 2*time.Hour)
	d.late = time.Minute
	want := time.Now().Add(time.Second)
	lab.Must(t, d.SetReadDeadline(want))
	if lab.Must(t, d.SetReadDeadline(want)); !d.deadline.Equal(want) {
		t.Errorf("the deadline is %v early", want.Sub(d.deadline))
	}
}

func TestHeartbeatIsReadAfterTheProcessHasSleptPastTheDeadline(t *testing.T) {
	d, far := dozing(t, 100*time.Millisecond, time.Second)
	send(t, far, beatSize)
	time.Sleep(time.Until(d.deadline))
	_, err := d.Read(make([]byte, beatSize))
	lab.Must(t, err)
	if _, err = d.Read(make([]byte, beatSize)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("with nothing to read, the read ended with %v", err)
	}
}

func TestFlowThatMayGatherIsReadWholeAndThenLeavesTheSocketAwake(t *testing.T) {
	d, far := dozing(t, time.Hour, 2*time.Hour)
	d.Gather(true)
	send(t, d, 100)
	if d.heldBack != gatherBytes {
		t.Errorf("the kernel holds back %d bytes", d.heldBack)
	}
	send(t, far, 100)
	read := waitingRead(d, 101)
	lab.Eventually(t, "the looks to end", func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.heldBack == 0
	})
	send(t, far, 1)
	lab.Must(t, result(t, read))
}
