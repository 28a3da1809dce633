package stream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// saveInterval bounds what a crash makes the link read again. Each save can take up an offset of the
	// source, so an idle link makes none.
	saveInterval = 250 * time.Millisecond
	// lastSaveTimeout keeps a silent source from holding up a shutdown.
	lastSaveTimeout = 2 * time.Second
)

var errRewind = errors.New("the destination stream has lost messages, so the link goes back for them")

// feed is one run of a source: from taking the lease to losing it, or the connection that stores the position.
type feed struct {
	source     *Source
	book       *bookmark
	lease      *amqp091.Conn
	reach      uint64 // below it, an earlier run may have sent messages to a queue or an exchange
	life       context.Context
	end        context.CancelCauseFunc
	wake       wake.Signal
	others     []identity                 // see formerLinks; only the destination's Open uses it
	copies     atomic.Pointer[copies]     // nil unless the destination's confirms need checking
	homecoming atomic.Pointer[homecoming] // nil unless the destination is a stream

	saving     sync.Mutex // keeps saves in order
	savedRules uint64

	mu               sync.Mutex
	at               position // but for its scan, which position works out
	next             uint64   // the first offset that has not been delivered or passed over
	unsettled        unsettled
	begun            bool // reading has started, so the position can no longer be moved
	unsaved          bool
	want             int
	stops            int // returns of want to 0 that the inbox has not been told of
	held             int64
	rules, rulesFrom uint64 // rules that are true from an offset on that the scan has yet to reach
}

func newFeed(s *Source, book *bookmark, lease *amqp091.Conn, at position) *feed {
	f := &feed{source: s, book: book, lease: lease, at: at, next: at.scan, savedRules: at.rules, wake: wake.New()}
	f.life, f.end = context.WithCancelCause(context.Background())
	return f
}

func (f *feed) Broker() string  { return f.book.conn.Broker.Cluster }
func (f *feed) Received() int64 { return f.source.endpoint.received.Load() }

func (f *feed) Want(prefetch int) {
	f.change(func() {
		if prefetch == 0 && f.want > 0 {
			f.stops++
		}
		f.want = prefetch
	})
}

func (f *feed) Release(bytes int) { f.change(func() { f.held -= int64(bytes) }) }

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

// change makes a change that may let deliveries go on.
func (f *feed) change(apply func()) {
	f.mu.Lock()
	apply()
	f.mu.Unlock()
	f.wake.Send()
}

// position needs the lock.
func (f *feed) position() position {
	at := f.at
	at.scan, at.scanned = f.next, at.scanned || f.begun
	if offset, _, ok := f.unsettled.oldest(); ok {
		at.scan = offset
	}
	return at
}

func (f *feed) current() position {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.position()
}

// confirm notes an id that the destination has stored, before the link can settle it.
func (f *feed) confirm(id uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.at.confirmed = max(f.at.confirmed, id)
}

// align moves the feed to where the destination needs it. Once reading has begun, going back means
// ending the feed: the messages in hand must not be published, as their ids would shut out earlier ones.
func (f *feed) align(ctx context.Context, h holding) (discrepancy, error) {
	f.mu.Lock()
	before, begun := f.position(), f.begun
	after, found := before.resume(h)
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
	return found, f.source.endpoint.explain("store the link's position in", f.book.rewind(ctx, after))
}

// followRules notes the rules under which the link goes on from a destination's last id, and reports
// whether all from the scan on was judged under them.
func (f *feed) followRules(rules, last uint64) (same bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if rules != 0 && rules == f.at.rules {
		return true
	}
	f.at.rules, f.rules, f.rulesFrom = 0, rules, last
	f.settleRules()
	return false
}

// settleRules takes up the new rules once the scan has passed all that was judged under others. It needs the lock.
func (f *feed) settleRules() {
	if f.rules != 0 && f.position().scan >= f.rulesFrom {
		f.at.rules, f.rules = f.rules, 0
	}
}

// storeRules comes before anything is published under new rules.
func (f *feed) storeRules(ctx context.Context) error {
	f.save()
	_, _, err := f.book.load(ctx, f.book.entry(entryRules)) // answered once the stream has taken the stores
	return err
}

// Run delivers, and stores the position as it moves.
func (f *feed) Run(ctx context.Context, inbox engine.Inbox) error {
	defer f.lease.Close()
	var workers sync.WaitGroup
	workers.Go(func() { f.end((&reader{feed: f, inbox: inbox}).run(f.life)) })
	workers.Go(f.keepSaving)
	select {
	case <-ctx.Done():
		f.end(ctx.Err())
	case <-f.life.Done():
	case <-f.lease.Done():
		f.end(fmt.Errorf("the lease was lost: %w", f.lease.Err()))
		f.book.conn.Drop() // the position is another replica's to store now
	case <-f.book.conn.Done():
		f.end(f.source.endpoint.explain("store the link's position in", f.book.conn.Err()))
	}
	timer := time.AfterFunc(lastSaveTimeout, f.book.conn.Drop)
	defer timer.Stop()
	workers.Wait()
	f.finish(context.WithoutCancel(ctx))
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(f.life)
}

func (f *feed) keepSaving() {
	ticker := time.NewTicker(saveInterval)
	defer ticker.Stop()
	for {
		select {
		case <-f.life.Done():
			return
		case <-ticker.C:
			f.save()
		}
	}
}

// save sends what has changed of the position. A failure ends the connection, and so the feed.
func (f *feed) save() {
	f.saving.Lock()
	defer f.saving.Unlock()
	f.mu.Lock()
	f.settleRules()
	at, unsaved := f.position(), f.unsaved
	f.unsaved = false
	f.mu.Unlock()
	if unsaved {
		_ = f.book.advance(at)
	}
	if at.rules != f.savedRules {
		f.savedRules = at.rules
		_ = f.book.send(f.book.entry(entryRules), at.rules)
	}
}

// finish stores what it can. Whatever it cannot is read again by the next feed.
func (f *feed) finish(ctx context.Context) {
	defer f.book.conn.Close()
	f.save()
	f.mu.Lock()
	reach, begun := max(f.reach, f.next), f.begun
	f.mu.Unlock()
	if begun && !f.source.mirrored() {
		_ = f.book.send(f.book.entry(entryReach), reach)
	}
	_, _, _ = f.book.load(ctx, f.book.entry(entryScan)) // answered once the stream has taken the stores
}
