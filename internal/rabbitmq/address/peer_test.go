package address

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// testPatience is spent only by a test that fails.
const testPatience = 30 * time.Second

const (
	null, no, zero = "\x40", "\x42", "\x43"

	frameOpen, frameBegin, frameAttach, frameFlow = 0x10, 0x11, 0x12, 0x13
	frameTransfer, frameDisposition, frameDetach  = 0x14, 0x15, 0x16
	frameMechanisms, frameLogin, frameOutcome     = 0x40, 0x41, 0x44
)

// peer is both the broker and the engine of a source. The test's goroutine speaks for the broker, frame by frame.
type peer struct {
	t        *testing.T
	listener net.Listener
	source   *Source
	share    *memory.Share

	conn       net.Conn
	feed       *feed
	sent       byte
	deliveries chan engine.Delivery
	stops      chan struct{}
	ended      chan error
}

func newPeer(t *testing.T) *peer {
	t.Helper()
	t.Parallel()
	p := &peer{t: t, share: memory.Alone(1 << 20), deliveries: make(chan engine.Delivery, 100), stops: make(chan struct{}, 1)}
	var err error
	p.listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	p.must(err)
	t.Cleanup(func() { _ = p.listener.Close() })
	cfg, err := config.Parse("links.yaml", fmt.Appendf(nil, `clusters: {eu: {uri: "amqp://u:p@127.0.0.1:1"}, bus: {protocol: amqp10, uri: "amqp://%s", heartbeat: 30s}}
links: [{name: l, from: {cluster: bus, address: a}, to: {cluster: eu, queue: in}}]`, p.listener.Addr()), config.Options{})
	p.must(err)
	p.source = NewUnleased(cfg.Links[0], amqp091.Network{Dialer: dial.New(nil)}, engine.DiscardLog())
	return p
}

func (p *peer) Memory() *memory.Share     { return p.share }
func (p *peer) Deliver(d engine.Delivery) { p.deliveries <- d }
func (p *peer) Stopped()                  { p.stops <- struct{}{} }
func (p *peer) Revoked(error)             {}

func (p *peer) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func await[T any](p *peer, events chan T) (event T) {
	p.t.Helper()
	select {
	case event = <-events:
	case <-time.After(testPatience):
		p.t.Fatalf("no %T came", event)
	}
	return event
}

// run opens a feed from a queue with a delivery limit, and runs it.
func (p *peer) run(maxDeliveries int) {
	ctx, cancel := context.WithCancel(context.Background())
	opened, ended := make(chan *feed, 1), make(chan error, 1)
	go func() {
		f, err := p.source.Open(ctx)
		if err == nil {
			f.(*feed).maxDeliveries = maxDeliveries
			opened <- f.(*feed)
			err = f.Run(ctx, p)
		}
		ended <- err
	}()
	conn, err := p.listener.Accept()
	p.must(err)
	p.t.Cleanup(func() { _ = conn.Close(); cancel() })
	p.must(conn.SetDeadline(time.Now().Add(testPatience)))
	p.conn, p.ended, p.sent = conn, ended, 0

	p.write(p.read(8))
	p.frame(composite(frameMechanisms, "\xa3\x09ANONYMOUS"))
	p.expect(frameLogin)
	p.frame(composite(frameOutcome, "\x50\x00"))
	p.write(p.read(8))
	p.expect(frameOpen)
	p.frame(composite(frameOpen, "\xa1\x01b"))
	p.expect(frameBegin)
	p.frame(composite(frameBegin, "\x60\x00\x00", zero, "\x52\xff", "\x52\xff"))
	fields := p.expect(frameAttach)
	name := fields[:2+fields[1]]
	p.frame(composite(frameAttach, name, zero, no, "\x50\x00", null, composite(0x28, "\xa1\x01a"), null, null, null, zero))
	p.feed = await(p, opened)
}

func composite(descriptor byte, fields ...string) string {
	members := strings.Join(fields, "")
	return string([]byte{0, 0x53, descriptor, 0xc0, byte(len(members) + 1), byte(len(fields))}) + members
}

func (p *peer) read(n int) string {
	b := make([]byte, n)
	_, err := io.ReadFull(p.conn, b)
	p.must(err)
	return string(b)
}

func (p *peer) write(s string) {
	_, err := io.WriteString(p.conn, s)
	p.must(err)
}

func (p *peer) frame(body string) {
	kind := body[2] / frameMechanisms // 1 for SASL
	p.write(string(append(binary.BigEndian.AppendUint32(nil, uint32(8+len(body))), 2, kind, 0, 0)) + body)
}

// expect skips to a frame, and returns its encoded fields.
func (p *peer) expect(performative byte) string {
	const fieldsAt = 16 // after the rest of the frame's header, the descriptor, and the head of a long list
	for {
		size := binary.BigEndian.Uint32([]byte(p.read(4)))
		if rest := p.read(int(size) - 4); len(rest) > fieldsAt && rest[6] == performative {
			return rest[fieldsAt:]
		}
	}
}

// credit returns the link credit in the next flow.
func (p *peer) credit() (credit int) {
	fields := p.expect(frameFlow)
	for range 7 {
		width := map[byte]int{0x52: 1, 0x70: 4}[fields[0]]
		credit = 0
		for _, b := range []byte(fields[1 : 1+width]) {
			credit = credit<<8 | int(b)
		}
		fields = fields[1+width:]
	}
	return credit
}

// send transfers a message whose header counts no delivery.
func (p *peer) send() {
	p.frame(composite(frameTransfer, zero, string([]byte{0x52, p.sent}), string([]byte{0xa0, 1, p.sent}), zero) + "\x00\x53\x75\xa0\x00")
	p.sent++
}
