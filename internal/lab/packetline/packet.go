package packetline

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// Offsets in an IPv4 header that has no options, and in the TCP header behind it.
const (
	protocolAt    = 9
	ipChecksumAt  = 10
	sourceAt      = 12
	destinationAt = 16
	tcpAt         = 20
	tcpChecksumAt = tcpAt + 16
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// turn readdresses a packet to far so that it comes from there: to loopback if the dialler sent it,
// and otherwise to the dialler. It reports false for anything but TCP over IPv4.
func (l *Line) turn(p []byte) (direction wan.Direction, ok bool) {
	if len(p) < tcpChecksumAt+2 || p[0] != 0x45 || p[protocolAt] != unix.IPPROTO_TCP {
		return 0, false
	}
	direction, to := wan.Back, l.near
	if netip.AddrFrom4([4]byte(p[sourceAt:])) == l.near {
		direction, to = wan.Out, loopback
	}
	addresses := p[sourceAt:tcpAt]
	before := sum(addresses)
	copy(p[sourceAt:], l.far.AsSlice())
	copy(p[destinationAt:], to.AsSlice())
	// Both checksums cover the addresses. RFC 1624 gives the update.
	for _, at := range []int{ipChecksumAt, tcpChecksumAt} {
		updated := fold(uint32(^binary.BigEndian.Uint16(p[at:])) + uint32(^before) + uint32(sum(addresses)))
		binary.BigEndian.PutUint16(p[at:], ^updated)
	}
	return direction, true
}

func sum(words []byte) uint16 {
	var total uint32
	for i := 0; i < len(words); i += 2 {
		total += uint32(binary.BigEndian.Uint16(words[i:]))
	}
	return fold(total)
}

func fold(total uint32) uint16 {
	for total > 0xffff {
		total = total&0xffff + total>>16
	}
	return uint16(total)
}
