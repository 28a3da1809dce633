package amqp091

import "encoding/binary"

// The parts of AMQP 0-9-1's framing that the socket reads or rewrites.
const (
	frameMethod    = 1
	frameHeader    = 2
	frameBody      = 3
	frameHeartbeat = 8
	frameEnd       = 0xCE
	framePrefix    = 7 // type, channel, size
	frameOverhead  = framePrefix + 1

	bodySizeAt   = framePrefix + 4 // in a header frame, after class and weight
	flagsAt      = bodySizeAt + 8
	propertiesAt = flagsAt + 2

	flagContentType     = 0x8000
	flagContentEncoding = 0x4000
	flagHeaders         = 0x2000
	flagDeliveryMode    = 0x1000
	flagPriority        = 0x0800
)

// frameLength is the whole length of the frame that starts with a prefix.
func frameLength(prefix []byte) int { return frameOverhead + int(binary.BigEndian.Uint32(prefix[3:])) }

// setFrameLength corrects the size in a frame's prefix after the frame was cut.
func setFrameLength(frame []byte, length int) {
	binary.BigEndian.PutUint32(frame[3:], uint32(length-frameOverhead))
}

// findTable locates the header table, with its length, in a header frame. It is empty if there is none.
func findTable(frame []byte) (from, to int, ok bool) {
	flags, end := binary.BigEndian.Uint16(frame[flagsAt:]), len(frame)-1
	from = propertiesAt
	for _, flag := range []uint16{flagContentType, flagContentEncoding} {
		if flags&flag != 0 && from < end {
			from += 1 + int(frame[from])
		}
	}
	to = from
	if flags&flagHeaders != 0 {
		if to += 4; to <= end {
			to += int(binary.BigEndian.Uint32(frame[from:]))
		}
	}
	return from, to, to <= end
}

// findPriority locates the priority in a header frame.
func findPriority(frame []byte) (at int, ok bool) {
	_, at, ok = findTable(frame)
	flags := binary.BigEndian.Uint16(frame[flagsAt:])
	if flags&flagDeliveryMode != 0 {
		at++
	}
	return at, ok && flags&flagPriority != 0 && at < len(frame)-1
}
