package wan_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/seed"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// connect returns both ends of a new connection across the line.
func connect(t *testing.T, line *wan.Line) (client, server net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Must(t, err)
	defer listener.Close()
	client, err = net.Dial("tcp", line.Route(listener.Addr().String()))
	lab.Must(t, err)
	server, err = listener.Accept()
	lab.Must(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

// A busy machine can only make the line slower, so these are lower bounds on time.
func TestLineIsNoFasterThanItsShape(t *testing.T) {
	const size, rtt = 100_000, 200 * time.Millisecond
	for name, c := range map[string]struct {
		shape wan.Shape
		least time.Duration
	}{
		"delay":          {wan.Shape{RTT: rtt}, rtt / 2},
		"shared":         {wan.Shape{RTT: rtt, Bandwidth: 8 * wan.Mbit}, rtt/2 + 200*time.Millisecond},
		"per connection": {wan.Shape{PerConnection: 4 * wan.Mbit}, 180 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			line, sent := wan.New(t, c.shape), make([]byte, size)
			_, _ = seed.Noise(0).Read(sent)
			var clients, servers [2]net.Conn
			for i := range clients {
				clients[i], servers[i] = connect(t, line)
			}
			began := time.Now()
			for _, client := range clients {
				go func() {
					_, _ = client.Write(sent)
					_ = client.Close()
				}()
			}
			for _, server := range servers {
				if got, err := io.ReadAll(server); err != nil || !bytes.Equal(got, sent) {
					t.Errorf("%d bytes arrived, and then %v", len(got), err)
				}
			}
			if took := time.Since(began); took < c.least || line.Bytes(wan.Out) != 2*size {
				t.Errorf("%d bytes took %v, want %d in at least %v", line.Bytes(wan.Out), took, 2*size, c.least)
			}
		})
	}
}

func TestSilenceHoldsOneDirectionAndPushesBack(t *testing.T) {
	line := wan.New(t, wan.Shape{Bandwidth: 100 * wan.Mbit})
	client, server := connect(t, line)
	line.Silence(wan.Out)

	lab.Must(t, client.SetWriteDeadline(time.Now().Add(time.Second)))
	written, err := client.Write(make([]byte, 64<<20))
	if !errors.Is(err, os.ErrDeadlineExceeded) || line.Bytes(wan.Out) > 0 {
		t.Fatalf("a silent line took %d bytes (%v) and delivered %d", written, err, line.Bytes(wan.Out))
	}
	_, err = server.Write([]byte{1})
	lab.Must(t, err)
	_, err = client.Read(make([]byte, 1))
	lab.Must(t, err)

	line.Heal()
	_, err = io.CopyN(io.Discard, server, int64(written))
	lab.Must(t, err)
}

func TestResetReachesBothEnds(t *testing.T) {
	line := wan.New(t, wan.Shape{})
	client, server := connect(t, line)
	line.Reset()
	for _, end := range []net.Conn{client, server} {
		if _, err := end.Read(make([]byte, 1)); err == nil {
			t.Error("a read succeeded after a reset")
		}
	}
	lab.Eventually(t, "the line to forget the connection", func() bool { return line.Connections() == 0 })
}
