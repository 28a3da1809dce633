package address

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/tcpinfo"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
)

const (
	// busyPoll is how often a feed that holds messages, or is stopping, looks at the clock.
	busyPoll = 100 * time.Millisecond
	// shutdownTimeout covers the last acks, and the detach that shows that they arrived.
	shutdownTimeout = 5 * time.Second
	// ackDoubt is how long before a connection fell silent an ack may have been sent, and yet be lost with it.
	ackDoubt = 30 * time.Second
)

// feed holds the lease, and has a consumer unless it has been stopped for a while. Run's goroutine sends all
// settlements and credit; credit.go has the rules for the latter.
type feed struct {
	source        *Source
	lease         *amqp091.Conn // nil for a command
	broker        string
	maxDeliveries int
	pinned        func() bool // nil at an address
	inbox         atomic.Pointer[engine.Inbox]
	unsettled     unsettled
	wake          wake.Signal
	workers       sync.WaitGroup

	consumer    atomic.Pointer[consumer]
	want        atomic.Int64
	stopPending atomic.Bool  // the engine waits for Inbox.Stopped
	received    atomic.Int64 // by earlier consumers
	delivered   atomic.Bool  // the engine has had a message

	// Only Run's goroutine uses the rest.
	ended    chan error // says why the consumer delivers no more; nil without one
	flow     flow
	acks     recentAcks
	inDoubt  int // deliveries that the broker may offer again, if the consumer has failed
	closeErr error
}

func newFeed(s *Source) *feed { return &feed{source: s, wake: wake.New()} }

func (f *feed) Broker() string { return f.broker }

func (f *feed) Want(prefetch int) {
	if was := f.want.Swap(int64(prefetch)); was > 0 && prefetch == 0 {
		f.stopPending.Store(true)
	}
	f.wake.Send()
}

func (f *feed) Release(bytes int) { f.share().Release(bytes) }

func (f *feed) Settle(tag uint64, how engine.Settlement) {
	f.unsettled.settle(tag, how)
	f.wake.Send()
}

func (f *feed) Received() int64 {
	if c := f.consumer.Load(); c != nil {
		return f.received.Load() + c.Received()
	}
	return f.received.Load()
}

// Cut implements engine.Resumer.
func (f *feed) Cut() error {
	if c := f.consumer.Load(); c != nil {
		return c.Cut()
	}
	return nil
}

// LineStats implements engine.LineReader.
func (f *feed) LineStats() (stats tcpinfo.Stats) {
	if c := f.consumer.Load(); c != nil {
		stats = c.LineStats()
	}
	return stats
}

// Pinned implements engine.Pinner.
func (f *feed) Pinned() bool { return f.pinned != nil && f.pinned() }

// CloseErr says, once Run has returned, why the broker may not have had every ack.
func (f *feed) CloseErr() error { return f.closeErr }

// share is nil until Run.
func (f *feed) share() *memory.Share {
	if inbox := f.inbox.Load(); inbox != nil {
		return (*inbox).Memory()
	}
	return nil
}

func (f *feed) attach(ctx context.Context) (err error) {
	c := &consumer{feed: f}
	if c.Receiver, err = f.source.connector.Receiver(ctx, terminus(f.source.link.From.Endpoint, nil), c.onMessage); err != nil {
		return err
	}
	f.source.roundTrip.Store(int64(c.RoundTrip))
	f.acks.span = ackDoubt + c.Silence()
	f.consumer.Store(c)
	ended := make(chan error, 1)
	f.ended, f.flow = ended, flow{wantedAt: time.Now()}
	f.workers.Go(func() { ended <- c.receive() })
	return nil
}

// detach ends the consumer, and the broker takes back what is unsettled.
func (f *feed) detach(ctx context.Context) error {
	c := f.consumer.Swap(nil)
	if c == nil {
		return nil
	}
	f.received.Add(c.Received())
	f.ended = nil
	defer f.workers.Wait()
	return c.Detach(ctx)
}

func (f *feed) close() {
	if c := f.consumer.Load(); c != nil {
		c.Close()
	}
	f.workers.Wait()
	if f.lease != nil {
		f.lease.Close() // last, so that the next holder finds the messages back in their places
	}
}

func (f *feed) deliver(d engine.Delivery, handle amqp10.Delivery) {
	var lockedUntil time.Time
	if s := f.source; s.link.From.Kind == config.AMQP10Address {
		lockedUntil, _ = d.Message.Header(lockedUntilAnnotation).(time.Time)
		sequence, _ := d.Message.Header(amqp10.SequenceAnnotation).(int64)
		d.Redelivered = s.doubt.onDelivery(sequence) || d.Redelivered
	}
	d.Tag = f.unsettled.add(handle, time.Now(), lockedUntil)
	(*f.inbox.Load()).Deliver(d)
	f.delivered.Store(true)
	if !lockedUntil.IsZero() {
		f.wake.Send()
	}
}

func (f *feed) Run(ctx context.Context, inbox engine.Inbox) error {
	f.inbox.Store(&inbox)
	// Calls outlive ctx, which would otherwise close the connection before the last acks are sent.
	live, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(shutdownTimeout, abort) })()
	defer context.AfterFunc(live, func() {
		if c := f.consumer.Load(); c != nil {
			c.Close()
		}
	})()

	err := f.serve(ctx, inbox)
	if f.closeErr = err; err == nil {
		f.closeErr = errors.Join(f.sendSettlements(), f.detach(live))
	}
	f.close()
	count, _, _ := f.unsettled.state()
	if f.closeErr != nil {
		f.noteFailure()
		count = f.inDoubt
	}
	f.source.doubt.onLoss(count)
	return err
}

func (f *feed) noteFailure() {
	count, _, _ := f.unsettled.state()
	f.inDoubt = max(f.inDoubt, f.acks.unconfirmed(time.Now(), count))
}

// serve returns nil when ctx ends.
func (f *feed) serve(ctx context.Context, inbox engine.Inbox) error {
	var leaseLost <-chan struct{}
	if f.lease != nil {
		leaseLost = f.lease.Done()
	}
	// Once it is revoked, the feed only sends what acks it can, and keeps the lease.
	for revoked := false; ctx.Err() == nil; {
		_ = f.sendSettlements() // a failure ends the consumer too
		var poll <-chan time.Time
		if !revoked {
			busy, err := f.adjustCredit(ctx, inbox)
			if err != nil && ctx.Err() == nil {
				return err
			}
			if busy {
				poll = time.After(busyPoll)
			}
		}
		select {
		case <-f.wake:
		case <-poll:
		case <-ctx.Done():
		case <-leaseLost:
			return f.source.atControlEnd(f.lease.Err())
		case err := <-f.ended:
			// If the address was deleted, what the link holds is all that is left.
			if reason, ok := errors.AsType[*amqp10.Error](err); !errors.Is(err, errOverflow) && (!ok || reason.Scope == amqp10.Connection) {
				return err
			}
			revoked = true
			f.noteFailure() // now, since what is held may take long to cross
			inbox.Revoked(err)
		}
	}
	return nil
}

func (f *feed) sendSettlements() (err error) {
	due, c, now := f.unsettled.takeDue(), f.consumer.Load(), time.Now()
	if len(due) == 0 {
		return nil
	}
	if f.acks.add(now, len(due)); c == nil {
		return errLate
	}
	var late bool
	for _, h := range due {
		late = f.source.locks.onSettle(now, h.lock) || late
		switch {
		case err != nil:
		case h.reject:
			err = c.Reject(h.handle)
		default:
			err = c.Accept(h.handle)
		}
	}
	if late {
		f.source.reporter.Notice(fmt.Sprintf("the locks of messages from %q expired before they had crossed, so they will cross again, marked as possible duplicates. "+
			"The link now takes fewer at a time; if this goes on, raise the source's lock duration.", f.source.link.From.Name))
	}
	return err
}
