package amqp091

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// The parts of AMQP 0-9-1's framing that the screen needs.
const (
	frameMethod   = 1
	frameHeader   = 2
	frameBody     = 3
	framePrefix   = 7 // type, channel, size
	frameOverhead = framePrefix + 1

	bodySizeAt   = framePrefix + 4 // in a header frame, after class and weight
	flagsAt      = bodySizeAt + 8
	propertiesAt = flagsAt + 2

	flagContentType     = 0x8000
	flagContentEncoding = 0x4000
	flagHeaders         = 0x2000
)

const (
	// frameGrowth is far more than a broker adds to the headers of a message that it accepted.
	frameGrowth = 1 << 20
	// heavyHeaders is the size from which headers count as payload, so that they cannot defeat the bound.
	heavyHeaders = 4 << 10
)

var (
	basicDeliver     = []byte{0, 60, 0, 60}
	bystanderDeliver = slices.Concat(basicDeliver, []byte{byte(len(bystanderTag))}, []byte(bystanderTag))
	errBadFrame      = errors.New("malformed frame from the broker")
)

// screen reads frames ahead of the client library. It holds each delivery back until the intake has
// room for it, and takes out headers that the library would close the connection over.
type screen struct {
	in     *bufio.Reader
	socket *socket
	intake *Intake

	frame      []byte // the last header frame
	unread     []byte // the part of it that the library has yet to read
	pass       int    // bytes to hand over unseen
	delivering bool   // the next header frame is a delivery's
	shedding   bool   // body frames are being discarded
}

func (s *screen) Read(p []byte) (int, error) {
	for s.pass == 0 && len(s.unread) == 0 {
		if err := s.next(); err != nil {
			s.socket.fail(err)
			return 0, err
		}
	}
	if len(s.unread) > 0 {
		n := copy(p, s.unread)
		s.unread = s.unread[n:]
		return n, nil
	}
	n, err := s.in.Read(p[:min(len(p), s.pass)])
	s.pass -= n
	return n, err
}

// next decides what becomes of the next frame.
func (s *screen) next() error {
	prefix, err := s.in.Peek(framePrefix)
	if err != nil {
		return err
	}
	kind, size := prefix[0], int(binary.BigEndian.Uint32(prefix[3:]))+frameOverhead
	switch {
	case kind == frameMethod:
		start, err := s.in.Peek(min(size, framePrefix+len(bystanderDeliver)))
		if err != nil {
			return err
		}
		if method := start[framePrefix:]; bytes.HasPrefix(method, basicDeliver) {
			s.delivering, s.shedding = !bytes.Equal(method, bystanderDeliver), false
		}
	case kind == frameHeader && s.delivering:
		s.delivering = false
		return s.header(size)
	case kind == frameBody && s.shedding:
		_, err := s.in.Discard(size)
		return err
	}
	s.pass = size
	return nil
}

// header reads a delivery's header frame, and leaves what the library may see of it in unread.
func (s *screen) header(size int) error {
	limit := int(s.socket.frameSize.Load())
	if size <= propertiesAt || limit > 0 && size > limit+frameGrowth {
		return errBadFrame
	}
	s.frame = slices.Grow(s.frame[:0], size)[:size]
	if _, err := io.ReadFull(s.in, s.frame); err != nil {
		return err
	}
	from, to, ok := findTable(s.frame)
	if !ok {
		return errBadFrame
	}
	table := s.frame[from:to]

	label := Label{Size: int(binary.BigEndian.Uint64(s.frame[bodySizeAt:]))}
	if at, ok := findPriority(s.frame); ok {
		label.ZeroPriority = s.frame[at] == 0
	}
	if len(table) >= heavyHeaders {
		label.Size += len(table)
	}
	if limit > 0 && size > limit {
		label.Undecodable = fmt.Errorf("its headers take %d bytes, and the connection's frames hold %d", size, limit)
	} else if len(table) > 0 {
		label.Undecodable = checkTable(table)
	}
	if label.Undecodable != nil {
		label.RawHeaders = slices.Clone(table)
	}

	s.shedding = !s.intake.admit(label, s.socket.failed)
	if s.shedding {
		binary.BigEndian.PutUint64(s.frame[bodySizeAt:], 0)
	}
	if s.shedding || label.Undecodable != nil {
		s.frame = slices.Delete(s.frame, from, to)
		s.frame[flagsAt] &^= flagHeaders >> 8
		binary.BigEndian.PutUint32(s.frame[3:], uint32(len(s.frame)-frameOverhead))
	}
	s.unread = s.frame
	return s.socket.cause()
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
