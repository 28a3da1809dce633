//go:build unix

package tcp

import "syscall"

func setSocketOption(socket uintptr, option, value int) error {
	return syscall.SetsockoptInt(int(socket), syscall.SOL_SOCKET, option, value)
}
