// Package tcp sets the options of the sidecar's sockets, and reads what the kernel knows of their line.
// Congestion control, dozing and the figures need Linux: elsewhere the first two do nothing, and the figures are zero.
package tcp

import (
	"net"
	"syscall"
	"time"
)

// Socket is a TCP connection, beneath any TLS. The options and figures of a closed one are ignored and zero.
type Socket struct {
	net.Conn
}

// DiscardOnClose is for a peer that has gone silent. A kernel goes on sending for a closed socket, so once
// the path healed, messages would arrive that the link has since sent again, or rejected as expired.
func (s Socket) DiscardOnClose() {
	if conn, ok := s.Conn.(*net.TCPConn); ok {
		_ = conn.SetLinger(0)
	}
}

// KeepAlive has the kernel find a dead host within about two intervals, while the socket is idle.
func (s Socket) KeepAlive(interval time.Duration) {
	if conn, ok := s.Conn.(*net.TCPConn); ok {
		_ = conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: interval, Interval: interval / 2, Count: 3})
	}
}

// Reset closes the socket, and discards what it has not sent.
func (s Socket) Reset() {
	s.DiscardOnClose()
	_ = s.Close()
}

func (s Socket) control(use func(fd int)) {
	if conn, ok := s.Conn.(syscall.Conn); ok {
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { use(int(fd)) })
		}
	}
}
