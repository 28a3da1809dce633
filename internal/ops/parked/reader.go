package parked

import (
	"context"
	"errors"
	"fmt"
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

// Reach is how far into the parked queue a command can see without removing anything.
//
// It is the prefetch of every command, however few messages that needs. A quorum queue puts what it
// gets back behind what it got back earlier, so order is kept only if each takes all that the last did.
const Reach = 2000

// leastReach is how far max_prefetch can shorten Reach. It is half of what the strictest known host allows unacked.
const leastReach = 500

const (
	// patience is how long a broker may send, or confirm, nothing.
	patience = 30 * time.Second
	// handover is how long the last command's consumer may take to go.
	handover = 3 * time.Second
)

const consumerTag = "wanbridge-parked"

var errInterrupted = errors.New("interrupted")

// reader takes, in order, the messages that were parked when it opened. What it does not ack stays parked.
type reader struct {
	queue  string
	depth  int // when it opened
	reach  int
	taken  int
	guard  func(context.Context) error // runs before the first message is taken; nil if none will be given back
	conn   *amqp091.Conn
	intake *amqp091.Intake

	ch         *amqp.Channel
	deliveries <-chan amqp.Delivery
	unacked    int
	acked      bool
	ahead      []delivery // received, and next in turn

	looksOnly bool      // whatever it removes, it writes again
	showUntil time.Time // unless it could announce itself, so that the link sees why the queue has less
}

type delivery struct {
	amqp.Delivery
	label amqp091.Label
}

func open(ctx context.Context, link config.Link, network amqp091.Network) (r *reader, err error) {
	r = &reader{queue: control.ParkedQueue(link.Name), intake: amqp091.NewIntake(link.MaxInflightBytes)}
	r.reach = min(Reach, max(leastReach, link.MaxPrefetch))
	r.guard = func(ctx context.Context) error { return r.guardLimit(ctx, link, network) }
	if r.conn, err = network.Source(link, "parked").ConnectWithin(ctx, r.intake); err != nil {
		return nil, err
	}
	if err = probe.AwaitRetries(ctx, r.conn, network.Dialer, link.From.Endpoint, r.queue); err == nil {
		r.depth, err = depth(ctx, r.conn, r.queue)
	}
	if err != nil {
		r.conn.Close()
		return nil, err
	}
	return r, nil
}

// depth counts the parked messages once nobody holds any. A missing queue has none.
func depth(ctx context.Context, conn *amqp091.Conn, name string) (int, error) {
	for deadline := time.Now().Add(handover); ; {
		switch queue, err := conn.Queue(ctx, name); {
		case amqp091.Code(err) == amqp.NotFound:
			return 0, nil
		case err != nil || queue.Consumers == 0:
			return queue.Messages, err
		case time.Now().After(deadline):
			return 0, fault.With(fmt.Errorf("queue %q has a consumer", name), "Wait for the other list or replay to end.")
		case !backoff.Sleep(ctx, 50*time.Millisecond):
			return 0, errInterrupted
		}
	}
}

// announce keeps the link from taking what the reader removes for a gap.
func (r *reader) announce(ctx context.Context) error {
	if r.looksOnly {
		return nil
	}
	announced, err := control.AnnounceRemoval(ctx, r.conn, r.queue)
	if !announced {
		r.showUntil = time.Now().Add(control.VisibleConsumerTime)
	}
	return err
}

func (r *reader) consume() (err error) {
	if r.ch, err = r.conn.Channel(); err != nil {
		return err
	}
	if err = r.ch.Qos(r.reach, 0, false); err != nil {
		return err
	}
	r.deliveries, err = r.ch.Consume(r.queue, consumerTag, false, false, false, false, nil)
	return err
}

// next waits for a message. The caller releases it, or acks it.
func (r *reader) next(ctx context.Context) (*Message, error) {
	if guard := r.guard; guard != nil {
		r.guard = nil
		if err := guard(ctx); err != nil {
			return nil, err
		}
	}
	d, err := r.receive(ctx)
	if err != nil {
		return nil, err
	}
	r.taken++
	return unpack(&d.Delivery, d.label, r.taken), nil
}

func (r *reader) receive(ctx context.Context) (d delivery, err error) {
	if len(r.ahead) > 0 {
		d, r.ahead = r.ahead[0], r.ahead[1:]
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
			if !open {
				return d, fmt.Errorf("read queue %q: %w", r.queue, r.ended())
			}
			r.unacked++
			if d = (delivery{next, r.intake.Next()}); d.label.Shed {
				return d, fault.With(errors.New("the messages came faster than they could be dealt with"), "Run the command again.")
			}
			return d, nil
		case <-ctx.Done():
		case <-time.After(patience):
			if !engine.StillMoving(r.conn.Received()-received, patience) {
				return d, fault.With(fmt.Errorf("queue %q delivered %d of its %d messages, and then nothing", r.queue, r.taken, r.depth),
					"Check that it has a leader, and that nothing else empties it.")
			}
		}
	}
	return d, errInterrupted
}

// ended says why the deliveries have ended. They do so a moment before the connection has the broker's reason.
func (r *reader) ended() error {
	select {
	case <-r.conn.Done():
		return r.conn.Err()
	case <-time.After(time.Second):
		return r.conn.Explain(errors.New("the broker ended the consumer"))
	}
}

// ready reports whether the next message is here, or all but.
func (r *reader) ready() bool { return len(r.ahead)+r.intake.Pending() > 0 }

func (r *reader) release(m *Message) { r.intake.Release(m.size) }

func (r *reader) ack(m *Message) error { return r.remove(m.tag, m.size) }

func (r *reader) remove(tag uint64, size int) error {
	r.intake.Release(size)
	r.unacked, r.acked = r.unacked-1, true
	return r.conn.Explain(r.ch.Ack(tag, false))
}

// close gives back what is unacked, and reports whether the queue has had every ack.
func (r *reader) close() error {
	defer r.conn.Close()
	r.intake.Hurry(true) // replies wait behind the deliveries
	if !r.acked && (r.deliveries == nil || !r.conn.NacksAreFree()) {
		return nil
	}
	time.Sleep(time.Until(r.showUntil))
	return r.conn.Guard(context.Background(), func() error {
		if err := r.awaitAcks(); err != nil {
			return err
		}
		// Nothing is on its way by now, so a cancel puts no message back ahead of the others.
		if r.conn.NacksAreFree() {
			if err := r.ch.Cancel(consumerTag, false); err != nil {
				return err
			}
		}
		return r.conn.GiveBack(r.ch)
	})
}

// awaitAcks returns once the queue has applied every ack. While a quorum queue has 32 of a channel's
// commands to apply, the channel holds further acks back, and it forgets them when it closes.
//
// A prefetch that is full again proves it, since only an applied ack makes room. So does a get, which is
// applied in its turn: the first frees the acks that were held back, and the second follows them.
// A get would take a message out of turn, so it waits until the queue has no more to deliver.
func (r *reader) awaitAcks() error {
	for r.unacked+r.intake.Pending() < r.reach {
		queue, err := r.ch.QueueDeclarePassive(r.queue, false, false, false, false, nil)
		if err != nil {
			return err
		}
		if queue.Messages == 0 {
			if _, _, err = r.ch.Get(r.queue, false); err == nil {
				_, _, err = r.ch.Get(r.queue, false)
			}
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}
