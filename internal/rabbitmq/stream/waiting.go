package stream

import (
	"context"
	"fmt"

	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// sampleBudget is how many bytes one sample of a source reads to count messages. The next sample goes on from there.
const sampleBudget = 16 << 20

// waitingCount counts a source's messages from an offset on. It has to read them, since stored offsets take up offsets too.
type waitingCount struct {
	from, next uint64      // the offsets that are counted
	echoes     *departures // from the destination, to leave out what came from there; nil to count all
	messages   int64
	partial    bool // the stream goes on beyond next
}

// extend counts on to the end of the stream, or until it has read about budget bytes.
func (c *waitingCount) extend(ctx context.Context, s searcher, budget int) error {
	last, _, err := s.conn.Peek(ctx, s.endpoint.Name, streamwire.Last)
	if err == nil && c.next < last.End {
		err = s.readWhile(ctx, c.next, last.End, func(chunk streamwire.Chunk) bool {
			for record := range chunk.Records(c.next, s.endpoint.chunkLimit) {
				if !c.isEcho(record) {
					c.messages += int64(record.End - record.Offset)
				}
			}
			c.next, budget = chunk.End, budget-chunk.Size
			return budget > 0
		})
	}
	c.partial = err != nil || c.next < last.End
	return err
}

func (c *waitingCount) isEcho(record streamwire.Record) (echo bool) {
	if c.echoes != nil {
		_, echo = c.echoes.last(record)
	}
	return echo
}

func (c waitingCount) String() string {
	switch {
	case c.partial:
		return fmt.Sprintf("at least %d messages", c.messages)
	case c.messages == 1:
		return "1 message"
	}
	return fmt.Sprintf("%d messages", c.messages)
}
