package lab

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
)

// Frame is an AMQP 0-9-1 frame, whole.
type Frame []byte

const frameHeader = 7 // type, channel and size

// IsConfirm reports whether the frame is a basic.ack.
func (f Frame) IsConfirm() bool { return f.isMethod(60, 80) }

// IsDelivery reports whether the frame is a basic.deliver, or a message's header or body.
func (f Frame) IsDelivery() bool { return f.isMethod(60, 60) || f[0] == 2 || f[0] == 3 }

func (f Frame) isMethod(class, method uint16) bool {
	return f[0] == 1 && binary.BigEndian.Uint16(f[frameHeader:]) == class && binary.BigEndian.Uint16(f[frameHeader+2:]) == method
}

// Meddler stands before a broker, and gives it faults that a real one cannot be asked to have.
type Meddler struct {
	Address string

	t  T
	mu sync.Mutex
	// A connection points to the editor of its time, so that a fault can outlast its cause.
	editor      *func(Frame) bool
	certificate *tls.Certificate
}

// NewMeddler relays connections to an AMQP address, unchanged at first, until t ends.
func NewMeddler(t T, target string) *Meddler {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	m := &Meddler{Address: listener.Addr().String(), t: t}
	m.SpareNew()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go m.relay(client, target)
		}
	}()
	return m
}

// Edit shows edit each frame from the broker, on open and new connections. It may change the frame
// in place, or drop it by returning false.
func (m *Meddler) Edit(edit func(Frame) (keep bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	*m.editor = edit
}

// SpareNew leaves new connections alone. Those that are open keep their fault.
func (m *Meddler) SpareNew() {
	m.mu.Lock()
	defer m.mu.Unlock()
	keep := func(Frame) bool { return true }
	m.editor = &keep
}

// ServeTLS makes new connections use TLS with this certificate.
func (m *Meddler) ServeTLS(files KeyPair) {
	m.t.Helper()
	certificate, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	Must(m.t, err)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.certificate = &certificate
}

func (m *Meddler) relay(client net.Conn, target string) {
	m.mu.Lock()
	editor := m.editor
	if m.certificate != nil {
		client = tls.Server(client, &tls.Config{Certificates: []tls.Certificate{*m.certificate}})
	}
	m.mu.Unlock()
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	for frames := bufio.NewReader(server); err == nil; {
		var frame Frame
		if frame, err = readFrame(frames); err != nil {
			return
		}
		m.mu.Lock()
		keep := (*editor)(frame)
		m.mu.Unlock()
		if keep {
			_, err = client.Write(frame)
		}
	}
}

func readFrame(r io.Reader) (Frame, error) {
	header := make([]byte, frameHeader)
	if _, err := io.ReadFull(r, header); err != nil {
		return nil, err
	}
	rest := make([]byte, binary.BigEndian.Uint32(header[3:])+1) // with the end marker
	_, err := io.ReadFull(r, rest)
	return slices.Concat(header, rest), err
}
