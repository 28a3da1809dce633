// Package packetline is a wide-area line that carries packets, and so shows what real TCP makes of
// delay, a queue and loss. It is a TUN device in a network namespace of the process's own, which needs
// root and iproute2.
package packetline

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const (
	mtu = 1500
	// maxOnLine bounds the packets in one direction: 300 ms of 2.6 Gbit/s.
	maxOnLine = 1 << 16
)

// Shape is how a line carries packets, in each direction.
type Shape struct {
	RTT       time.Duration
	Bandwidth int64         // bits a second, IP headers included
	Buffer    time.Duration // the queue before the bottleneck, past which packets are dropped
	Loss      float64       // the share of packets that are dropped at random
	OnlyCubic bool          // as on a host that allows no other congestion control; otherwise Reno is the default, and any is allowed
}

// Line leads to every port of loopback.
type Line struct {
	t         lab.T
	shape     Shape
	device    *os.File
	near, far netip.Addr // whoever dials is at near, and dials far
	carried   [2]atomic.Int64
}

var lines atomic.Int32

// New returns a line that lasts until t ends. The process must have been through Isolate.
func New(t lab.T, shape Shape) *Line {
	t.Helper()
	lab.Must(t, Available())
	n := lines.Add(1)
	l := &Line{t: t, shape: shape}
	l.near = netip.AddrFrom4([4]byte{10, byte(n >> 8), byte(n), 1})
	l.far = l.near.Next()
	l.open(fmt.Sprint("line", n))

	var running sync.WaitGroup
	var onLine [2]chan packet
	for _, direction := range wan.Both {
		onLine[direction] = make(chan packet, maxOnLine)
		running.Go(func() { l.deliver(direction, onLine[direction]) })
	}
	running.Go(func() { l.admit(onLine, rand.New(rand.NewPCG(uint64(n), 0))) })
	t.Cleanup(func() {
		_ = l.device.Close()
		running.Wait()
	})
	return l
}

func (l *Line) open(name string) {
	var err error
	l.device, err = openTUN(name)
	lab.Must(l.t, err)
	lab.Must(l.t, sysctl("net/ipv4/conf/"+name+"/route_localnet", "1"))
	lab.Must(l.t, ip("address", "add", l.near.String(), "dev", name))
	lab.Must(l.t, ip("link", "set", name, "up", "mtu", fmt.Sprint(mtu), "txqueuelen", "10000"))
	route := []string{"route", "add", l.far.String(), "dev", name}
	if l.shape.OnlyCubic {
		route = append(route, "congctl", "lock", "cubic")
	}
	lab.Must(l.t, ip(route...))
}

// Route returns the address that leads to a loopback address across the line.
func (l *Line) Route(target string) string {
	_, port, err := net.SplitHostPort(target)
	lab.Must(l.t, err)
	return net.JoinHostPort(l.far.String(), port)
}

// Bytes returns how much the line has delivered in one direction, IP headers and repeated packets included.
func (l *Line) Bytes(direction wan.Direction) int64 { return l.carried[direction].Load() }

type packet struct {
	bytes []byte
	due   time.Time
}

// admit drops each packet that the kernel sends, or gives it its time of arrival.
func (l *Line) admit(onLine [2]chan packet, chance *rand.Rand) {
	defer close(onLine[wan.Out])
	defer close(onLine[wan.Back])
	var idleAt [2]time.Time // when the bottleneck will have sent its queue
	for {
		bytes := make([]byte, mtu)
		n, err := l.device.Read(bytes)
		if err != nil {
			return
		}
		direction, ok := l.turn(bytes[:n])
		now := time.Now()
		if !ok || idleAt[direction].Sub(now) > l.shape.Buffer {
			continue
		}
		if idleAt[direction].Before(now) {
			idleAt[direction] = now
		}
		idleAt[direction] = idleAt[direction].Add(time.Duration(n) * 8 * time.Second / time.Duration(l.shape.Bandwidth))
		if chance.Float64() >= l.shape.Loss {
			onLine[direction] <- packet{bytes[:n], idleAt[direction].Add(l.shape.RTT / 2)}
		}
	}
}

func (l *Line) deliver(direction wan.Direction, onLine <-chan packet) {
	for p := range onLine {
		time.Sleep(time.Until(p.due))
		if _, err := l.device.Write(p.bytes); err == nil {
			l.carried[direction].Add(int64(len(p.bytes)))
		}
	}
}
