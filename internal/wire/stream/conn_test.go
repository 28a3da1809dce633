package stream

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/internal/transport/tcp"
)

// peer returns a socket whose other end says these bytes once it is spoken to, and then nothing.
func peer(t *testing.T, says []byte) Socket {
	near, far := net.Pipe()
	go func() {
		_, _ = far.Read(make([]byte, 1))
		go func() { _, _ = far.Write(says) }()
		_, _ = io.Copy(io.Discard, far)
	}()
	t.Cleanup(func() { _ = far.Close() })
	return uncounted{near}
}

type uncounted struct{ net.Conn }

func (uncounted) Stats() tcp.Stats { return tcp.Stats{} }
func (uncounted) Sent() int64      { return 0 }

func TestOpenFailsOnAPeerThatIsNoBroker(t *testing.T) {
	for name, c := range map[string]struct {
		says []byte
		want error
	}{
		"a web server":  {[]byte("HTTP/1.1 400 Bad Request\r\n"), ErrProtocol},
		"an empty size": {make([]byte, 8), ErrProtocol},
		"a huge chunk":  {frame{}.u32(1 << 31).u16(uint16(cmdDeliver)).u16(1), ErrChunkTooLarge},
		"a refusal":     {newFrame(cmdPeerProperties | response).u32(1).u16(uint16(ErrAccess)).sized(), ErrAccess},
		"a cut answer":  {newFrame(cmdPeerProperties | response).u32(1).u16(uint16(codeOK)).u32(1 << 30).sized(), errMalformed},
	} {
		if _, err := Open(t.Context(), peer(t, c.says), Options{MaxChunk: 1 << 20}); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestOpenGivesUpOnSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		_, err := Open(t.Context(), peer(t, nil), Options{})
		if err == nil || !strings.Contains(err.Error(), "nothing was heard") || time.Since(began) != handshakeTimeout {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}

func TestPublisherKeepsFramesWithinTheBrokersLimit(t *testing.T) {
	const limit = 200
	p := Publisher{conn: &Conn{Broker: Broker{MaxFrame: limit}}, filters: true}
	for id := range uint64(50) {
		if err := p.Add(id, []string{"", "", "north"}[id/4%3], make([]byte, 3*id)); err != nil {
			t.Fatal(err)
		}
	}
	if p.Add(50, "", make([]byte, limit)) == nil {
		t.Error("a message that fits no frame was accepted")
	}
	id := uint64(0)
	for all := (decoder{rest: p.frames}); len(all.rest) > 0; {
		f := decoder{rest: all.take(all.u32())}
		size, _, version, _ := len(f.rest)+4, f.u16(), f.u16(), f.u8()
		for range f.each {
			if f.u64() != id || (version == 2) != (id/4%3 == 2) || version == 2 && f.text() != "north" || len(f.take(f.u32())) != int(3*id) {
				t.Fatalf("message %d is garbled", id)
			}
			id++
		}
		if size > limit || len(f.rest) > 0 {
			t.Fatalf("a frame has %d bytes, %d of them unaccounted for", size, len(f.rest))
		}
	}
	if id != 50 {
		t.Errorf("%d messages were framed", id)
	}
}

// A frame is only ever taken for a confirm if all of it is there.
func FuzzDispatch(f *testing.F) {
	f.Add(uint16(cmdPublishConfirm), []byte(frame{soleID}.u32(2).u64(1).u64(2)))
	f.Add(uint16(cmdDeliver), append([]byte{soleID}, encodeChunk(1, 1, simple("a"))...))
	for _, key := range []command{cmdPublishError, cmdMetadataUpdate, cmdClose, cmdCredit | response, cmdTune, cmdStats | response} {
		f.Add(uint16(key), []byte(frame{}.u32(1).text("a")))
	}
	f.Fuzz(func(t *testing.T, key uint16, body []byte) {
		confirmed := false
		c := Conn{tuned: make(chan *decoder, 1), onChunk: func(Chunk) {}, onConfirm: func(uint64) { confirmed = true }}
		if err := c.dispatch(command(key), &decoder{rest: body}); confirmed && (err != nil || command(key) != cmdPublishConfirm) {
			t.Errorf("frame %#x was taken for a confirm: %v", key, err)
		}
	})
}
