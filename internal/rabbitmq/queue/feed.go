package queue

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// ackPatience is how long a busy quorum queue is given to apply the last acks.
	ackPatience = 2 * time.Second
	// leaveTimeout covers that, and the few round trips that carry them.
	leaveTimeout = ackPatience + 3*time.Second
)

const (
	// ackInterval is the least time between cumulative acks, a tenth of the slack in a window.
	ackInterval = 5 * time.Millisecond
	// ampleCredit is the prefetch from which a consumer does not run dry in that time.
	ampleCredit = 256
)

var errCancelled = fault.With(
	errors.New("the broker cancelled the consumer: the queue was deleted, its node is down, or a message was held beyond the consumer timeout"),
	"Check the queue; the link consumes again as soon as it can.")

// feed is the consuming connection. It never publishes, so an alarm at the source cannot freeze it.
//
// Run's goroutine makes every call on the channel and sends the acks. Each consumer has a goroutine
// that passes its deliveries on.
type feed struct {
	source *Source
	traits traits
	conn   *amqp091.Conn
	intake *amqp091.Intake
	inbox  engine.Inbox
	tags   tags
	wake   wake.Signal

	want     atomic.Int64
	owesStop atomic.Bool              // the inbox is to hear of the next stop
	sampled  atomic.Bool              // the engine has seen a delivery
	changing atomic.Bool              // deliveries may be on their way to a consumer that is not the current one
	current  atomic.Pointer[consumer] // nil while there is none
	workers  sync.WaitGroup
	passMu   sync.Mutex

	// Only Run's goroutine uses the rest.
	ch        *amqp.Channel
	closed    <-chan *amqp.Error
	consumers int  // started so far, which makes each tag new
	jumpsLine bool // the next consumer must get ahead of any that wait to be the single active one
	resizing  resizing
	caution   caution
	sign      sign
	left      error
}

func newFeed(source *Source, conn *amqp091.Conn, intake *amqp091.Intake) *feed {
	return &feed{source: source, traits: source.traits, conn: conn, intake: intake, wake: wake.New(), left: amqp.ErrClosed}
}

func (f *feed) Broker() string    { return f.conn.Name() }
func (f *feed) Received() int64   { return f.conn.Received() }
func (f *feed) Release(bytes int) { f.intake.Release(bytes) }

func (f *feed) Want(prefetch int) {
	if was := f.want.Swap(int64(prefetch)); was > 0 && prefetch == 0 {
		f.owesStop.Store(true)
	}
	f.wake.Send()
}

func (f *feed) Settle(tag uint64, how engine.Settlement) {
	f.tags.settle(tag, how)
	f.wake.Send()
}

// consuming and setAside are for the source's probe, which may have no feed.
func (f *feed) consuming() bool { return f != nil && f.current.Load() != nil }

func (f *feed) setAside() int {
	if f == nil {
		return 0
	}
	return f.tags.shed().count
}

func (f *feed) Run(ctx context.Context, inbox engine.Inbox) error {
	f.inbox = inbox
	f.source.active.Store(f)
	defer f.source.active.Store(nil)
	defer f.workers.Wait()
	defer f.conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f.workers.Go(func() { f.hurryAtEnd(ctx) })
	if s := f.source; s.binds() {
		f.workers.Go(func() { s.buffer.keepBound(ctx, f.conn.Name(), s.Returning) })
	}

	err := f.call(f.openChannel)
	for revoked := false; ctx.Err() == nil; {
		if f.tags.flush() {
			f.rest()
		}
		var retry <-chan time.Time
		if err == nil && !revoked {
			retry, err = f.adjust(ctx)
		}
		if err != nil && !revoked {
			if err = f.conn.Explain(err); !revokes(err) {
				return err
			}
			revoked = true
			inbox.Revoked(err)
		}
		select {
		case <-f.wake:
		case <-retry:
		case <-ctx.Done():
		case closed := <-f.closed:
			f.closed, err = nil, amqp091.CloseError(closed)
		case <-f.conn.Done():
			return f.conn.Err()
		}
	}
	f.leave()
	return nil
}

// rest lets acks gather. Each one makes the broker deliver a small batch, which costs both sides CPU.
func (f *feed) rest() {
	if c := f.current.Load(); c != nil && c.prefetch >= ampleCredit {
		select {
		case <-time.After(ackInterval):
		case <-f.conn.Done():
		}
	}
}

// revokes reports whether an error ends the consumer but not the connection.
func revokes(err error) bool {
	return amqp091.IsChannelError(err) || errors.Is(err, errCancelled)
}

// call guards calls whose replies have no deliveries ahead of them. The end of the feed does not cut
// them short, which would cost the last acks; hurryAtEnd bounds it.
func (f *feed) call(calls func() error) error { return f.conn.Guard(context.Background(), calls) }

func (f *feed) openChannel() (err error) {
	if f.ch, err = f.conn.Channel(); err != nil {
		return fmt.Errorf("open a channel: %w", err)
	}
	f.closed = f.ch.NotifyClose(make(chan *amqp.Error, 1))
	f.tags.restart(f.ch)
	return nil
}

// hurryAtEnd bounds the end of the feed, even if Run is waiting for a reply behind many deliveries.
func (f *feed) hurryAtEnd(ctx context.Context) {
	<-ctx.Done()
	timer := time.AfterFunc(leaveTimeout, func() { f.conn.Abort(context.Canceled) })
	defer timer.Stop()
	f.intake.Hurry(true)
	f.tags.flush()
	<-f.conn.Done()
}

// leave sends the last acks.
func (f *feed) leave() {
	f.tags.flush()
	if f.ch != nil {
		f.left = f.conn.Explain(f.closeChannel())
	}
}

// closeChannel gives back what is unacked, once the queue has had the acks. While a quorum queue has 32 of
// a channel's commands to apply, the channel holds further acks back, and it forgets them when it closes.
//
// The queue counts a cancelled consumer until its last ack is applied, so a count of none is proof. It takes
// two, since a busy queue can answer 0 to anything. Where other consumers or unacked messages keep the count
// up, only time helps: every call that waits for the queue's log would also take a message.
func (f *feed) closeChannel() error {
	const poll = 20 * time.Millisecond
	for none := 0; none < 2 && time.Since(f.tags.lastSent()) < ackPatience; {
		queue, err := f.look()
		if err != nil && !errors.Is(err, errUncounted) {
			return err
		}
		if none++; err != nil || queue.Consumers > 0 {
			none = 0
			time.Sleep(poll)
		}
	}
	if c := f.current.Load(); c != nil {
		if !f.conn.NacksAreFree() || f.traits.maxDeliveries == 0 {
			return f.ch.Close()
		}
		f.awaitQuiet(context.Background(), c)
		if f.current.Store(nil); f.cancel(c, false) != nil {
			return f.ch.Close()
		}
	}
	return f.conn.GiveBack(f.ch)
}

// Left says, once Run has returned, why the broker may not have had every ack.
func (f *feed) Left() error { return f.left }
