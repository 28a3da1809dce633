package amqp10

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	amqp "github.com/Azure/go-amqp"

	"github.com/wanbridge/wanbridge/internal/fault"
)

const (
	frameHeaderSize = 8
	maxFrameSize    = 64 << 10
	// maxMessageSize is the most that RabbitMQ can be set to take.
	maxMessageSize = 512 << 20
)

// The performatives that the filter looks into, and the positions of their fields (AMQP 1.0, sections 2.7 and 5.3.3).
const (
	performAttach, attachSettleMode, attachSource  = 0x12, 3, 5
	performTransfer, transferMore, transferAborted = 0x14, 5, 9
	performDetach, detachError                     = 0x16, 2
	performEnd, performClose                       = 0x17, 0x18
	performSASLOutcome                             = 0x44
)

var errNotAMQP10 = fault.With(errors.New("what the other end sends is not AMQP 1.0"),
	"Check that this is the broker's AMQP 1.0 port, and that the URI says amqps:// if the port uses TLS.")

// frameFilter passes frames to the client library, and lifts the messages out of them. The library would turn
// symbols into strings, and close the link over a char or a decimal; it sees only empty messages. The filter also
// reads why a peer ends something, which the library drops during the handshake and for a detach that does not close.
type frameFilter struct {
	in *bufio.Reader
	// onMessage is called before the library sees the message's last frame, and may block.
	onMessage func(raw []byte)
	onEnd     func(cause error)

	settleMode atomic.Pointer[amqp.SenderSettleMode] // in the peer's attach, unless that refuses a source
	frame      []byte                                // what the library has yet to read of one frame
	message    []byte                                // so far
}

func (f *frameFilter) Read(p []byte) (n int, err error) {
	if len(f.frame) == 0 {
		if f.frame, err = f.next(); err != nil {
			return 0, err
		}
	}
	n = copy(p, f.frame)
	f.frame = f.frame[n:]
	return n, nil
}

// next returns a frame or a protocol header, which is valid until the next call.
func (f *frameFilter) next() ([]byte, error) {
	frame, err := f.in.Peek(frameHeaderSize)
	if err != nil {
		return nil, err
	}
	size, bodyAt := int(binary.BigEndian.Uint32(frame)), 4*int(frame[4])
	switch {
	case string(frame[:4]) == "AMQP" && string(frame[5:]) == "\x01\x00\x00":
		size, bodyAt = frameHeaderSize, frameHeaderSize
	case size > maxFrameSize, bodyAt < frameHeaderSize, bodyAt > size:
		return nil, errNotAMQP10
	}
	if frame, err = f.in.Peek(size); err != nil {
		return nil, err
	}
	_, _ = f.in.Discard(size) // they are buffered
	if bodyAt == size {
		return frame, nil
	}
	performative, fields, payload, err := cutComposite(frame[bodyAt:])
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNotAMQP10, err)
	}
	switch performative {
	case performTransfer:
		frame = frame[:size-len(payload)]
		binary.BigEndian.PutUint32(frame, uint32(len(frame)))
		err = f.transfer(fields, payload)
	case performAttach:
		mode := amqp.SenderSettleModeMixed
		if stated := fields.at(attachSettleMode); !stated.isNull() {
			mode = amqp.SenderSettleMode(stated.unsigned())
		}
		if !fields.at(attachSource).isNull() {
			f.settleMode.Store(&mode)
		}
	case performDetach:
		f.onEnd(peerError(Link, fields.at(detachError)))
	case performEnd:
		f.onEnd(peerError(Session, fields.at(0)))
	case performClose:
		f.onEnd(peerError(Connection, fields.at(0)))
	case performSASLOutcome:
		if fields.at(0).unsigned() != 0 {
			err = errLoginRefused
		}
	}
	return frame, err
}

func (f *frameFilter) transfer(fields valueList, payload []byte) error {
	switch {
	case isTrue(fields.at(transferAborted)):
		f.message = nil
	case len(f.message)+len(payload) > maxMessageSize:
		return fault.With(fmt.Errorf("a message is larger than %d MiB", maxMessageSize>>20), "Take it out of the source with another client.")
	case isTrue(fields.at(transferMore)):
		f.message = append(f.message, payload...)
	default:
		whole := append(f.message, payload...) //nolint:gocritic // the field is cleared
		f.message = nil
		f.onMessage(whole)
	}
	return nil
}

// cutComposite cuts a list with a numeric descriptor off b.
func cutComposite(b []byte) (descriptor uint64, fields valueList, rest []byte, err error) {
	if len(b) == 0 || b[0] != codeDescribed {
		return 0, nil, nil, errCode
	}
	name, rest, err := cutValue(b[1:])
	if err != nil {
		return 0, nil, nil, err
	}
	list, rest, err := cutValue(rest)
	if err != nil || !list.isList() {
		return 0, nil, nil, errCode
	}
	fields, err = list.members()
	return name.unsigned(), fields, rest, err
}

func isTrue(v value) bool { return v.code == codeTrue || v.code == codeBool && v.unsigned() == 1 }

func peerError(scope Scope, reason value) error {
	_, fields, _, _ := cutComposite(reason.raw) // a peer need not give one
	return (&Error{scope, fields.at(0).text(), fields.at(1).text()}).Explained()
}
