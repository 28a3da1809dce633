package amqp091

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/wanbridge/wanbridge/internal/memory"
)

const (
	// frameGrowth is far more than a broker adds to the headers of a message that it accepted.
	frameGrowth = 1 << 20
	// heavyHeaders is the size from which headers count as payload, since they then take time on the line.
	heavyHeaders = 4 << 10
	// deliverStart covers a basic.deliver up to its redelivered flag: the method, the consumer's tag and the delivery's.
	deliverStart = 4 + 256 + 8 + 1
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
	repeated   bool   // the broker has delivered that message before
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
		start, err := f.in.Peek(min(size, framePrefix+deliverStart))
		if err != nil {
			return err
		}
		if method := start[framePrefix:]; bytes.HasPrefix(method, basicDeliver) {
			f.delivering, f.discarding = !bytes.HasPrefix(method, markerDeliver), false
			f.repeated = isRedelivery(method)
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
	var decoded int
	if limit > 0 && size > limit {
		info.Undecodable = fmt.Errorf("its headers take %d bytes, and the connection's frames hold %d", size, limit)
	} else if len(table) > 0 {
		decoded, info.Undecodable = checkTable(table)
	}
	if info.Undecodable != nil {
		info.RawHeaders, decoded = slices.Clone(table), memory.Allocation(len(table))
	}
	info.Cost = memory.PerMessage + bodyHeap(info.Size, limit) + decoded + memory.Allocation(size-len(table))
	if len(table) >= heavyHeaders {
		info.Size += len(table)
	}

	f.discarding = !f.limiter.admit(info, arrival{f.repeated, table}, f.socket.life.Done())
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

// bodyHeap is what the client library allocates for a body. It grows one that spans frames by a quarter at a time.
func bodyHeap(size, frameSize int) int {
	if size > frameSize {
		size += size / 4
	}
	return memory.Allocation(size)
}

// isRedelivery reads the redelivered flag of a basic.deliver.
func isRedelivery(method []byte) bool {
	at := len(basicDeliver)
	if at < len(method) {
		at += 1 + int(method[at]) + 8
	}
	return at < len(method) && method[at]&1 != 0
}
