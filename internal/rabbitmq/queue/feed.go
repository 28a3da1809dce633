package queue

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// ackInterval is the least time between cumulative acks, a tenth of the slack in a window.
	ackInterval = 5 * time.Millisecond
	// ampleCredit is the prefetch from which a consumer does not run out of credit in that time.
	ampleCredit = 256
	// gatheringCredit is the same for the longer time in which deliveries gather.
	gatheringCredit = 4 * ampleCredit
)

var errCancelled = fault.With(
	errors.New("the broker cancelled the consumer: the queue was deleted, its node is down, or a message was held beyond the consumer timeout"),
	"Check the queue; the link consumes again as soon as it can.")

var errUncounted = errors.New("the user may not look at the queue")

// feed is the consuming connection. It never publishes, so an alarm at the source cannot freeze it.
//
// Run's goroutine makes every call on the channel and sends the acks; feedstate.go has its states and
// transitions. The connection's reader passes the deliveries on.
type feed struct {
	source   *Source
	settings sourceSettings
	conn     *amqp091.Conn
	limiter  *amqp091.InflightLimiter
	inbox    engine.Inbox
	acks     ackTracker
	wake     wake.Signal

	want        atomic.Int64             // the prefetch that the engine asks for
	stopPending atomic.Bool              // the engine has paused the feed, and waits for Inbox.Stopped
	delivered   atomic.Bool              // the engine has had a delivery
	changing    atomic.Bool              // deliveries may be on their way to a consumer that is not the current one
	current     atomic.Pointer[consumer] // nil while there is none
	workers     sync.WaitGroup

	// Only Run's goroutine uses the rest.
	ch           *amqp.Channel
	closed       <-chan *amqp.Error
	consumers    int  // started so far, which makes each tag new
	outranks     bool // the next consumer must get ahead of any that wait to be the single active one
	failedResize failedResize
	redelivery   redelivery
	marker       demandMarker
	closeErr     error
}

func newFeed(source *Source, conn *amqp091.Conn, limiter *amqp091.InflightLimiter) *feed {
	return &feed{source: source, settings: source.settings, conn: conn, limiter: limiter, wake: wake.New(), closeErr: amqp.ErrClosed}
}

func (f *feed) Broker() string    { return f.conn.Name() }
func (f *feed) Received() int64   { return f.conn.Received() }
func (f *feed) Release(bytes int) { f.limiter.Release(bytes) }

// Cut implements engine.Resumer.
func (f *feed) Cut() error { return f.conn.Cut() }

func (f *feed) Want(prefetch int) {
	if was := f.want.Swap(int64(prefetch)); was > 0 && prefetch == 0 {
		f.stopPending.Store(true)
	}
	f.wake.Send()
}

func (f *feed) Settle(tag uint64, how engine.Settlement) {
	f.acks.settle(tag, how)
	f.wake.Send()
}

// consuming and overflowCount are called for each sample of the source, which may have no feed.
func (f *feed) consuming() bool { return f != nil && f.current.Load() != nil }

func (f *feed) overflowCount() int {
	if f == nil {
		return 0
	}
	return f.acks.overflowed().count
}

func (f *feed) Run(ctx context.Context, inbox engine.Inbox) error {
	f.inbox = inbox
	f.limiter.DrawOn(inbox.Memory(), func(deliveries int) bool {
		return engine.DeliveryBudget{Used: deliveries, Max: f.settings.maxDeliveries}.HalfUsed()
	})
	f.source.active.Store(f)
	defer f.source.control.Stir()
	defer f.source.active.Store(nil)
	defer f.workers.Wait()
	defer f.conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f.workers.Go(func() { f.boundShutdown(ctx) })
	if s := f.source; s.binds() {
		f.workers.Go(func() { s.buffer.binder.Run(ctx, f.conn.Name()) })
	}

	err := f.call(f.openChannel)
	// Once the broker has taken the consumer away, the feed only sends acks and keeps the lease.
	for revoked := false; ctx.Err() == nil; {
		if f.source.control.Stir(); f.acks.flush() {
			f.letAcksGather()
		}
		var retry <-chan time.Time
		if err == nil && !revoked {
			retry, err = f.step(ctx)
		}
		if err != nil && !revoked {
			if err = f.conn.Explain(err); !amqp091.IsChannelError(err) && !errors.Is(err, errCancelled) {
				return err // the connection has failed, not only the consumer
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
	f.finish()
	return nil
}

// letAcksGather waits a moment after an ack. Each one makes the broker deliver a small batch, which costs both sides CPU.
func (f *feed) letAcksGather() {
	if c := f.current.Load(); c != nil && c.prefetch >= ampleCredit {
		select {
		case <-time.After(ackInterval):
		case <-f.conn.Done():
		}
	}
}

// noteBacklog lets deliveries gather while more than a prefetch waits behind them, so that it delays no message.
func (f *feed) noteBacklog(waiting int) {
	if f != nil {
		c := f.current.Load()
		f.conn.GatherDeliveries(c != nil && mayGather(f.source.link, c.prefetch, waiting))
	}
}

// mayGather asks more of a prefetch that cannot grow to cover the wait.
func mayGather(link config.Link, prefetch, waiting int) bool {
	grows := link.Prefetch == 0 && prefetch < link.MaxPrefetch
	return waiting > prefetch && (prefetch >= 8*gatheringCredit || prefetch >= gatheringCredit && grows)
}

// call runs calls whose replies have no deliveries ahead of them. It ignores the end of the feed, which would
// close the connection before the last acks are sent; boundShutdown limits the wait instead.
func (f *feed) call(calls func() error) error { return f.conn.Guard(context.Background(), calls) }

func (f *feed) openChannel() (err error) {
	if f.ch, err = f.conn.Channel(); err != nil {
		return fmt.Errorf("open a channel: %w", err)
	}
	f.closed = f.ch.NotifyClose(make(chan *amqp.Error, 1))
	f.acks.restart(f.ch)
	return nil
}

// declarePassive counts the queue on the feed's own channel. It does not try if a refusal would close that channel.
func (f *feed) declarePassive() (amqp.Queue, error) {
	if f.source.uncounted.Load() {
		return amqp.Queue{}, errUncounted
	}
	return f.ch.QueueDeclarePassive(f.source.queue, false, false, false, false, nil)
}

const (
	// ackPatience is how long a busy quorum queue is given to apply the last acks.
	ackPatience = 2 * time.Second
	// shutdownTimeout covers that, and the few round trips that carry them.
	shutdownTimeout = ackPatience + 3*time.Second
)

// boundShutdown makes Run return soon after ctx ends, even if it is waiting for a reply behind many deliveries.
func (f *feed) boundShutdown(ctx context.Context) {
	<-ctx.Done()
	timer := time.AfterFunc(shutdownTimeout, func() { f.conn.Abort(context.Canceled) })
	defer timer.Stop()
	f.limiter.NeverPause(true)
	f.acks.flush()
	<-f.conn.Done()
}

// finish sends the last acks and closes the channel.
func (f *feed) finish() {
	f.acks.flush()
	if f.ch != nil {
		f.closeErr = f.conn.Explain(f.closeChannel())
	}
}

// CloseErr says, once Run has returned, why the broker may not have had every ack.
func (f *feed) CloseErr() error { return f.closeErr }

// closeChannel requeues what is unacked, once the queue has applied the acks.
func (f *feed) closeChannel() error {
	return f.conn.CloseAfterAcks(f.ch, f.acksApplied, func() bool {
		c := f.current.Load()
		if c == nil || f.settings.maxDeliveries == 0 { // without a delivery limit, a nack would spare nothing
			return c == nil
		}
		f.awaitQuiet(context.Background(), c)
		f.current.Store(nil)
		return f.cancel(c, false) == nil
	})
}

// acksApplied goes by the queue's count of consumers, which includes a cancelled one until its last ack is applied.
// A count of 0 is needed twice, since a busy queue can answer 0 to anything. Where other consumers or unacked
// messages keep the count up, only time helps: every call that waits for the queue's log would also take a message.
func (f *feed) acksApplied() (bool, error) {
	for range 2 {
		if time.Since(f.acks.lastSent()) >= ackPatience {
			break
		}
		queue, err := f.declarePassive()
		if errors.Is(err, errUncounted) {
			return false, nil
		} else if err != nil || queue.Consumers > 0 {
			return false, err
		}
	}
	return true, nil
}
