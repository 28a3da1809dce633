package stream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/transport/tcp"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const (
	// saveInterval bounds what a crash makes the link read again. Each save can take up an offset of the
	// source, so an idle link makes none.
	saveInterval = 250 * time.Millisecond
	// lastSaveTimeout keeps a silent source from holding up a shutdown.
	lastSaveTimeout = 2 * time.Second
)

var errRewind = errors.New("the destination stream has lost messages, so the link goes back for them")

// feed is one run of a source. It lasts until the lease is lost, or the connection that stores the position.
// The link's destination may move it until reading has begun.
type feed struct {
	source    *source
	stored    *positionStore
	lease     *amqp091.Conn
	sentBelow uint64 // an earlier run may have sent the offsets below it to a queue or an exchange
	life      context.Context
	end       context.CancelCauseFunc
	wake      wake.Signal
	share     *memory.Share                   // from the start of Run
	foundKeys []positionKey                   // formerLinks' search; only the destination's Open uses it
	echoes    atomic.Pointer[echoDetector]    // nil unless the destination is a stream
	tracked   *trackedNames                   // nil unless the link carries consumers' offsets
	stopAt    atomic.Uint64                   // from.end as an offset, or noEnd while that is not known
	reading   atomic.Pointer[streamwire.Conn] // the subscription's connection, or nil

	saving     sync.Mutex // keeps saves in order
	savedRules uint64

	mu        sync.Mutex
	at        position // its scan is out of date: use positionLocked
	next      uint64   // the first offset that has not been delivered or passed over
	unsettled unsettled
	begun     bool // reading has started, so the position can no longer be moved
	unsaved   bool
	want      int
	stops     int // returns of want to 0 that the inbox has not been told of
	newRules  pendingRules
}

func newFeed(s *source, stored *positionStore, lease *amqp091.Conn, at position) *feed {
	f := &feed{source: s, stored: stored, lease: lease, at: at, next: at.scan, savedRules: at.rules, wake: wake.New()}
	if len(s.link.ConsumerOffsets) > 0 {
		f.tracked = newTrackedNames(newConsumerList(s.link.ConsumerOffsets))
	}
	f.life, f.end = context.WithCancelCause(context.Background())
	return f
}

func (f *feed) Broker() string  { return f.stored.offsets.conn.Broker.Cluster }
func (f *feed) Received() int64 { return f.source.endpoint.received.Load() }

// LineStats implements engine.LineReader.
func (f *feed) LineStats() tcp.Stats {
	if conn := f.reading.Load(); conn != nil {
		return conn.LineStats()
	}
	return tcp.Stats{}
}

func (f *feed) Want(prefetch int) {
	f.change(func() {
		if prefetch == 0 && f.want > 0 {
			f.stops++
		}
		f.want = prefetch
	})
}

func (f *feed) Release(bytes int) { f.share.Release(bytes) }

// Settle treats a rejection as an ack: a stream has no dead letters, and keeps the message anyway.
func (f *feed) Settle(tag uint64, how engine.Settlement) {
	f.change(func() {
		if how == engine.AckThrough {
			f.unsettled.settleThrough(tag)
		} else {
			f.unsettled.settleOne(tag)
		}
		f.unsaved = true
	})
}

func (f *feed) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// change is locked for a change that may let the reader go on.
func (f *feed) change(apply func()) {
	f.locked(apply)
	f.wake.Send()
}

func (f *feed) positionLocked() position {
	at := f.at
	at.scan, at.scanned = f.next, at.scanned || f.begun
	if offset, _, ok := f.unsettled.oldest(); ok {
		at.scan = offset
	}
	return at
}

func (f *feed) position() (at position) {
	f.locked(func() { at = f.positionLocked() })
	return at
}

// nextOffset returns the first offset that has not been delivered or passed over.
func (f *feed) nextOffset() (next uint64) {
	f.locked(func() { next = f.next })
	return next
}

// backlogStart returns the first offset that the link does not hold, and when the oldest that it holds was written.
func (f *feed) backlogStart() (next uint64, oldest time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.life.Err() != nil {
		return f.positionLocked().scan, oldest
	}
	_, oldest, _ = f.unsettled.oldest()
	return f.next, oldest
}

// confirm notes an id that the destination has stored. It must come before the link settles that message.
func (f *feed) confirm(id uint64) {
	f.locked(func() { f.at.confirmed = max(f.at.confirmed, id) })
}

// resume moves the feed to where a destination stream needs it. Once reading has begun, going back means
// ending the feed: the messages in hand must not be published, as their ids would shut out earlier ones.
func (f *feed) resume(ctx context.Context, to destinationState) (discrepancy, error) {
	f.mu.Lock()
	before, begun := f.positionLocked(), f.begun
	after, found := before.resume(to)
	late := begun && (after.scan != before.scan || found == emptied || found == truncated)
	if !late {
		f.at = after
	}
	if !begun {
		f.next = after.scan
	}
	f.mu.Unlock()
	switch {
	case late:
		f.end(errRewind)
		return intact, errRewind
	case after == before:
		return found, nil
	}
	return found, f.source.endpoint.explain(storePosition, f.stored.rewind(ctx, after))
}

// restart moves a feed that has not begun to read back to from.start.
func (f *feed) restart(ctx context.Context) error {
	f.change(func() { f.at.scan, f.next = f.at.start, f.at.start })
	return f.source.endpoint.explain(storePosition, f.stored.rewind(ctx, f.position()))
}

// Run delivers, and stores the position as it moves.
func (f *feed) Run(ctx context.Context, inbox engine.Inbox) error {
	defer f.lease.Close()
	f.share = inbox.Memory()
	conn := f.stored.offsets.conn
	var workers sync.WaitGroup
	workers.Go(func() { f.end((&reader{feed: f, inbox: inbox}).run(f.life)) })
	workers.Go(func() {
		for backoff.Sleep(f.life, saveInterval) {
			f.save()
		}
	})
	select {
	case <-ctx.Done():
		f.end(ctx.Err())
	case <-f.life.Done():
	case <-f.lease.Done():
		f.end(fmt.Errorf("the lease was lost: %w", f.lease.Err()))
		conn.Abort() // the position is another replica's to store now
	case <-conn.Done():
		f.end(f.source.endpoint.explain(storePosition, conn.Err()))
	}
	timer := time.AfterFunc(lastSaveTimeout, conn.Abort)
	defer timer.Stop()
	workers.Wait()
	f.saveLast(context.WithoutCancel(ctx))
	conn.Close()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(f.life)
}

// save sends what has changed of the position. A failure ends the connection, and so the feed.
func (f *feed) save() {
	f.saving.Lock()
	defer f.saving.Unlock()
	f.mu.Lock()
	f.adoptRulesLocked()
	at, unsaved := f.positionLocked(), f.unsaved
	f.unsaved = false
	f.mu.Unlock()
	if unsaved {
		f.stored.advance(at)
	}
	if at.rules != f.savedRules {
		f.savedRules = at.rules
		f.stored.send(entryRules, at.rules)
	}
}

// saveLast stores what it can once the reader has stopped. The next feed reads again whatever it cannot.
func (f *feed) saveLast(ctx context.Context) {
	f.save()
	if f.begun && !f.source.deduplicated {
		f.stored.send(entrySentBelow, max(f.sentBelow, f.nextOffset()))
	}
	_ = f.stored.sync(ctx)
}
