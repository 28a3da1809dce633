package amqp091

import "encoding/binary"

// The parts of AMQP 0-9-1's framing that the socket reads or writes.
const (
	frameMethod    = 1
	frameHeader    = 2
	frameBody      = 3
	frameHeartbeat = 8
	frameEnd       = 0xCE
	framePrefix    = 7 // type, channel, size
	frameOverhead  = framePrefix + 1
)

// method is a class and a method in it, as they start a method frame.
type method uint32

const (
	channelClose    method = 20<<16 | 40
	basicPublish    method = 60<<16 | 40
	basicReturn     method = 60<<16 | 50
	basicDeliver    method = 60<<16 | 60
	basicAck        method = 60<<16 | 80
	basicNack       method = 60<<16 | 120
	confirmSelectOK method = 85<<16 | 11
)

// frameLength is the whole length of the frame that starts with a prefix.
func frameLength(prefix []byte) int { return frameOverhead + int(binary.BigEndian.Uint32(prefix[3:])) }

// setFrameLength corrects the size in a frame's prefix.
func setFrameLength(frame []byte, length int) {
	binary.BigEndian.PutUint32(frame[3:], uint32(length-frameOverhead))
}

func appendPrefix(b []byte, kind byte, channel uint16, size int) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(append(b, kind), channel), uint32(size))
}

// endFrame closes the frame whose prefix is at start.
func endFrame(b []byte, start int) []byte {
	b = append(b, frameEnd)
	setFrameLength(b[start:], len(b)-start)
	return b
}

func appendShort(b []byte, text string) []byte { return append(append(b, byte(len(text))), text...) }

// fields reads a frame's payload from the front. Past its end, every field is empty.
type fields struct {
	rest  []byte
	short bool // a field went past the end
}

func (f *fields) take(n uint64) (field []byte) {
	if n > uint64(len(f.rest)) {
		f.rest, f.short = nil, true
		return nil
	}
	field, f.rest = f.rest[:n], f.rest[n:]
	return field
}

func (f *fields) number(bytes uint64) (n uint64) {
	for _, b := range f.take(bytes) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (f *fields) shortString() []byte { return f.take(f.number(1)) }

// table returns an encoded table, with its length.
func (f *fields) table() []byte {
	length := *f
	return f.take(4 + length.number(4))
}
