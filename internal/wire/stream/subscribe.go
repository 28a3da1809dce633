package stream

import (
	"cmp"
	"context"
	"time"
)

// OffsetSpec is where a subscription starts. The broker starts it with a whole chunk, at the oldest offset
// if the one asked for is gone, and at the end if that one is still to come.
type OffsetSpec struct {
	kind uint16
	at   uint64
}

// The offset specifications that take no argument.
var (
	First = OffsetSpec{kind: 1}
	Last  = OffsetSpec{kind: 2} // the newest chunk of messages
	Next  = OffsetSpec{kind: 3}
)

// AtOffset is the chunk that holds an offset.
func AtOffset(offset uint64) OffsetSpec { return OffsetSpec{4, offset} }

// AtTime is the first chunk written at or after a time.
func AtTime(t time.Time) OffsetSpec { return OffsetSpec{5, uint64(t.UnixMilli())} }

// Subscribe passes a stream's chunks to a handler, one for each credit. The connection is not read while
// the handler runs. The broker's own chunks come too, so that offsets are consecutive unless some are gone.
func (c *Conn) Subscribe(ctx context.Context, stream string, from OffsetSpec, handler func(Chunk)) error {
	return c.subscribe(ctx, stream, from, "all", handler)
}

func (c *Conn) subscribe(ctx context.Context, stream string, from OffsetSpec, selector string, handler func(Chunk)) error {
	_, err := c.callOK(ctx, c.subscription(stream, from, selector, 0, handler))
	return err
}

// subscription sets the handler, and returns the request that subscribes.
func (c *Conn) subscription(stream string, from OffsetSpec, selector string, credit uint16, handler func(Chunk)) frame {
	c.mu.Lock()
	c.onChunk = handler
	c.mu.Unlock()
	f := request(cmdSubscribe).id().text(stream).u16(from.kind)
	if from.kind > Next.kind {
		f = f.u64(from.at)
	}
	return f.u16(credit).table(map[string]string{"chunk_selector": selector})
}

// Credit lets the broker send more chunks, up to 32767 at a time.
func (c *Conn) Credit(chunks int) error {
	return c.send(newFrame(cmdCredit).id().u16(uint16(chunks)).sized())
}

// Unsubscribe ends the subscription.
func (c *Conn) Unsubscribe(ctx context.Context) error {
	_, err := c.callOK(ctx, request(cmdUnsubscribe).id())
	return err
}

// Peek returns the first chunk of messages from an offset specification, if there is one now.
func (c *Conn) Peek(ctx context.Context, stream string, from OffsetSpec) (chunk Chunk, found bool, err error) {
	// The broker spends a credit before it reads on, so the chunk precedes the answer to Unsubscribe.
	chunks := make(chan Chunk, 1)
	if err := c.subscribe(ctx, stream, from, "user_data", SendOrDrop(chunks)); err != nil {
		return Chunk{}, false, err
	}
	if err := c.Credit(1); err != nil {
		return Chunk{}, false, err
	}
	if err := c.Unsubscribe(ctx); err != nil || len(chunks) == 0 {
		return Chunk{}, false, err
	}
	return <-chunks, true, nil
}

// ChunkAt returns the chunk of any kind that AtOffset names, if there is one now. It takes one round trip.
func (c *Conn) ChunkAt(ctx context.Context, stream string, offset uint64) (chunk Chunk, found bool, err error) {
	chunks := make(chan Chunk, 1)
	subscribed := c.ask(c.subscription(stream, AtOffset(offset), "all", 1, SendOrDrop(chunks)))
	err = c.Unsubscribe(ctx)
	if len(subscribed) > 0 {
		err = cmp.Or((<-subscribed).code(), err)
	}
	if err != nil || len(chunks) == 0 {
		return Chunk{}, false, err
	}
	return <-chunks, true, nil
}

// SendOrDrop is a handler that puts chunks in a channel, and drops those for which it has no room.
func SendOrDrop(chunks chan<- Chunk) func(Chunk) {
	return func(chunk Chunk) {
		select {
		case chunks <- chunk:
		default:
		}
	}
}

// SendUntil is a handler that waits to put each chunk in a channel, until done is closed.
func SendUntil(chunks chan<- Chunk, done <-chan struct{}) func(Chunk) {
	return func(chunk Chunk) {
		select {
		case chunks <- chunk:
		case <-done:
		}
	}
}

// AwaitChunk returns the next chunk that a handler puts in a channel. It gives up with ErrUnavailable once
// nothing but heartbeats has arrived for a time, so a large chunk on a slow line is waited for.
func (c *Conn) AwaitChunk(ctx context.Context, chunks <-chan Chunk, timeout time.Duration) (Chunk, error) {
	ticker := time.NewTicker(timeout)
	defer ticker.Stop()
	for {
		select {
		case chunk := <-chunks:
			return chunk, nil
		case <-ticker.C:
			if !c.inChunk.Load() && len(chunks) == 0 {
				return Chunk{}, ErrUnavailable
			}
		case <-ctx.Done():
			return Chunk{}, context.Cause(ctx)
		case <-c.Done():
			return Chunk{}, c.Err()
		}
	}
}
