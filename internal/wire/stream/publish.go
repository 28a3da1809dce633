package stream

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
)

const (
	// publishHead is a frame's size, key, version, publisher and count.
	publishHead = 4 + 2 + 2 + 1 + 4
	// frameTarget lets the broker start on a batch before all of it has crossed the line.
	frameTarget = 128 << 10
)

// Publisher publishes to one stream under a name. One goroutine uses it.
type Publisher struct {
	conn    *Conn
	filters bool

	frames   frame // those not yet sent
	open     int   // where the last of them starts
	count    uint32
	filtered bool
}

// DeclarePublisher declares the connection's publisher. The stream discards, and confirms, any message whose id
// is not above the last that it has from this name. The confirmed callback gets an id up to which all are stored.
func (c *Conn) DeclarePublisher(ctx context.Context, stream, name string, confirmed func(id uint64)) (*Publisher, error) {
	c.mu.Lock()
	c.onConfirm = confirmed
	c.mu.Unlock()
	if _, err := c.callOK(ctx, request(cmdDeclarePublisher).id().text(name).text(stream)); err != nil {
		return nil, err
	}
	filters, err := c.takesFilters(ctx)
	return &Publisher{conn: c, filters: filters}, err
}

// takesFilters reports whether the broker accepts version 2 of the publish command. On 3.13 that depends
// on a feature flag, and the broker closes the connection if it is off.
func (c *Conn) takesFilters(ctx context.Context) (bool, error) {
	if !c.Broker.Version.AtLeast(3, 13) || c.Broker.Version.AtLeast(4, 0) {
		return c.Broker.Version.AtLeast(4, 0), nil
	}
	answer, err := c.callOK(ctx, request(cmdVersions).u32(1).u16(uint16(cmdPublish)).u16(1).u16(2))
	if err != nil {
		return false, err
	}
	for range answer.each {
		if key, _, highest := command(answer.u16()), answer.u16(), answer.u16(); key == cmdPublish {
			return highest >= 2, answer.err
		}
	}
	return false, answer.err
}

// Add buffers a message until Flush, or returns why it can never be published. The filter value may be "".
func (p *Publisher) Add(id uint64, filter string, message []byte) error {
	filtered := filter != "" && p.filters
	size := 8 + 4 + len(message)
	if filtered {
		size += 2 + len(filter)
	}
	limit := p.conn.Broker.MaxFrame
	if publishHead+size > limit {
		return fmt.Errorf("it needs a frame of %d bytes, and the destination's stream.frame_max is %d", publishHead+size, limit)
	}
	if len(filter) > math.MaxInt16 {
		return fmt.Errorf("its filter value has %d bytes, and the protocol allows %d", len(filter), math.MaxInt16)
	}
	if p.count == 0 || filtered != p.filtered || len(p.frames)-p.open+size > min(limit, frameTarget) {
		p.startFrame(filtered)
	}
	p.frames = p.frames.u64(id)
	if filtered {
		p.frames = p.frames.text(filter)
	}
	p.frames = append(p.frames.u32(uint32(len(message))), message...)
	p.count++
	binary.BigEndian.PutUint32(p.frames[p.open+publishHead-4:], p.count)
	p.frames[p.open:].sized()
	return nil
}

// startFrame uses version 2 of the command for messages with filter values, and only for those.
func (p *Publisher) startFrame(filtered bool) {
	version := uint16(1)
	if filtered {
		version = 2
	}
	p.open, p.count, p.filtered = len(p.frames), 0, filtered
	p.frames = p.frames.u32(0).u16(uint16(cmdPublish)).u16(version).id().u32(0)
}

// Full says that enough is waiting to be worth a Flush.
func (p *Publisher) Full() bool { return len(p.frames) >= frameTarget }

// Flush sends what was added. It blocks while the broker is not reading.
func (p *Publisher) Flush() error {
	err := p.conn.send(p.frames)
	p.frames, p.count = p.frames[:0], 0
	return err
}
