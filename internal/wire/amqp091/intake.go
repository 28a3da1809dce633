package amqp091

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/memory"
)

const (
	// frameGrowth is far more than a broker adds to the headers of a message that it accepted.
	frameGrowth = 1 << 20
	// heavyHeaders is the size from which headers count as payload, since they then take time on the line.
	heavyHeaders = 4 << 10
	// longestMethod covers each method that the intake reads: three short strings and a few numbers.
	longestMethod = 1 << 10
	// maxBody is the largest message that any broker takes.
	maxBody = math.MaxInt32
)

var errBadFrame = errors.New("malformed frame from the broker")

// intake reads frames ahead of the client library, and takes out those that carry messages or answer them: the
// deliveries of Conn.Consume, and the confirms and returns of the PublishingChannel. Each goes to its owner at once, so
// it is handled before any later frame. A delivery's body is read only once the limiter has room for it.
type intake struct {
	in      *bufio.Reader
	socket  *socket
	limiter *InflightLimiter // nil unless the connection consumes
	pass    int              // bytes to hand to the library

	content content
	scratch []byte // for a header frame
}

// content is the message whose frames are being read.
type content struct {
	Delivery
	due      byte // the kind of its next frame; 0 between messages
	channel  uint16
	missing  int                // bytes of its body
	consumer *consumer          // to which it is delivered; nil if that has ended
	returnTo *PublishingChannel // from which it was published, if it is no delivery
}

func (t *intake) Read(p []byte) (int, error) {
	for t.pass == 0 {
		if err := t.next(); err != nil {
			t.socket.fail(err)
			return 0, err
		}
	}
	n, err := t.in.Read(p[:min(len(p), t.pass)])
	t.pass -= n
	return n, err
}

// next reads a frame, or leaves it to the library.
func (t *intake) next() error {
	prefix, err := t.in.Peek(framePrefix)
	if err != nil {
		return err
	}
	kind, channel, length := prefix[0], binary.BigEndian.Uint16(prefix[1:]), frameLength(prefix)
	switch c := &t.content; {
	case kind == frameMethod && length <= longestMethod:
		return t.readMethod(channel, length)
	case c.due == 0 || channel != c.channel || kind == frameMethod:
		t.pass = length
		return nil
	case kind != c.due:
		return errBadFrame
	case kind == frameHeader:
		err = t.readHeader(length)
	default:
		err = t.readBody(length - frameOverhead)
	}
	if err == nil && t.content.missing == 0 {
		t.handOn()
	}
	return err
}

func (t *intake) readMethod(channel uint16, length int) error {
	frame, err := t.in.Peek(length)
	if err != nil {
		return err
	}
	f := fields{rest: frame[framePrefix : length-1]}
	m, publishing := method(f.number(4)), t.socket.publishing.Load()
	if m == basicDeliver {
		if tag := f.shortString(); t.limiter != nil && string(tag) != markerTag {
			d := Delivery{Tag: f.number(8), Redelivered: f.number(1)&1 != 0}
			return t.begin(&f, frame, content{Delivery: d, channel: channel, consumer: t.socket.consumers.find(tag)})
		}
	} else if publishing != nil && publishing.owns(channel, m) {
		switch m {
		case basicReturn:
			_, _ = f.number(2), f.shortString() // the reply's code and text
			return t.begin(&f, frame, content{channel: channel, returnTo: publishing})
		case basicAck, basicNack:
			tag, multiple := f.number(8), f.number(1)&1 != 0
			if err = t.discard(&f, frame); err == nil {
				publishing.answer(tag, multiple, m == basicAck)
			}
			return err
		case channelClose:
			publishing.stop()
		}
	}
	t.pass = length
	return nil
}

// begin reads the rest of a method that a message follows.
func (t *intake) begin(f *fields, frame []byte, c content) error {
	if t.content.due != 0 {
		return errBadFrame
	}
	c.Exchange, c.Key, c.due = string(f.shortString()), string(f.shortString()), frameHeader
	t.content = c
	return t.discard(f, frame)
}

// discard moves past a frame that has been read where it lay.
func (t *intake) discard(f *fields, frame []byte) error {
	if f.short || frame[len(frame)-1] != frameEnd {
		return errBadFrame
	}
	_, err := t.in.Discard(len(frame))
	return err
}

func (t *intake) readHeader(length int) error {
	limit := int(t.socket.frameSize.Load())
	if limit > 0 && length > limit+frameGrowth {
		return errBadFrame
	}
	t.scratch = slices.Grow(t.scratch[:0], length)[:length]
	if _, err := io.ReadFull(t.in, t.scratch); err != nil {
		return err
	}
	c, f := &t.content, fields{rest: t.scratch[framePrefix : length-1]}
	_, size := f.number(4), f.number(8) // after the class
	table := c.readProperties(&f)
	if f.short || size > maxBody || t.scratch[length-1] != frameEnd {
		return errBadFrame
	}
	c.due, c.missing, c.Size = frameBody, int(size), int(size)

	var decoded int
	if limit > 0 && length > limit {
		c.Undecodable = fmt.Errorf("its headers take %d bytes, and the connection's frames hold %d", length, limit)
	} else if table != nil {
		decoded, c.Undecodable = checkTable(table)
	}
	if c.Undecodable != nil {
		decoded = memory.Allocation(len(table))
	}
	c.Cost = memory.PerMessage + memory.Allocation(c.Size) + decoded + memory.Allocation(length-len(table))
	if len(table) >= heavyHeaders {
		c.Size += len(table)
	}

	if c.returnTo == nil {
		c.Overflow = c.consumer == nil || !t.limiter.admit(c.DeliveryInfo, arrival{c.Redelivered, table}, t.socket.life.Done())
	}
	switch {
	case c.Overflow:
		return t.socket.cause()
	case c.Undecodable != nil:
		c.RawHeaders = slices.Clone(table)
	case table != nil:
		headers, _ := parseValue('F', table)
		c.Headers, _ = headers.(amqp.Table)
	}
	c.Body = make([]byte, size)
	return t.socket.cause()
}

func (t *intake) readBody(size int) (err error) {
	c := &t.content
	if size > c.missing {
		return errBadFrame
	}
	if _, err = t.in.Discard(framePrefix); c.Overflow {
		_, err = t.in.Discard(size)
	} else if err == nil {
		_, err = io.ReadFull(t.in, c.Body[len(c.Body)-c.missing:][:size])
	}
	if c.missing -= size; err != nil {
		return err
	}
	end, err := t.in.ReadByte()
	if err == nil && end != frameEnd {
		return errBadFrame
	}
	return err
}

func (t *intake) handOn() {
	c := &t.content
	if c.returnTo != nil {
		c.returnTo.returned(&c.Message)
	} else if c.consumer != nil && !c.consumer.pass(&c.Delivery) && !c.Overflow {
		t.limiter.Release(c.Cost)
	}
	*c = content{}
}
