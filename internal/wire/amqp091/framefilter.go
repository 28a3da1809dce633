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

const (
	// frameGrowth is far more than a broker adds to the headers of a message that it accepted.
	frameGrowth = 1 << 20
	// heavyHeaders is the size from which headers count as payload, so that they cannot defeat the bound.
	heavyHeaders = 4 << 10
)

var (
	basicDeliver  = []byte{0, 60, 0, 60}
	markerDeliver = slices.Concat(basicDeliver, []byte{byte(len(markerTag))}, []byte(markerTag))
	errBadFrame   = errors.New("malformed frame from the broker")
)

// frameFilter reads frames ahead of the client library. It holds each delivery back until the limiter has
// room for it, and takes out headers that the library would close the connection over.
type frameFilter struct {
	in      *bufio.Reader
	socket  *socket
	limiter *InflightLimiter

	frame      []byte // the last header frame
	unread     []byte // the part of it that the library has yet to read
	pass       int    // bytes to hand over unseen
	delivering bool   // the next header frame is a delivery's
	discarding bool   // body frames are being discarded
}

func (f *frameFilter) Read(p []byte) (int, error) {
	for f.pass == 0 && len(f.unread) == 0 {
		if err := f.next(); err != nil {
			f.socket.fail(err)
			return 0, err
		}
	}
	if len(f.unread) > 0 {
		n := copy(p, f.unread)
		f.unread = f.unread[n:]
		return n, nil
	}
	n, err := f.in.Read(p[:min(len(p), f.pass)])
	f.pass -= n
	return n, err
}

// next decides what becomes of the next frame.
func (f *frameFilter) next() error {
	prefix, err := f.in.Peek(framePrefix)
	if err != nil {
		return err
	}
	kind, size := prefix[0], frameLength(prefix)
	switch {
	case kind == frameMethod:
		start, err := f.in.Peek(min(size, framePrefix+len(markerDeliver)))
		if err != nil {
			return err
		}
		if method := start[framePrefix:]; bytes.HasPrefix(method, basicDeliver) {
			f.delivering, f.discarding = !bytes.Equal(method, markerDeliver), false
		}
	case kind == frameHeader && f.delivering:
		f.delivering = false
		return f.header(size)
	case kind == frameBody && f.discarding:
		_, err := f.in.Discard(size)
		return err
	}
	f.pass = size
	return nil
}

// header reads a delivery's header frame, and leaves what the library may see of it in unread.
func (f *frameFilter) header(size int) error {
	limit := int(f.socket.frameSize.Load())
	if size <= propertiesAt || limit > 0 && size > limit+frameGrowth {
		return errBadFrame
	}
	f.frame = slices.Grow(f.frame[:0], size)[:size]
	if _, err := io.ReadFull(f.in, f.frame); err != nil {
		return err
	}
	from, to, ok := findTable(f.frame)
	if !ok {
		return errBadFrame
	}
	table := f.frame[from:to]

	info := DeliveryInfo{Size: int(binary.BigEndian.Uint64(f.frame[bodySizeAt:]))}
	if at, ok := findPriority(f.frame); ok {
		info.ZeroPriority = f.frame[at] == 0
	}
	if len(table) >= heavyHeaders {
		info.Size += len(table)
	}
	if limit > 0 && size > limit {
		info.Undecodable = fmt.Errorf("its headers take %d bytes, and the connection's frames hold %d", size, limit)
	} else if len(table) > 0 {
		info.Undecodable = checkTable(table)
	}
	if info.Undecodable != nil {
		info.RawHeaders = slices.Clone(table)
	}

	f.discarding = !f.limiter.admit(info, f.socket.life.Done())
	if f.discarding {
		binary.BigEndian.PutUint64(f.frame[bodySizeAt:], 0)
	}
	if f.discarding || info.Undecodable != nil {
		f.frame = slices.Delete(f.frame, from, to)
		f.frame[flagsAt] &^= flagHeaders >> 8
		setFrameLength(f.frame, len(f.frame))
	}
	f.unread = f.frame
	return f.socket.cause()
}
