package tunnel

import (
	"encoding/binary"
	"errors"
)

// A frame is a kind, the size of its payload, the size of that payload once decompressed, and the
// payload. Sizes have 16 bits, big-endian.
const (
	kindPlain      = 0 // the payload as it is
	kindCompressed = 1 // the next blocks of this direction's zstd stream
	kindReset      = 2 // the zstd stream is over, and the next compressed frame starts another

	headerSize = 5

	// Chunk is the most that goes into one frame. A reader sees nothing of a compressed frame until it has
	// all of it, so this much must cross a slow line well within a heartbeat.
	Chunk = 32 << 10

	window    = 128 << 10 // of the zstd stream: about a hundred typical messages to find matches in
	maxWindow = 1 << 20   // that a peer may ask the decompressor to hold
)

// ErrCorrupt is the error of a Read from a peer that breaks the protocol.
var ErrCorrupt = errors.New("malformed relay frame")

type header [headerSize]byte

func headerOf(kind byte, size, plainSize int) (h header) {
	h[0] = kind
	binary.BigEndian.PutUint16(h[1:], uint16(size))
	binary.BigEndian.PutUint16(h[3:], uint16(plainSize))
	return h
}

func (h *header) kind() byte     { return h[0] }
func (h *header) size() int      { return int(binary.BigEndian.Uint16(h[1:])) }
func (h *header) plainSize() int { return int(binary.BigEndian.Uint16(h[3:])) }
