package tcp

import (
	"time"

	"golang.org/x/sys/unix"
)

// setCongestion is for a connected socket: a route's own choice overrides one made before the connect.
func (s Socket) setCongestion(name string) (err error) {
	s.control(func(fd int) { err = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, name) })
	return err
}

// LimitUnsent makes a write wait until the kernel has fewer than so many bytes left to send.
func (s Socket) LimitUnsent(bytes int) {
	s.control(func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes) })
}

// Unsent returns the bytes that the peer's kernel has not acknowledged.
func (s Socket) Unsent() (bytes int) {
	s.control(func(fd int) {
		queued, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
		bytes = int(queued)
	})
	return bytes
}

// Stats reads TCP_INFO.
func (s Socket) Stats() (stats Stats) {
	s.control(func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil {
			return
		}
		congestion, _ := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION)
		buffer, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
		stats = Stats{
			Sent: int64(info.Bytes_sent), Resent: int64(info.Bytes_retrans), Waiting: int(info.Notsent_bytes),
			PeerLimited: time.Duration(info.Rwnd_limited) * time.Microsecond,
			// The kernel's bookkeeping takes up to half of the buffer.
			BufferFull: 2*(int64(info.Bytes_sent-info.Bytes_retrans)-int64(info.Bytes_acked)) >= int64(buffer),
			RTT:        time.Duration(info.Rtt) * time.Microsecond,
			MinRTT:     time.Duration(info.Min_rtt) * time.Microsecond,
			Congestion: congestion, Connections: 1,
			Packets: int64(info.Data_segs_in), OutOfOrder: int64(info.Rcv_ooopack),
		}
	})
	return stats
}

// wakeFrom has a read wait until so many bytes have arrived, and reports whether the kernel does that.
func (s Socket) wakeFrom(bytes int) (done bool) {
	s.control(func(fd int) { done = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, bytes) == nil })
	return done
}

// silence returns the time since bytes last arrived.
func (s Socket) silence() (d time.Duration) {
	s.control(func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			d = time.Duration(info.Last_data_recv) * time.Millisecond
		}
	})
	return d
}
