package amqp091

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"

	"github.com/wanbridge/wanbridge/internal/wake"
)

// The client library sends heartbeats on a ticker for each connection, and each tick wakes the process: that is most
// of what idle links would cost. So the library is given no interval, which makes it take the broker's long one.
// The socket puts the real interval in connection.tune-ok, and sends heartbeats at moments that all connections share.

var (
	heartbeatFrame = []byte{frameHeartbeat, 0, 0, 0, 0, 0, 0, frameEnd}
	// tuneOK starts that method's frame. The channel and frame limits follow, and then the interval in seconds.
	tuneOK = []byte{frameMethod, 0, 0, 0, 0, 0, 12, 0, 10, 0, 31}
)

const (
	protocolHeaderLength = 8
	tuneOKHeartbeatAt    = framePrefix + 10
	tuneOKLength         = frameOverhead + 12
)

// heartbeats is a socket's state for sending them. The socket's writeMu guards it.
type heartbeats struct {
	wanted time.Duration // the cluster's interval; 0 keeps the broker's, and leaves the heartbeats to the library
	period time.Duration // of silence before a heartbeat; 0 until the interval is agreed
	sentAt time.Time     // of any bytes
	frames frameCursor
}

// note follows what the library writes, and returns what to send in its place.
func (h *heartbeats) note(p []byte) (send []byte, tuned bool) {
	tuned = h.wanted > 0 && h.period == 0 && h.frames.between() && len(p) == tuneOKLength && bytes.HasPrefix(p, tuneOK)
	if tuned {
		p = bytes.Clone(p)
		seconds := uint16(min(max(h.wanted/time.Second, 1), math.MaxUint16)) //nolint:gosec // within range
		if brokers := binary.BigEndian.Uint16(p[tuneOKHeartbeatAt:]); brokers > 0 {
			seconds = min(seconds, brokers)
		}
		binary.BigEndian.PutUint16(p[tuneOKHeartbeatAt:], seconds)
		// A broker waits for two intervals at the least, so a heartbeat may be over one interval late.
		// It sends its own twice in each.
		h.period = time.Duration(seconds) * time.Second * 5 / 6
	}
	h.frames.advance(p)
	h.sentAt = time.Now()
	return p, tuned
}

func (h *heartbeats) due() time.Time { return wake.Align(h.sentAt.Add(h.period)) }

// beat sends a heartbeat if one is due, and runs again when the next may be, until the socket fails.
func (s *socket) beat() {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	h := &s.heartbeats
	if s.cause() != nil {
		return
	}
	if !time.Now().Before(h.due()) {
		if h.frames.between() { // otherwise the rest of a frame is about to follow
			s.write(heartbeatFrame)
		}
		h.sentAt = time.Now()
	}
	time.AfterFunc(time.Until(h.due()), s.beat)
}

// frameCursor follows the frames in a stream of bytes that may be cut anywhere.
type frameCursor struct {
	left   int // bytes of the present frame, after its prefix
	prefix [framePrefix]byte
	have   int // bytes of the next frame's prefix
}

func (c *frameCursor) between() bool { return c.left == 0 && c.have == 0 }

func (c *frameCursor) advance(p []byte) {
	for len(p) > c.left {
		p = p[c.left:]
		n := copy(c.prefix[c.have:], p)
		if p, c.left, c.have = p[n:], 0, c.have+n; c.have == framePrefix {
			c.left, c.have = frameLength(c.prefix[:])-framePrefix, 0
		}
	}
	c.left -= len(p)
}
