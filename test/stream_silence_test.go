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

// The keys of some frames of the stream protocol.
const publishFrame, deliverFrame, metadataAnswer, openAnswer = 0x02, 0x08, 0x800f, 0x8015

// frameEdit returns a frame, without its size, as it is to be passed on; or nil. Hello is the
// connection's first frame, which has its name.
type frameEdit func(hello []byte, key uint16, frame []byte) []byte

func swallowFrames(t *testing.T, listener string, swallow func(hello []byte, key uint16) bool) (address string) {
	return editFrames(t, listener, func(hello []byte, key uint16, frame []byte) []byte {
		if swallow(hello, key) {
			return nil
		}
		return frame
	})
}

// editFrames stands before a stream listener, and makes it behave as a broker that the lab lacks.
func editFrames(t *testing.T, listener string, edit frameEdit) (address string) {
	server, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	read := func(from net.Conn) ([]byte, error) {
		var size uint32
		if err := binary.Read(from, binary.BigEndian, &size); err != nil {
			return nil, err
		}
		frame := make([]byte, size)
		_, err := io.ReadFull(from, frame)
		return frame, err
	}
	write := func(to net.Conn, frame []byte) {
		if frame != nil { // the other direction notices a failure
			_, _ = to.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
		}
	}
	pass := func(to, from net.Conn, hello []byte) {
		defer to.Close()
		for frame, err := read(from); err == nil; frame, err = read(from) {
			write(to, edit(hello, binary.BigEndian.Uint16(frame), frame))
		}
	}
	go func() {
		for client, err := server.Accept(); err == nil; client, err = server.Accept() {
			hello, _ := read(client)
			if broker, err := net.Dial("tcp", listener); err == nil {
				write(broker, hello)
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

func TestStreamLinkUsesANodeThatTheTopologyDoesNotName(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]frameEdit{
		"the leader is in maintenance": func(_ []byte, key uint16, frame []byte) []byte {
			if key != metadataAnswer {
				return frame
			}
			// It ends in the leader and no replicas, and is to end in no leader and that node as a replica.
			return append(frame[:len(frame)-6], 0xff, 0xff, 0, 0, 0, 1, 0, 0)
		},
		"it has another name over TLS": func(_ []byte, key uint16, frame []byte) []byte {
			if key != openAnswer {
				return frame
			}
			return bytes.Replace(frame, []byte("advertised_host"), []byte("advertised_none"), 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ledger := newStreamSites(t), lab.NewLedger()
			s.atUS.Create("audit")
			s.euAccess = streamAccess(s.eu.URI(), s.eu.StreamURIAt(editFrames(t, s.eu.Node.Stream, edit)))
			s.usAccess = streamAccess(s.us.URI(), s.us.StreamURIAt(editFrames(t, s.us.Node.Stream, edit)))
			s.atEU.Send(ledger, "audit", 10, 0)
			s.wantCopied(t, sidecar.Start(t, s.mirror("", "", "")), ledger)
		})
	}
}
