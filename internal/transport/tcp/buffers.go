package tcp

import (
	"errors"
	"syscall"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// Buffers returns the Control function of a dialer or listener that sizes its sockets' buffers. That
// must happen before the connect, which fixes the window scale. A size of zero leaves the kernel's
// tuning on.
func Buffers(tcp config.TCP) func(network, address string, c syscall.RawConn) error {
	return func(_, _ string, c syscall.RawConn) error {
		var send, receive error
		err := c.Control(func(socket uintptr) {
			if tcp.SendBuffer > 0 {
				send = setSocketOption(socket, syscall.SO_SNDBUF, tcp.SendBuffer)
			}
			if tcp.ReceiveBuffer > 0 {
				receive = setSocketOption(socket, syscall.SO_RCVBUF, tcp.ReceiveBuffer)
			}
		})
		return errors.Join(err, send, receive)
	}
}
