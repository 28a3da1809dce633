package stream

import (
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// bookmark is what a link keeps in its source stream.
type bookmark struct {
	shelf
	identity
	link config.Link

	target, started uint64 // as they are stored; only the destination's Open uses them
}

// startDigest tells whether from.start has changed.
func startDigest(link config.Link) uint64 {
	start := link.From.Start
	return digest(fmt.Sprint(start.Offset, start.Next, start.Time.UnixMilli()))
}

// aim records the destination that the position is true of.
func (b *bookmark) aim(ctx context.Context, target uint64) error {
	started := startDigest(b.link)
	if b.target == target && b.started == started {
		return nil
	}
	if err := b.send(b.entry(entryTarget), target); err != nil {
		return err
	}
	b.target, b.started = target, started
	return b.store(ctx, b.entry(entryStarted), started)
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
	name := b.entry(entryStart + entry)
	offset, found, err := b.load(ctx, name)
	if err != nil || found {
		return offset, err
	}
	if offset, err = b.locate(ctx, from, b.link.StallTimeout); err != nil {
		return 0, err
	}
	return offset, b.store(ctx, name, offset)
}

// read returns where the link stood when it last stored its position.
func (b *bookmark) read(ctx context.Context) (p position, err error) {
	if p.start, err = b.start(ctx); err != nil {
		return p, err
	}
	if p.scan, p.scanned, err = b.load(ctx, b.entry(entryScan)); err != nil {
		return p, err
	}
	if !p.scanned {
		p.scan = p.start
	}
	for entry, n := range map[string]*uint64{entryConfirmed: &p.confirmed, entryRules: &p.rules, entryTarget: &b.target, entryStarted: &b.started} {
		if *n, _, err = b.load(ctx, b.entry(entry)); err != nil {
			return p, err
		}
	}
	return p, nil
}

// advance stores a position. Confirmed goes first: it has to cover every message below the scan.
func (b *bookmark) advance(p position) error {
	if p.confirmed > 0 {
		if err := b.send(b.entry(entryConfirmed), p.confirmed); err != nil {
			return err
		}
	}
	return b.send(b.entry(entryScan), p.scan)
}

// rewind stores an earlier position, and so in the other order.
func (b *bookmark) rewind(ctx context.Context, p position) error {
	if err := b.send(b.entry(entryScan), p.scan); err != nil {
		return err
	}
	return b.store(ctx, b.entry(entryConfirmed), p.confirmed)
}

// reach returns the offset below which an earlier run of a link may have sent messages. One that crashed left it
// unbounded, and may have got to the end of the stream.
func (b *bookmark) reach(ctx context.Context, id identity) (uint64, error) {
	reach, _, err := b.load(ctx, id.entry(entryReach))
	if err != nil || reach != unbounded {
		return reach, err
	}
	return b.locate(ctx, streamwire.Next, b.link.StallTimeout)
}
