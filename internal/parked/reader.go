package parked

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/broker"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbit"
)

// Reach is how far into the parked queue a command can see without removing anything.
//
// It is the prefetch of every command, however few messages that needs. A quorum queue puts what it
// gets back behind what it got back earlier, so order is kept only if each takes all that the last did.
const Reach = 2000

const (
	// patience is how long a broker may send, or confirm, nothing.
	patience = 30 * time.Second
	// handover is how long the last command's consumer may take to go.
	handover = 3 * time.Second
	// heartbeats is more bytes than an idle connection carries within patience.
	heartbeats = 1 << 10
)

var errInterrupted = errors.New("interrupted")

// reader takes, in order, the messages that were parked when it opened. What it does not ack stays parked.
type reader struct {
	queue  string
	depth  int // when it opened
	taken  int
	conn   *broker.Conn
	intake *broker.Intake

	ch         *amqp.Channel
	deliveries <-chan amqp.Delivery
}

func open(ctx context.Context, link config.Link, network broker.Network) (r *reader, err error) {
	r = &reader{queue: rabbit.ParkedQueue(link.Name), intake: broker.NewIntake(link.MaxInflightBytes)}
	if r.conn, err = network.Source(link, "parked").ConnectWithin(ctx, r.intake); err != nil {
		return nil, err
	}
	if r.depth, err = depth(ctx, r.conn, r.queue); err != nil {
		r.conn.Close()
		return nil, err
	}
	return r, nil
}

// depth counts the parked messages once nobody holds any. A missing queue has none.
func depth(ctx context.Context, conn *broker.Conn, name string) (int, error) {
	for deadline := time.Now().Add(handover); ; {
		switch queue, err := conn.Queue(ctx, name); {
		case broker.Code(err) == amqp.NotFound:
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

func (r *reader) consume() (err error) {
	if r.ch, err = r.conn.Channel(); err != nil {
		return err
	}
	if err = r.ch.Qos(Reach, 0, false); err != nil {
		return err
	}
	r.deliveries, err = r.ch.Consume(r.queue, "", false, false, false, false, nil)
	return err
}

// next waits for a message. The caller releases it, or acks it.
func (r *reader) next(ctx context.Context) (*Message, error) {
	if r.deliveries == nil {
		if err := r.conn.Guard(ctx, r.consume); err != nil {
			return nil, fmt.Errorf("consume queue %q: %w", r.queue, err)
		}
	}
	for ctx.Err() == nil {
		received := r.conn.Received()
		select {
		case d, open := <-r.deliveries:
			if !open {
				return nil, fmt.Errorf("read queue %q: %w", r.queue, r.conn.Explain(errors.New("the broker ended the consumer")))
			}
			label := r.intake.Next()
			if label.Shed {
				return nil, fault.With(errors.New("the messages came faster than they could be dealt with"), "Run the command again.")
			}
			r.taken++
			return unpack(&d, label), nil
		case <-ctx.Done():
		case <-time.After(patience):
			if r.conn.Received()-received < heartbeats {
				return nil, fault.With(fmt.Errorf("queue %q delivered %d of its %d messages, and then nothing", r.queue, r.taken, r.depth),
					"Check that it has a leader, and that nothing else empties it.")
			}
		}
	}
	return nil, errInterrupted
}

// ready reports whether the next message is here, or all but.
func (r *reader) ready() bool { return r.intake.Pending() > 0 }

func (r *reader) release(m *Message) { r.intake.Release(m.size) }

func (r *reader) ack(m *Message) error {
	r.release(m)
	return r.conn.Explain(r.ch.Ack(m.tag, false))
}

// close gives back what is unacked, and reports whether the broker has had every ack. A channel may
// hold some back from a busy quorum queue, and forgets them when it closes, so a call to the queue comes first.
func (r *reader) close() error {
	defer r.conn.Close()
	if r.ch == nil {
		return nil
	}
	r.intake.Hurry(true)
	return r.conn.Guard(context.Background(), func() error {
		_, err := r.ch.QueueDeclarePassive(r.queue, false, false, false, false, nil)
		return cmp.Or(err, r.ch.Close())
	})
}
