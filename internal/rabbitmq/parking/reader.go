// Package parking reads a link's parked queue without losing messages or changing their order, and
// restores each message to what it was before it was parked.
package parking

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// MaxPrefetch is how many parked messages a command can see without removing any, or writing them afresh.
//
// It is the prefetch of every command, however few messages that needs. A quorum queue puts what it
// gets back behind what it got back earlier, so order is kept only if each takes all that the last did.
const MaxPrefetch = 2000

// minPrefetch is the least to which a link's max_prefetch can lower MaxPrefetch. It is half of what the strictest known host allows unacked.
const minPrefetch = 500

const (
	// StallTimeout is how long a broker may send, or confirm, nothing.
	StallTimeout = 30 * time.Second
	// consumerExitTimeout is how long the last command's consumer may take to go.
	consumerExitTimeout = 3 * time.Second
	// countTimeout is how long a broker waits for a quorum queue's counts. After that it answers 0, so a slow 0 is asked for again.
	countTimeout = 250 * time.Millisecond
)

// BatchSize messages share the wait for their confirms, and bound what a crash can repeat.
const BatchSize = 256

const consumerTag = "wanbridge-parked"

var errInterrupted = errors.New("interrupted")

// Purpose is what becomes of the messages that a reader takes.
type Purpose int

const (
	List   Purpose = iota // all stay parked; one that is acked has been written afresh
	Remove                // each is acked or given back
	Purge                 // all are acked, so the delivery limit does not matter
)

// Reader takes, in order, the messages that were parked when it opened. What it does not ack stays parked.
type Reader struct {
	Depth    int // of the queue, when the reader opened
	Prefetch int // how many messages it can hold unacked
	Taken    int // how many Next has returned
	// PassesOver says that the caller may leave any number of messages parked on its way to others. Set it before Next.
	PassesOver bool

	queue    string
	link     config.Link
	network  amqp091.Network
	purpose  Purpose
	prepared bool
	conn     *amqp091.Conn
	limiter  *amqp091.InflightLimiter

	ch         *amqp.Channel
	deliveries <-chan *amqp091.Delivery
	unacked    int
	acked      bool
	buffered   []*amqp091.Delivery // received, and next in turn

	scan      *rewrite // under way, if the reader Scans
	undecided int      // messages from Next that are neither acked nor released
	removed   int      // by Ack
	failure   error    // of the scan, which then cannot go on to the end
	rewritten string   // the id of the last whole rewrite

	stayUntil time.Time // if it could not announce its removals, the link must have time to see its consumer instead
}

// Open connects, and counts the parked messages. It takes none yet.
func Open(ctx context.Context, link config.Link, network amqp091.Network, purpose Purpose) (r *Reader, err error) {
	r = &Reader{link: link, network: network, purpose: purpose, queue: control.ParkedQueue(link.Name), limiter: amqp091.NewInflightLimiter(link.MaxInflightBytes)}
	r.Prefetch = min(MaxPrefetch, max(minPrefetch, link.MaxPrefetch))
	if r.conn, err = network.Source(link, "parked").ConnectWithin(ctx, r.limiter); err != nil {
		return nil, err
	}
	if err = probe.AwaitRetries(ctx, r.conn, network.Dialer, link.ControlEnd(), r.queue); err == nil {
		r.Depth, err = depth(ctx, r.conn, r.queue)
	}
	if err != nil {
		r.conn.Close()
		return nil, err
	}
	return r, nil
}

// depth counts the parked messages once nobody holds any. A missing queue has none.
func depth(ctx context.Context, conn *amqp091.Conn, name string) (int, error) {
	for deadline := time.Now().Add(consumerExitTimeout); ; {
		asked := time.Now()
		switch queue, err := conn.Queue(ctx, name); {
		case amqp091.IsNotFound(err):
			return 0, nil
		case err == nil && queue.Messages == 0 && time.Since(asked) >= countTimeout && time.Now().Before(deadline):
		case err != nil || queue.Consumers == 0:
			return queue.Messages, err
		case time.Now().After(deadline):
			return 0, fault.With(fmt.Errorf("queue %q has a consumer", name), "Wait for the other list or replay to end.")
		case !backoff.Sleep(ctx, 50*time.Millisecond):
			return 0, errInterrupted
		}
	}
}

// announce tells the link that messages are about to be removed, so that it does not report them as lost.
func (r *Reader) announce(ctx context.Context) error {
	if r.purpose == List {
		return nil
	}
	announced, err := control.AnnounceRemoval(ctx, r.conn, r.queue)
	if !announced {
		r.stayUntil = time.Now().Add(control.VisibleConsumerTime)
	}
	return err
}

func (r *Reader) consume() (err error) {
	if r.ch, err = r.conn.Channel(); err != nil {
		return err
	}
	if err = r.ch.Qos(r.Prefetch, 0, false); err != nil {
		return err
	}
	r.deliveries, err = r.conn.ConsumeBuffered(r.ch, amqp091.Subscription{Queue: r.queue, Tag: consumerTag}, r.Prefetch)
	return err
}

// Scans reports whether the messages that stay parked are written afresh, because they may not fit in the prefetch.
func (r *Reader) Scans() bool { return r.PassesOver && r.Depth > r.Prefetch }

// Next waits for a message. The caller releases it, or acks it, and holds no more than BatchSize while it takes others.
func (r *Reader) Next(ctx context.Context) (*Message, error) {
	if !r.prepared && r.purpose != Purge {
		r.prepared = true
		if err := r.prepare(ctx); err != nil {
			return nil, err
		}
	}
	d, err := r.take(ctx)
	if err != nil {
		return nil, err
	}
	r.Taken++
	return restore(d, r.Taken), nil
}

// take puts a scan's message in line to be copied at once, so that the copies are in order however late each is released.
func (r *Reader) take(ctx context.Context) (d *amqp091.Delivery, err error) {
	if r.scan == nil {
		return r.receive(ctx)
	}
	if d, err = r.scan.next(ctx); err == nil {
		r.scan.keep(d)
		r.undecided++
	} else if !errors.Is(err, errInterrupted) {
		r.failure = err
	}
	return d, err
}

func (r *Reader) receive(ctx context.Context) (d *amqp091.Delivery, err error) {
	if len(r.buffered) > 0 {
		d, r.buffered = r.buffered[0], r.buffered[1:]
		return d, nil
	}
	if r.deliveries == nil {
		if err := r.announce(ctx); err != nil {
			return d, err
		}
		if err := r.conn.Guard(ctx, r.consume); err != nil {
			return d, fmt.Errorf("consume queue %q: %w", r.queue, err)
		}
	}
	for ctx.Err() == nil {
		received := r.conn.Received()
		select {
		case next, open := <-r.deliveries:
			if !open || r.ch.IsClosed() {
				return d, fmt.Errorf("read queue %q: %w", r.queue, r.endCause())
			}
			r.unacked++
			if d = next; d.Overflow {
				return d, fault.With(errors.New("the messages came faster than they could be dealt with"), "Run the command again.")
			}
			return d, nil
		case <-ctx.Done():
		case <-time.After(StallTimeout):
			if !engine.StillMoving(r.conn.Received()-received, StallTimeout) {
				return d, fault.With(fmt.Errorf("queue %q delivered %d of its %d messages, and then nothing", r.queue, r.Taken, r.Depth),
					"Check that it has a leader, and that nothing else empties it.")
			}
		}
	}
	return d, errInterrupted
}

// endCause says why the deliveries have ended. They do so a moment before the connection has the broker's reason.
func (r *Reader) endCause() error {
	select {
	case <-r.conn.Done():
		return r.conn.Err()
	case <-time.After(time.Second):
		return r.conn.Explain(errors.New("the broker ended the consumer"))
	}
}

// Ready reports whether the next message has arrived, so that Next will not wait for the broker.
func (r *Reader) Ready() bool { return len(r.buffered)+len(r.deliveries) > 0 }

// Broker is the cluster name that the source reports.
func (r *Reader) Broker() string { return r.conn.Name() }

// Release lets go of a message that stays parked.
func (r *Reader) Release(m *Message) {
	if r.scan == nil {
		r.limiter.Release(m.info.Cost)
	} else {
		r.undecided--
	}
}

// Ack removes a message from the parked queue.
func (r *Reader) Ack(m *Message) error {
	if r.removed++; r.scan != nil {
		r.scan.batch = slices.DeleteFunc(r.scan.batch, func(d *amqp091.Delivery) bool { return d.Tag == m.tag })
		r.undecided--
	}
	return r.remove(m.tag, m.info.Cost)
}

func (r *Reader) remove(tag uint64, cost int) error {
	r.limiter.Release(cost)
	r.unacked, r.acked = r.unacked-1, true
	return r.conn.Explain(r.ch.Ack(tag, false))
}

// Close leaves parked, in order, what is unacked, and reports whether the queue has had every ack.
func (r *Reader) Close() (err error) {
	if r.scan != nil {
		if r.undecided = 0; r.failure == nil {
			r.failure = r.scan.keepRest()
		}
		err = r.scan.end(r.failure)
	}
	if err = cmp.Or(err, r.giveBack()); err != nil {
		return err
	}
	return r.sortNewcomers()
}

func (r *Reader) giveBack() error {
	defer r.conn.Close()
	r.limiter.NeverPause(true) // replies wait behind the deliveries
	if !r.acked && (r.deliveries == nil || !r.conn.NacksAreFree()) {
		return nil
	}
	time.Sleep(time.Until(r.stayUntil))
	return r.conn.Guard(context.Background(), func() error {
		// Nothing is on its way by then, so the cancel puts no message back ahead of the others.
		var cancelErr error
		err := r.conn.CloseAfterAcks(r.ch, r.acksApplied, func() bool {
			cancelErr = r.ch.Cancel(consumerTag, false)
			return cancelErr == nil
		})
		return cmp.Or(cancelErr, err)
	})
}

// acksApplied has two proofs. A prefetch that is full again is one, since only an applied ack makes room. So is a get,
// which is applied in its turn: the first frees the acks that the channel held back, and the second follows them.
// A get would take a message out of turn, so it is used only once the queue has no more to deliver.
func (r *Reader) acksApplied() (bool, error) {
	if r.unacked+len(r.deliveries) >= r.Prefetch {
		return true, nil
	}
	queue, err := r.ch.QueueDeclarePassive(r.queue, false, false, false, false, nil)
	if err != nil || queue.Messages > 0 {
		return false, err
	}
	if _, _, err = r.ch.Get(r.queue, false); err == nil {
		_, _, err = r.ch.Get(r.queue, false)
	}
	return true, err
}
