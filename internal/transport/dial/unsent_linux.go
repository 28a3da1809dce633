package dial

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// unsent asks the kernel. A closed socket has nothing to send.
func (c *directConn) unsent() (bytes int) {
	if raw, err := c.socket.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(socket uintptr) {
			queued, _ := unix.IoctlGetUint32(int(socket), unix.SIOCOUTQ)
			bytes = int(queued)
		})
	}
	return bytes
}
