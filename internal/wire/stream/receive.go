package stream

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// deadlineReader gives each read of the socket its own deadline, so that a large frame on a slow line does not time out.
type deadlineReader struct{ conn *Conn }

func (r deadlineReader) Read(p []byte) (int, error) {
	c := r.conn
	timeout := time.Duration(c.readTimeout.Load())
	_ = c.socket.SetReadDeadline(time.Now().Add(timeout)) // fails only on a closed socket, as Read will
	n, err := c.socket.Read(p)
	if c.options.Received != nil {
		c.options.Received.Add(int64(n))
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("nothing was heard from the broker for %v", timeout)
	case errors.Is(err, io.EOF):
		err = errors.New("the broker hung up")
	}
	return n, err
}

func (c *Conn) readLoop() error {
	in := bufio.NewReaderSize(deadlineReader{c}, ioStep)
	var head [8]byte
	for {
		if _, err := io.ReadFull(in, head[:]); err != nil {
			return err
		}
		size, key := int64(binary.BigEndian.Uint32(head[:]))-4, command(binary.BigEndian.Uint16(head[4:]))
		switch {
		case key == cmdDeliver && size > c.options.MaxChunk:
			return fmt.Errorf("%w: %d bytes, with a limit of %d", ErrChunkTooLarge, size, c.options.MaxChunk)
		case size < 0, key != cmdDeliver && size > maxReply:
			return ErrProtocol
		}
		c.inChunk.Store(key == cmdDeliver)
		body := make([]byte, size)
		if _, err := io.ReadFull(in, body); err != nil {
			return err
		}
		if err := c.dispatch(key, &decoder{rest: body}); err != nil {
			return err
		}
		c.inChunk.Store(false)
	}
}

func (c *Conn) dispatch(key command, f *decoder) error {
	c.mu.Lock()
	onChunk, onConfirm := c.onChunk, c.onConfirm
	c.mu.Unlock()
	switch {
	case key == cmdHeartbeat:
		c.heartbeats.Add(1)
	case key == cmdDeliver && onChunk != nil:
		f.u8()
		chunk, err := parseChunk(f)
		if err != nil {
			return err
		}
		onChunk(chunk)
	case key == cmdPublishConfirm && onConfirm != nil:
		f.u8()
		var highest uint64
		for range f.each {
			highest = max(highest, f.u64())
		}
		if f.err == nil {
			onConfirm(highest)
		}
	case key == cmdPublishError:
		f.take(1 + 4 + 8)
		return fmt.Errorf("the broker did not store a message: %w", Code(f.u16()))
	case key == cmdMetadataUpdate:
		f.u16()
		return fmt.Errorf("stream %q was deleted, or lost a member: %w", f.text(), ErrUnavailable)
	case key == cmdClose:
		f.u32()
		code := Code(f.u16())
		return fmt.Errorf("the broker closed the connection: %w (%s)", code, f.text())
	case key == cmdCredit|response:
		return fmt.Errorf("the broker ended the subscription: %w", Code(f.u16()))
	case key&^response == cmdTune && len(c.tuned) == 0:
		c.tuned <- f
	case key&response != 0, key == cmdPartitions, key == cmdRoute: // RabbitMQ 3.10 does not mark those two as answers
		return c.answer(f)
	default:
		return ErrProtocol
	}
	return f.err
}

func (c *Conn) answer(f *decoder) error {
	id := f.u32()
	c.mu.Lock()
	defer c.mu.Unlock()
	caller, ok := c.calls[id]
	if !ok {
		return ErrProtocol
	}
	delete(c.calls, id)
	caller <- f
	return nil
}
