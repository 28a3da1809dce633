package test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// The keys of two frames of the stream protocol.
const publishFrame, deliverFrame = 0x02, 0x08

// swallowFrames stands before a stream listener and leaves out some frames, while heartbeats go on.
// Hello is a connection's first frame, which has its name.
func swallowFrames(t *testing.T, listener string, swallow func(hello []byte, key uint16) bool) (address string) {
	server, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	read := func(from net.Conn) ([]byte, error) {
		frame := make([]byte, 4)
		if _, err := io.ReadFull(from, frame); err != nil {
			return nil, err
		}
		frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
		_, err := io.ReadFull(from, frame[4:])
		return frame, err
	}
	pass := func(to, from net.Conn, hello []byte) {
		defer to.Close()
		for frame, err := read(from); err == nil; frame, err = read(from) {
			if !swallow(hello, binary.BigEndian.Uint16(frame[4:])) {
				_, _ = to.Write(frame) // the other direction notices a failure
			}
		}
	}
	go func() {
		for client, err := server.Accept(); err == nil; client, err = server.Accept() {
			hello, _ := read(client)
			if broker, err := net.Dial("tcp", listener); err == nil {
				_, _ = broker.Write(hello)
				go pass(broker, client, hello)
				go pass(client, broker, hello)
			}
		}
	}()
	return server.Addr().String()
}

func TestStreamMirrorThatGetsNoConfirmsIsStalled(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	var healed atomic.Bool
	deaf := swallowFrames(t, s.us.Node.Stream, func(_ []byte, key uint16) bool { return key == publishFrame && !healed.Load() })
	s.usAccess = streamAccess(s.us.URI(), s.us.StreamURIAt(deaf)) + ", heartbeat: 1s"
	s.atEU.Send(ledger, "audit", 10, 0)
	car := sidecar.Start(t, s.mirror("", "", "stall_timeout: 5s"))
	car.WaitState("audit", "stalled")
	healed.Store(true)
	s.wantCopied(t, car, ledger)
}

func TestStreamLinkRecoversFromAChunkThatNeverCame(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	var armed atomic.Bool
	lossy := swallowFrames(t, s.eu.Node.Stream, func(hello []byte, key uint16) bool {
		return key == deliverFrame && bytes.Contains(hello, []byte("audit position")) && armed.CompareAndSwap(true, false)
	})
	s.euAccess = streamAccess(s.eu.URI(), s.eu.StreamURIAt(lossy))
	car := sidecar.Start(t, s.mirror("", "", "stall_timeout: 2s"))
	car.WaitRunning()
	// A destination that is ahead of the position makes the link look for the source's end.
	s.line.Silence(wan.Back)
	s.atEU.Send(ledger, "audit", 10, 0)
	s.wantExactly(t, "audit", ledger)
	car.Kill()
	s.line.Heal()
	armed.Store(true)
	s.atEU.Send(ledger, "audit", 10, 0)
	car.Restart()
	car.WaitLog("check the last message")
	s.wantExactly(t, "audit", ledger)
}
