package session

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// A frame is a kind and then unsigned varints. A data frame ends in its payload.
const (
	kindData  = 'd' // the segment's number, the payload's size, the payload
	kindAck   = 'a' // the fields of an ack, in order
	kindClose = 'c' // nothing: the session is over
)

// maxPayload is the most that a segment holds. A lost packet holds up the whole of its segment, and a
// few packets are about what one connection can send in a burst on a line that loses them.
const maxPayload = 4 << 10

// ErrCorrupt ends a session whose peer breaks the protocol.
var ErrCorrupt = errors.New("malformed session frame")

// An ack is one end's whole state, so a lost ack is made good by any later one. It also serves as a ping.
type ack struct {
	serial   uint64 // orders the acks, which overtake each other on different connections
	received uint64 // the number of the first segment that has not arrived
	read     uint64 // the cost of all the segments that have been read
	window   uint64 // the cost that may follow those
	want     uint64 // the window that this end would like for what it sends
	paths    uint64 // the connections that a client would like, or that a server allows
	end      uint64 // one more than the number of segments in the whole stream, or 0 while more may follow
}

func (a *ack) fields() []*uint64 {
	return []*uint64{&a.serial, &a.received, &a.read, &a.window, &a.want, &a.paths, &a.end}
}

type frame struct {
	kind    byte
	ack     ack
	number  uint64
	payload []byte
}

func appendAck(b []byte, a ack) []byte {
	b = append(b, kindAck)
	for _, field := range a.fields() {
		b = binary.AppendUvarint(b, *field)
	}
	return b
}

func appendData(b []byte, number uint64, payload []byte) []byte {
	b = binary.AppendUvarint(append(b, kindData), number)
	return append(binary.AppendUvarint(b, uint64(len(payload))), payload...)
}

func readFrame(r *bufio.Reader) (f frame, err error) {
	if f.kind, err = r.ReadByte(); err != nil {
		return f, err
	}
	switch f.kind {
	case kindClose:
		return f, nil
	case kindAck:
		return f, readNumbers(r, f.ack.fields()...)
	case kindData:
		var size uint64
		if err := readNumbers(r, &f.number, &size); err != nil {
			return f, err
		}
		if size == 0 || size > maxPayload {
			return f, fmt.Errorf("%w: a segment of %d bytes", ErrCorrupt, size)
		}
		f.payload = make([]byte, size)
		_, err = io.ReadFull(r, f.payload)
		return f, err
	}
	return f, fmt.Errorf("%w: kind %#x", ErrCorrupt, f.kind)
}

func readNumbers(r io.ByteReader, numbers ...*uint64) (err error) {
	for _, number := range numbers {
		if *number, err = binary.ReadUvarint(r); err != nil {
			return err
		}
	}
	return nil
}
