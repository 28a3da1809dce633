package stream

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// command is the key of a frame.
type command uint16

const (
	cmdDeclarePublisher  command = 0x01
	cmdPublish           command = 0x02
	cmdPublishConfirm    command = 0x03
	cmdPublishError      command = 0x04
	cmdQuerySequence     command = 0x05
	cmdSubscribe         command = 0x07
	cmdDeliver           command = 0x08
	cmdCredit            command = 0x09
	cmdStoreOffset       command = 0x0a
	cmdQueryOffset       command = 0x0b
	cmdUnsubscribe       command = 0x0c
	cmdCreate            command = 0x0d
	cmdMetadata          command = 0x0f
	cmdMetadataUpdate    command = 0x10
	cmdPeerProperties    command = 0x11
	cmdSASLHandshake     command = 0x12
	cmdSASLAuthenticate  command = 0x13
	cmdTune              command = 0x14
	cmdOpen              command = 0x15
	cmdClose             command = 0x16
	cmdHeartbeat         command = 0x17
	cmdRoute             command = 0x18
	cmdPartitions        command = 0x19
	cmdVersions          command = 0x1b
	cmdStats             command = 0x1c
	cmdCreateSuperStream command = 0x1d

	response command = 0x8000 // set in the key of an answer
)

// soleID is the id of every subscription and publisher, since a Conn has one of each at most.
const soleID = 0

// Code is a broker's answer, where that is not success.
type Code uint16

// The codes that callers tell apart.
const (
	codeOK          Code = 0x01
	ErrNoStream     Code = 0x02
	ErrExists       Code = 0x05
	ErrUnavailable  Code = 0x06
	ErrMechanism    Code = 0x07
	ErrLogin        Code = 0x08
	ErrLoopback     Code = 0x0b
	ErrVHost        Code = 0x0c
	ErrAccess       Code = 0x10
	ErrPrecondition Code = 0x11
	errNoOffset     Code = 0x13
)

var codeTexts = map[Code]string{
	ErrNoStream:     "no such stream",
	ErrExists:       "it exists already",
	ErrUnavailable:  "the stream is not available",
	ErrMechanism:    "the login mechanism is not enabled",
	ErrLogin:        "the login was refused",
	0x09:            "the login is malformed",
	ErrLoopback:     "the user may connect only from the broker's own machine",
	ErrVHost:        "the vhost is missing or closed to the user",
	0x0d:            "the broker does not know the command",
	0x0e:            "a frame is too large",
	0x0f:            "the broker failed internally",
	ErrAccess:       "access refused",
	ErrPrecondition: "a precondition failed",
	0x12:            "the broker dropped the publisher",
}

func (c Code) Error() string {
	if text, ok := codeTexts[c]; ok {
		return text
	}
	return fmt.Sprintf("response code %#x", uint16(c))
}

var errMalformed = errors.New("the broker sent a malformed frame")

// frame is a frame being written. Its first four bytes are kept for its size.
type frame []byte

func newFrame(c command) frame { return make(frame, 4, 64).u16(uint16(c)).u16(1) }

func (f frame) id() frame             { return append(f, soleID) }
func (f frame) u16(n uint16) frame    { return binary.BigEndian.AppendUint16(f, n) }
func (f frame) u32(n uint32) frame    { return binary.BigEndian.AppendUint32(f, n) }
func (f frame) u64(n uint64) frame    { return binary.BigEndian.AppendUint64(f, n) }
func (f frame) text(s string) frame   { return append(f.u16(uint16(len(s))), s...) }
func (f frame) opaque(s string) frame { return append(f.u32(uint32(len(s))), s...) }

func (f frame) texts(list []string) frame {
	f = f.u32(uint32(len(list)))
	for _, s := range list {
		f = f.text(s)
	}
	return f
}

func (f frame) table(pairs map[string]string) frame {
	f = f.u32(uint32(len(pairs)))
	for key, value := range pairs {
		f = f.text(key).text(value)
	}
	return f
}

// sized fills in the size, once the frame is complete.
func (f frame) sized() frame {
	binary.BigEndian.PutUint32(f, uint32(len(f)-4))
	return f
}

// decoder reads the fields of a frame. Reading past its end sets err and returns zeros from then on.
type decoder struct {
	rest []byte
	err  error
}

func (f *decoder) take(n uint32) []byte {
	if uint64(n) > uint64(len(f.rest)) {
		f.rest, f.err = nil, errMalformed
		return nil
	}
	taken := f.rest[:n:n]
	f.rest = f.rest[n:]
	return taken
}

func (f *decoder) unsigned(size uint32) (n uint64) {
	for _, b := range f.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (f *decoder) u8() uint8    { return uint8(f.unsigned(1)) }
func (f *decoder) u16() uint16  { return uint16(f.unsigned(2)) }
func (f *decoder) u32() uint32  { return uint32(f.unsigned(4)) }
func (f *decoder) u64() uint64  { return f.unsigned(8) }
func (f *decoder) text() string { return string(f.take(uint32(f.u16()))) }

// each reads a count, and iterates that many times or until the frame runs out.
func (f *decoder) each(yield func() bool) {
	for n := f.u32(); n > 0 && f.err == nil; n-- {
		if !yield() {
			return
		}
	}
}

func (f *decoder) texts() (list []string) {
	for range f.each {
		list = append(list, f.text())
	}
	return list
}

func (f *decoder) table() map[string]string {
	pairs := map[string]string{}
	for range f.each {
		key := f.text()
		pairs[key] = f.text()
	}
	return pairs
}

// code reads a response code as an error.
func (f *decoder) code() error {
	if c := Code(f.u16()); f.err == nil && c != codeOK {
		return c
	}
	return f.err
}
