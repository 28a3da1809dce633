package stream

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/streamwire"
)

// The names and values on this page are stored in brokers. Every later release must read them.

const (
	// bias is added to every stored number. A broker forgets a stored offset that is below the oldest one
	// that retention has left, and no stream will ever be this long.
	bias = 1 << 62
	// unbounded is the highest number that can be stored.
	unbounded = bias - 1
	// maxName is the longest name that a broker stores an offset or a producer under.
	maxName = 255
)

// mark tells one incarnation of a stream from the next. A link draws it at random and stores it in the
// stream, so it goes when the stream is deleted.
type mark uint64

func newMark() mark { return mark(rand.Uint64N(1<<48) + 1) }

func (m mark) String() string { return fmt.Sprintf("m-%012x", uint64(m)) }

// storedName joins the parts of a name, and shortens one that a broker would ignore.
func storedName(parts ...string) string {
	name := "wanbridge.v1." + strings.Join(parts, ".")
	if len(name) > maxName {
		return fmt.Sprintf("wanbridge.v1.%x", sha256.Sum256([]byte(name)))
	}
	return name
}

// producerName is what the destination deduplicates under.
func producerName(link config.Link, m mark) string { return storedName(link.Name, m.String()) }

// markName is where the source stream keeps its own mark.
func markName(link config.Link) string { return storedName(link.Name, "mark") }

// originName is where the destination stream keeps the mark of the source that it copies. Links from
// different sources may share a name and a destination.
func originName(link config.Link) string {
	from := link.From
	return storedName(link.Name, "origin", fmt.Sprintf("%q/%q/%q", from.Cluster.Name, from.VHost, from.Name))
}

// shelf is the numbers stored in one stream.
type shelf struct {
	conn   *streamwire.Conn
	stream string
}

func (s shelf) load(ctx context.Context, name string) (n uint64, found bool, err error) {
	stored, found, err := s.conn.Offset(ctx, s.stream, name)
	return stored &^ bias, found, err
}

// send stores a number without waiting to hear that it arrived.
func (s shelf) send(name string, n uint64) error { return s.conn.StoreOffset(s.stream, name, n|bias) }

// store reads the number back, which shows that it arrived and so did all that were sent before it.
func (s shelf) store(ctx context.Context, name string, n uint64) error {
	if err := s.send(name, n); err != nil {
		return err
	}
	stored, found, err := s.load(ctx, name)
	if err == nil && (!found || stored != n) {
		return errNotKept
	}
	return err
}

// bookmark is what a link keeps in its source stream. Its names hold the mark, so that a late write
// means nothing to a stream that was created again meanwhile.
type bookmark struct {
	shelf
	link config.Link
	mark mark
}

// The entries of a bookmark, besides the start.
const (
	entryScan      = "scan"      // every offset below it is delivered, dropped or parked
	entryConfirmed = "confirmed" // the highest id that a destination stream has confirmed
	entryReach     = "reach"     // no offset from it on has been sent to a queue or an exchange
)

func (b *bookmark) name(entry string) string { return storedName(b.link.Name, b.mark.String(), entry) }

// openBookmark marks a stream that the link has not seen before.
func openBookmark(ctx context.Context, s shelf, link config.Link) (*bookmark, error) {
	n, found, err := s.load(ctx, markName(link))
	if err == nil && !found {
		n = uint64(newMark())
		err = s.store(ctx, markName(link), n)
	}
	return &bookmark{s, link, mark(n)}, err
}

// start resolves from.start once and keeps the result, so that "next" does not move on with each restart.
func (b *bookmark) start(ctx context.Context) (uint64, error) {
	entry, from := "first", streamwire.First
	switch start := b.link.From.Start; {
	case start.Offset > 0:
		return min(start.Offset, unbounded), nil
	case start.Next:
		entry, from = "next", streamwire.Next
	case !start.Time.IsZero():
		entry, from = fmt.Sprint(start.Time.UnixMilli()), streamwire.AtTime(start.Time)
	}
	name := b.name("start." + entry)
	offset, found, err := b.load(ctx, name)
	if err != nil || found {
		return offset, err
	}
	if offset, err = b.locate(ctx, from); err != nil {
		return 0, err
	}
	return offset, b.store(ctx, name, offset)
}

// locate turns a place into an offset, which only the chunk found there reveals. Storing the mark again
// makes sure that there is one, even at the end of a quiet stream.
func (b *bookmark) locate(ctx context.Context, from streamwire.From) (uint64, error) {
	chunks := make(chan streamwire.Chunk, 1)
	if err := b.conn.Subscribe(ctx, b.stream, from, streamwire.Offer(chunks)); err != nil {
		return 0, err
	}
	if err := errors.Join(b.conn.Credit(1), b.send(markName(b.link), uint64(b.mark))); err != nil {
		return 0, b.conn.Err()
	}
	ctx, cancel := context.WithTimeoutCause(ctx, b.link.StallTimeout, streamwire.ErrUnavailable)
	defer cancel()
	select {
	case chunk := <-chunks:
		return chunk.First, b.conn.Unsubscribe(ctx)
	case <-b.conn.Done():
		return 0, b.conn.Err()
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

// read returns where the link stood when it last stored its position.
func (b *bookmark) read(ctx context.Context) (p position, err error) {
	if p.start, err = b.start(ctx); err != nil {
		return p, err
	}
	if p.scan, p.scanned, err = b.load(ctx, b.name(entryScan)); err != nil {
		return p, err
	}
	if !p.scanned {
		p.scan = p.start
	}
	p.confirmed, _, err = b.load(ctx, b.name(entryConfirmed))
	return p, err
}

// advance stores a position. Confirmed goes first: it has to cover every message below the scan.
func (b *bookmark) advance(p position) error {
	if p.confirmed > 0 {
		if err := b.send(b.name(entryConfirmed), p.confirmed); err != nil {
			return err
		}
	}
	return b.send(b.name(entryScan), p.scan)
}

// rewind stores an earlier position, and so in the other order.
func (b *bookmark) rewind(ctx context.Context, p position) error {
	if err := b.send(b.name(entryScan), p.scan); err != nil {
		return err
	}
	return b.store(ctx, b.name(entryConfirmed), p.confirmed)
}

// reach returns the offset below which an earlier run may have sent messages. One that crashed left it
// unbounded, and may have got to the end of the stream.
func (b *bookmark) reach(ctx context.Context) (uint64, error) {
	reach, _, err := b.load(ctx, b.name(entryReach))
	if err != nil || reach != unbounded {
		return reach, err
	}
	return b.locate(ctx, streamwire.Next)
}
