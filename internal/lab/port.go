package lab

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// Ports come from below the ephemeral range, so that no outgoing connection takes the port of a
// node while it restarts.
const firstPort, lastPort = 10000, 32000

// reservations keeps a UDP socket open for each TCP port handed out. That tells every lab on the
// machine that the port is taken, before and between the times when something listens on it.
var reservations struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreeAddress returns a loopback host:port that is the caller's until this process ends.
func FreeAddress() string {
	var err error
	for range 100 {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(lastPort-firstPort))
		if err = reserve(address); err == nil {
			return address
		}
	}
	panic(fmt.Errorf("no free port on loopback: %w", err))
}

func reserve(address string) error {
	socket, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		_ = socket.Close()
		return err
	}
	reservations.Lock()
	defer reservations.Unlock()
	reservations.sockets = append(reservations.sockets, socket)
	return listener.Close()
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}
