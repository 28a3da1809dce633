package tcp

import "syscall"

func setSocketOption(socket uintptr, option, value int) error {
	return syscall.SetsockoptInt(syscall.Handle(socket), syscall.SOL_SOCKET, option, value)
}
