package amqp091

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fifo"
	"github.com/wanbridge/wanbridge/internal/wake"
)

// maxScratch is the largest buffer that is kept for the next message's first frames.
const maxScratch = 4 << 10

// Answer is what a broker has said of a publish. A channel that closes leaves its publishes Unanswered.
type Answer int32

// The answers.
const (
	Unanswered Answer = iota
	Acked
	Nacked
)

// Confirmation holds the answer to one publish.
type Confirmation struct{ answer atomic.Int32 }

func (c *Confirmation) Answer() Answer { return Answer(c.answer.Load()) }

// PublishingChannel is a channel in confirm mode. The library opens and closes it, and makes any other call on it,
// but never sees its messages or their answers. So nothing may be published through Channel.
type PublishingChannel struct {
	Channel  *amqp.Channel
	socket   *socket
	answered wake.Signal
	returned func(*Message)
	id       atomic.Uint32 // 0 until the broker has answered confirm.select

	sendMu  sync.Mutex // is held for all the frames of a message
	stopped bool
	scratch []byte

	mu      sync.Mutex
	waiting fifo.Queue[*Confirmation] // from the oldest that is Unanswered
	popped  uint64                    // the number of the publish before that one
}

// PublishingChannel opens the connection's one publishing channel, in place of any that has closed. Use it under Guard.
// It signals answered after each confirm. It calls returned before the confirm of a message that could not be
// routed, on the goroutine that reads the connection, and reuses the message afterwards.
func (c *Conn) PublishingChannel(answered wake.Signal, returned func(*Message)) (*PublishingChannel, error) {
	ch, err := c.Channel()
	if err != nil {
		return nil, fmt.Errorf("open a channel: %w", err)
	}
	p := &PublishingChannel{Channel: ch, socket: c.socket, answered: answered, returned: returned}
	c.socket.publishing.Store(p)
	return p, ch.Confirm(false)
}

// Publish sends a message that Validate has passed, and reports whether the channel is still open. Use it in a Batch.
func (p *PublishingChannel) Publish(m *Message, mandatory bool, c *Confirmation) bool {
	p.sendMu.Lock()
	defer p.sendMu.Unlock()
	if p.stopped || p.Channel.IsClosed() {
		return false
	}
	p.mu.Lock()
	p.waiting.Push(c)
	p.mu.Unlock()

	id := uint16(p.id.Load())
	b := appendHead(p.scratch[:0], id, m, mandatory)
	p.socket.writeFrames(b)
	room := int(p.socket.frameSize.Load()) - frameOverhead
	if room <= 0 {
		room = maxBody
	}
	for part := range slices.Chunk(m.Body, room) {
		b = append(appendPrefix(b[:0], frameBody, id, len(part)), frameEnd)
		p.socket.writeFrames(b[:framePrefix], part, b[framePrefix:])
	}
	if cap(b) <= maxScratch {
		p.scratch = b
	}
	return true
}

// appendHead appends the frames that come before a message's body.
func appendHead(b []byte, channel uint16, m *Message, mandatory bool) []byte {
	be := binary.BigEndian
	b = be.AppendUint16(be.AppendUint32(appendPrefix(b, frameMethod, channel, 0), uint32(basicPublish)), 0)
	b = append(appendShort(appendShort(b, m.Exchange), m.Key), 0)
	if mandatory {
		b[len(b)-1] = 1
	}
	b = endFrame(b, 0)

	start := len(b)
	b = be.AppendUint32(appendPrefix(b, frameHeader, channel, 0), uint32(basicPublish)&^0xFFFF) // the class alone
	return endFrame(m.appendProperties(be.AppendUint64(b, uint64(len(m.Body)))), start)
}

// owns reports whether a method has come on this channel. The library does not tell a channel's number.
func (p *PublishingChannel) owns(channel uint16, m method) bool {
	if m == confirmSelectOK {
		p.id.CompareAndSwap(0, uint32(channel))
	}
	return channel != 0 && p.id.Load() == uint32(channel)
}

// stop comes before the library agrees to a broker's close. Any frame of a message after that would end the connection,
// or be taken for one of the next channel with this number.
func (p *PublishingChannel) stop() {
	p.sendMu.Lock()
	defer p.sendMu.Unlock()
	p.stopped = true
	p.socket.publishing.CompareAndSwap(p, nil)
}

// answer takes a confirm. One for many publishes leaves the answers that some already have.
func (p *PublishingChannel) answer(number uint64, multiple, acked bool) {
	answer := Nacked
	if acked {
		answer = Acked
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if number <= p.popped || number-p.popped > uint64(p.waiting.Len()) {
		return
	}
	for i := int(number - p.popped - 1); i >= 0; i-- {
		if p.waiting.At(i).answer.CompareAndSwap(int32(Unanswered), int32(answer)); !multiple {
			break
		}
	}
	for ; p.waiting.Len() > 0 && p.waiting.At(0).Answer() != Unanswered; p.popped++ {
		p.waiting.Pop()
	}
	p.answered.Send()
}
